"""fusecheck certify"""

from argparse import Namespace
from dataclasses import replace

from ...base.errors import BadInput
from ...campaign import reproducing
from ...campaign.gate.gate import gated
from ...campaign.gate.loading import opened
from ...campaign.gate.update import update
from ...campaign.gate.validate import check_fit
from ...reports import progress
from ...reproducers.folders import reproducers_in
from ..campaign_setup import finish, running, settings_from


def run(options: Namespace) -> int:
    updating = options.update_baseline
    if updating and not options.baseline:
        raise BadInput("--update-baseline needs --baseline FILE")
    folders = reproducers_in(options.out)
    read = [file for folder in folders for file in folder.iterdir()]
    if options.baseline and not updating:
        read.append(options.baseline)
    settings = settings_from(options, options.pattern, read, options.baseline if updating else None)
    baseline = opened(options.baseline, updating, settings)
    left_out: list[str] = []
    if baseline:
        check_fit(baseline, settings, settings.runtimes, updating)
    if baseline and not (options.pattern or updating):  # a pattern that a later release adds must not break the gate
        left_out = [name for name in settings.patterns if name not in baseline.patterns and name not in settings.claims]
        settings = replace(settings, patterns={n: p for n, p in settings.patterns.items() if n not in left_out})
        if not settings.patterns:
            raise BadInput(f"the baseline {baseline.path} names no built-in pattern; give yours with --pattern")
    saved, updated = [*map(reproducing.load, folders)], options.baseline if updating else None
    with running(options, settings, progress.bar) as campaign:
        report = gated(campaign, options.examples, options.seed or 0, baseline, updated, saved)
    if updated:
        report.notes.append(update(updated, report, not (report.incomplete or report.verdict.exit_status())))
    if left_out:
        report.notes.append(f"Not run, since the baseline does not name them: {', '.join(left_out)}.")
    status = finish(options, report)
    if report.interrupted:
        raise KeyboardInterrupt
    return status
