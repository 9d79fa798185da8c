"""fusecheck check"""

from argparse import Namespace
from dataclasses import replace

from ..campaign import exhibits
from ..judge.check import check
from ..model.files import write, write_json
from ..reports import check as reports
from .regional import requested


def run(options: Namespace) -> int:
    what = f"checking {options.before} against {options.after}"
    with requested(options, what, options.before, options.after) as ([before, after], request):
        report = check(before, after, replace(request, lossy=options.allow_lossy, max_loss=options.max_loss))
    saved = exhibits.save(options.out, report) if options.out and report.exhibit else None
    if options.json:
        write_json(options.json, reports.document(report, saved))
    if options.html:
        write(options.html, reports.page(report))
    reports.show(report, saved)
    return report.verdict.exit_status()
