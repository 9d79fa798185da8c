"""Gives the saved reproducers to the subject again, whatever their pattern and whoever wrote them."""

from pathlib import Path

from ...judge.judgement import Judgement
from ...judge.run.compare.device import NO_KERNEL
from ...runtimes.process import Died
from .. import reproducing
from ..campaign import Campaign, Lost
from ..report import FLOAT64, Replay
from ..reproducing import SavedCase
from ..workers.devices import DeviceGroup


def replay(campaign: Campaign, saved: SavedCase) -> Replay:
    """Enter what the subject makes of it now. Without a finding it is gone only if the result could be judged."""
    must_fuse = saved.was_missed and _same_code(saved.subject, campaign.settings.subject_name)
    result = Replay(str(saved.folder), saved.key)
    for group in campaign.groups:
        try:
            trial = campaign.ask(group, reproducing.try_saved, saved, must_fuse)
        except (Died, Lost):
            result.gap = f"{FLOAT64}: the worker was lost"
            continue
        campaign.enter_saved(group, saved, trial.judgement.findings)
        if trial.judgement.findings:
            result.fails = True
        elif not trial.unchanged:
            result.gap = result.gap or _gap(trial.judgement, saved.runtime, group)
            if saved.runtime not in ("", *campaign.runtimes):
                result.needs = saved.runtime
    if saved.is_region:
        campaign.notes.append(f"{saved.folder} is a region, so its original nodes were given to the subject.")
    if saved.was_missed and not (must_fuse or saved.case.pattern in campaign.claims):
        campaign.notes.append(f"{saved.folder} is a site that another subject missed, so this one need not fuse it.")
    if result.needs and not result.fails:
        campaign.notes.append(f"{saved.folder} was found on {result.needs}, and was replayed without it.")
    return result


def _same_code(recorded: str, current: str) -> bool:
    """A subject's file is recorded with its whole path, which differs from one checkout to the next."""
    return Path(recorded.replace("\\", "/")).name == Path(current.replace("\\", "/")).name


def _gap(judgement: Judgement, runtime: str, group: DeviceGroup) -> str:
    """What was not verified, in a baseline's words. A finding that a runtime saw is gone only if it ran the result."""
    if judgement.gap:
        return f"{FLOAT64}: {judgement.gap[:120]}"
    if runtime in group.devices and (measured := judgement.measurements.get(runtime)) and measured.not_run:
        return f"{runtime}: {NO_KERNEL if measured.no_kernel else measured.not_run}"
    return ""
