"""fusecheck check"""

from argparse import Namespace
from dataclasses import replace

from ...base.files import write, write_json
from ...judge.judge import judge
from ...judge.request import Rewrite, loss_limit
from ...model.model_files import save_derived
from ...repair.restoring import repair
from ...reports import check as reports
from ...reproducers.folders import check_out
from ..model_setup import check_repair, requested
from ..saving import saved_region


def run(options: Namespace) -> int:
    check_out(options.out)
    what, names = f"checking {options.before} against {options.after}", [str(options.before), str(options.after)]
    max_loss = loss_limit(options.allow_lossy, options.max_loss)
    with requested(options, what, options.before, options.after, dropped=options.dropped) as ([before, after], request):
        request = replace(request, max_loss=max_loss)
        if options.repair:
            check_repair(options, after, request)
        [judgement] = judge([Rewrite(before, after)], request)
        located = [finding for finding in judgement.new_findings if finding.counterexample]
        saved = saved_region(options.out, located[0], names, request) if located else None
        mended = repair(before, after, judgement, request) if options.repair else None
        if mended and mended.model:
            save_derived(mended.model, options.repair)
        report = reports.CheckReport(names[0], names[1], request, judgement, mended, str(options.repair or ""))
        if options.json:
            write_json(options.json, reports.document(report, saved))
        if options.html:
            write(options.html, reports.page(report))
    reports.show(report, saved)
    return judgement.verdict.exit_status()
