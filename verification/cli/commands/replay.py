"""fusecheck replay"""

from argparse import Namespace
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ...base.errors import BadInput
from ...campaign import reproducing
from ...campaign.settings import Settings, anchored
from ...campaign.trial import try_where_it_runs
from ...campaign.workers.worker_state import WorkerState
from ...judge.decide.verdict import FAILED_STATUS
from ...privacy.data import is_private
from ...privacy.outline import outlines
from ...reports.console import say, warn
from ...reports.wording import command
from ...reproducers.folders import reproducers_in
from ...reproducers.formats import REGION_FILE
from ...reproducers.regions import command_for
from ...runtimes.pool import canonical
from ...subjects.subject import Limits, is_ours
from ..options import parser
from . import audit, check


def _runtimes(options: Namespace, folder: Path, stored: list[str]) -> list[str]:
    if not options.runtime and any("@" in name for name in stored):
        again = command("fusecheck", "replay", str(folder), "--runtime", *stored)
        raise BadInput(f"{folder} names a Python to run as its runtime. If you trust it, run: {again}")
    return [*options.runtime] or stored


def run(options: Namespace) -> int:
    """One that cannot be replayed does not keep the others from it. A finding decides the exit status first."""
    folders = list(dict.fromkeys(folder for given in options.folders for folder in _reproducers(given)))
    if len(folders) == 1:
        return _replay(options, folders[0])
    statuses = []
    for folder in folders:
        say(f"{folder}:")
        try:
            statuses.append(_replay(options, folder))
        except BadInput as error:
            warn(f"fusecheck: {error}")
            statuses.append(error.exit_status)
        say()
    failing, gone = statuses.count(FAILED_STATUS), statuses.count(0)
    others = len(folders) - failing - gone
    say(f"{len(folders)} reproducers: {failing} still failing, {gone} gone, {others} not verified.")
    return min(filter(None, statuses), default=0)


def _reproducers(given: Path) -> list[Path]:
    if found := reproducers_in(given.parent if given.is_file() else given):
        return found
    raise BadInput(f"{given} is not a reproducer, and holds none" if given.exists() else f"{given} does not exist")


def _replay(options: Namespace, folder: Path) -> int:
    if (folder / REGION_FILE).exists() and not options.subject:
        region = parser().parse_args(command_for(folder))
        region.runtime = _runtimes(options, folder, region.runtime)
        return {"check": check.run, "audit": audit.run}[region.command](region)
    saved = reproducing.load(folder)
    if not (options.subject or is_ours(saved.subject)):
        again = command("fusecheck", "replay", str(folder), "--subject", saved.subject)
        raise BadInput(f"{folder} names code to run as its subject. If you trust it, run: {again}")
    case, name = saved.case, anchored(options.subject or saved.subject)
    runtimes = _runtimes(options, folder, [saved.runtime] if saved.runtime else [])
    claims = frozenset([case.pattern] if saved.was_missed else [])
    limits = saved.manifest.limits if saved.manifest else Limits()
    with closing(WorkerState()) as state:
        settings = Settings(name, {}, tuple(map(canonical, runtimes)), claims, limits)
        result = try_where_it_runs(state, settings, case)
    # A finding that a runtime saw is gone only if that runtime ran the result.
    judgement = replace(result.judgement, generated=not runtimes)
    for finding in judgement.findings:
        say(f"{finding.kind}  {case.pattern}  {name}\n  {finding.message}")
    if judgement.findings:  # a known fault too, since the question is whether it is still there
        say(outlines(case.model, private=is_private(case))[0].text)
        return FAILED_STATUS
    if result.unchanged:
        say(f"The finding is gone: {name} leaves this model alone.")
        return 0
    if (verdict := judgement.verdict).passed:
        say(f"The finding is gone: {name} rewrites this model correctly.")
    else:
        say(f"Not verified, what {name} makes of this case: {'; '.join(map(str, verdict.unverified))}.")
    return verdict.exit_status()
