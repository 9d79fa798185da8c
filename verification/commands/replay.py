"""fusecheck replay"""

from argparse import Namespace

import onnx

from ..campaign import reproducer
from ..campaign.settings import Settings, anchored
from ..campaign.trial import try_case
from ..reports import terminal
from ..runtimes.runtime import select
from ..subjects.subject import Limits


def run(options: Namespace) -> int:
    saved = reproducer.load(options.reproducer)
    runtimes = tuple(select([saved.runtime or "cpu"])[0])
    claims = frozenset([saved.case.pattern] if saved.claimed else [])
    name = anchored(options.subject or saved.subject)
    outcome, _ = try_case(Settings(name, {}, runtimes, claims, Limits(saved.seconds, saved.gigabytes)), saved.case)
    verdict, say = outcome.verdict, terminal.console().print
    for fault in verdict.faults:
        say(f"{fault.kind}  {saved.case.pattern}  {name}\n  {fault.message}")
    if verdict.faults:
        say(onnx.printer.to_text(saved.case.model))
        return 1
    blind = verdict.unjudged or (
        saved.runtime and not outcome.unchanged and verdict.measurements[saved.runtime].not_run
    )
    if blind:
        say(f"Could not judge what {name} makes of this case: {blind}.")
        return 3 if saved.runtime else 0
    deed = "leaves this model alone" if outcome.unchanged else "rewrites this model correctly"
    say(f"The finding is gone: {name} {deed}.")
    return 0
