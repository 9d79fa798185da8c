"""fusecheck audit"""

from argparse import Namespace

from ...audit.audit import audit
from ...base.files import write, write_json
from ...reports import audit as reports
from ...reproducers.regions import save_region
from ..model_setup import requested


def run(options: Namespace) -> int:
    options.runtime = options.runtime or ["directml"]
    with requested(options, f"auditing {options.model}", options.model) as ([model], request):
        report = audit(model, request)
        saved = [options.out and save_region(options.out, each, [report.model], request) for each in report.findings]
    if options.json:
        write_json(options.json, reports.document(report, saved))
    if options.html:
        write(options.html, reports.page(report))
    reports.show(report, saved)
    return report.verdict.exit_status()
