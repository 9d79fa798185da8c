"""fusecheck check"""

from argparse import Namespace
from dataclasses import replace

from ...base.files import write, write_json
from ...judge.judge import check
from ...reports import check as reports
from ...reproducers import region_folder
from ..model_setup import requested


def run(options: Namespace) -> int:
    what = f"checking {options.before} against {options.after}"
    with requested(options, what, options.before, options.after) as ([before, after], request):
        report = check(before, after, replace(request, lossy=options.allow_lossy, max_loss=options.max_loss))
    saved = region_folder.save(options.out, report) if options.out and report.exhibit else None
    if options.json:
        write_json(options.json, reports.document(report, saved))
    if options.html:
        write(options.html, reports.page(report))
    reports.show(report, saved)
    return report.verdict.exit_status()
