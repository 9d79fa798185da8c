"""fusecheck certify"""

from argparse import Namespace
from dataclasses import replace

from fusecheck.generators.mutation.seeds import SEEDS

from ...base.errors import BadInput
from ...base.text import some_of
from ...campaign import reproducing
from ...campaign.campaign import Campaign
from ...campaign.gate.baseline import Baseline
from ...campaign.gate.gate import gated
from ...campaign.gate.loading import opened
from ...campaign.gate.update import update
from ...campaign.gate.validate import check_fit
from ...reports import progress
from ...reproducers.folders import check_out, reproducers_in
from ...subjects.subject import is_ours
from ..campaign_setup import finish, running, settings_from


def run(options: Namespace) -> int:
    updating = options.update_baseline
    if updating and not options.baseline:
        raise BadInput("--update-baseline needs --baseline FILE")
    check_out(options.out)  # before it is searched
    folders = [] if options.kernels else reproducers_in(options.out)
    read = [file for folder in folders for file in folder.iterdir()]
    if options.baseline and not updating:
        read.append(options.baseline)
    settings = settings_from(options, (), read, options.baseline if updating else None)
    baseline = opened(options.baseline, updating, settings)
    saved, updated = [*map(reproducing.load, folders)], options.baseline if updating else None
    with running(options, settings, progress.bar) as campaign:
        if baseline:
            if not (options.kernels or is_ours(settings.subject_name)):
                campaign.start()  # only its own process knows whether it is made of rules
            _fit(campaign, baseline, updating, bool(options.pattern))
        report = gated(campaign, options.examples, options.seed or 0, baseline, updated, saved)
    if updated:
        report.notes.append(update(updated, report, not (report.incomplete or report.verdict.exit_status())))
    status = finish(options, report)
    if report.interrupted:
        raise KeyboardInterrupt
    return status


def _fit(campaign: Campaign, baseline: Baseline, updating: bool, named: bool) -> None:
    """A pattern that a later release adds must not break the gate, so only those of the baseline run by default."""
    settings = campaign.settings
    check_fit(baseline, settings, settings.runtimes, updating)
    if named or updating:
        return
    listed = {*baseline.patterns, *settings.claims, *settings.rule_names, SEEDS}
    kept = {name: source for name, source in settings.patterns.items() if name in listed}
    if not kept and settings.tests_kernels:
        raise BadInput(f"the baseline {baseline.path} names no operator; write one with --kernels --update-baseline")
    if not kept:
        raise BadInput(f"the baseline {baseline.path} names no built-in pattern; give yours with --pattern")
    if left_out := [name for name in settings.patterns if name not in kept]:
        campaign.notes.append(f"Not run, since the baseline does not name them: {some_of(left_out)}.")
    campaign.settings = replace(settings, patterns=kept)
