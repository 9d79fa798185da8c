"""fusecheck certify"""

from argparse import Namespace

from ..campaign import baseline, gate
from ..campaign.certify import certify
from ..errors import BadInput
from ..files import check_writable
from ..reports import terminal
from .campaigns import finish, running, settings_from


def run(options: Namespace) -> int:
    if options.update_baseline and not options.baseline:
        raise BadInput("--update-baseline needs --baseline FILE")
    settings, accepted = settings_from(options), None
    if options.update_baseline:
        check_writable(options.baseline)
    if options.baseline and (options.baseline.exists() or not options.update_baseline):
        accepted = baseline.load(options.baseline)
    with running(options, settings, terminal.progress) as started:
        report = certify(started, options.examples, options.seed or 0, accepted, replay=bool(options.baseline))
    if options.update_baseline and not report["lost"]:
        baseline.update(options.baseline, report)
        accepted = baseline.load(options.baseline)
        report["notes"].append(f"Wrote the baseline {options.baseline}.")
    if accepted:
        gate.hold(report, accepted, started.runtimes if options.update_baseline else settings.runtimes)
    return finish(options, report)
