"""fusecheck replay"""

from argparse import Namespace
from contextlib import closing

from ...base.errors import BadInput
from ...base.text import model_text
from ...campaign.settings import Settings, anchored
from ...campaign.trial import try_case
from ...campaign.workers.worker_state import WorkerState
from ...judge.verdict import Status, Unverified, decide
from ...reports.console import say
from ...reports.wording import command
from ...reproducers import case_folder, region_folder
from ...runtimes.pool import canonical
from ...subjects.subject import Limits, is_ours
from ..options import parser
from . import audit, check


def run(options: Namespace) -> int:
    folder = options.reproducer.parent if options.reproducer.is_file() else options.reproducer
    if (folder / region_folder.MANIFEST).exists():
        if options.subject:
            raise BadInput(f"{folder} holds a region, so there is no subject to replace")
        region = parser().parse_args(region_folder.command_for(folder))
        return {"check": check, "audit": audit}[region.command].run(region)  # type: ignore[no-any-return]
    saved = case_folder.load(options.reproducer)
    if not (options.subject or is_ours(saved.subject)):
        again = command("fusecheck", "replay", str(options.reproducer), "--subject", saved.subject)
        raise BadInput(f"{folder} names code to run as its subject. If you trust it, run: {again}")
    claims = frozenset([saved.case.pattern] if saved.claimed else [])
    name, runtime = anchored(options.subject or saved.subject), canonical(saved.runtime or "cpu")
    settings = Settings(name, {}, (runtime,), claims, Limits(saved.seconds, saved.gigabytes))
    with closing(WorkerState()) as state:
        state.runtimes.get(runtime)
        outcome, _ = try_case(state, settings, saved.case)
    answers = outcome.answers
    blind = answers.unjudged or (saved.runtime and not outcome.unchanged and answers.measurements[runtime].not_run)
    verdict = decide(len(answers.faults), [Unverified(blind)] if blind else [], (), answers.elements)
    for fault in answers.faults:
        say(f"{fault.kind}  {saved.case.pattern}  {name}\n  {fault.message}")
    if verdict.status == Status.FAILED:
        say(model_text(saved.case.model))
    elif blind:
        say(f"Could not judge what {name} makes of this case: {blind}.")
    else:
        deed = "rewrites this model correctly" if verdict.passed else "leaves this model alone"
        say(f"The finding is gone: {name} {deed}.")
    return 0 if outcome.unchanged and not answers.faults else verdict.exit_status()
