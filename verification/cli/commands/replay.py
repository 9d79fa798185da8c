"""fusecheck replay"""

from argparse import Namespace
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ...base.errors import BadInput
from ...base.text import model_text
from ...campaign import reproducing
from ...campaign.settings import Settings, anchored
from ...campaign.trial import try_where_it_runs
from ...campaign.workers.worker_state import WorkerState
from ...compare.finding import Kind
from ...judge.verdict import FAILED_STATUS
from ...reports.console import say
from ...reports.wording import command
from ...reproducers.formats import REGION_FILE
from ...reproducers.regions import command_for
from ...runtimes.pool import canonical
from ...subjects.subject import is_ours
from ..options import parser
from . import audit, check


def _runtimes(options: Namespace, folder: Path, stored: list[str]) -> list[str]:
    if not options.runtime and any("@" in name for name in stored):
        again = command("fusecheck", "replay", str(options.reproducer), "--runtime", *stored)
        raise BadInput(f"{folder} names a Python to run as its runtime. If you trust it, run: {again}")
    return [*options.runtime] or stored


def run(options: Namespace) -> int:
    folder = options.reproducer.parent if options.reproducer.is_file() else options.reproducer
    if (folder / REGION_FILE).exists():
        if options.subject:
            raise BadInput(f"{folder} holds a region, so there is no subject to replace")
        region = parser().parse_args(command_for(folder))
        region.runtime = _runtimes(options, folder, region.runtime)
        return {"check": check.run, "audit": audit.run}[region.command](region)
    manifest, case = reproducing.load(folder)
    if not (options.subject or is_ours(manifest.subject.name)):
        again = command("fusecheck", "replay", str(options.reproducer), "--subject", manifest.subject.name)
        raise BadInput(f"{folder} names code to run as its subject. If you trust it, run: {again}")
    name, runtimes = (
        anchored(options.subject or manifest.subject.name),
        _runtimes(options, folder, [*filter(None, [manifest.runtime])]),
    )
    claims = frozenset([case.pattern] if manifest.kind == Kind.MISSED else [])
    with closing(WorkerState()) as state:
        settings = Settings(name, {}, tuple(map(canonical, runtimes)), claims, manifest.limits)
        result = try_where_it_runs(state, settings, case)
    # A finding that a runtime saw is gone only if that runtime ran the result.
    judgement = replace(result.judgement, generated=not runtimes)
    for finding in judgement.findings:
        say(f"{finding.kind}  {case.pattern}  {name}\n  {finding.message}")
    if judgement.findings:  # a known fault too, since the question is whether it is still there
        say(model_text(case.model))
        return FAILED_STATUS
    if result.unchanged:
        say(f"The finding is gone: {name} leaves this model alone.")
        return 0
    if (verdict := judgement.verdict).passed:
        say(f"The finding is gone: {name} rewrites this model correctly.")
    else:
        say(f"Not verified, what {name} makes of this case: {'; '.join(map(str, verdict.unverified))}.")
    return verdict.exit_status()
