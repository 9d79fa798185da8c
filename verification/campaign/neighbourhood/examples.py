"""Gathers the examples of each pattern of a run."""

import re
from collections.abc import Callable
from dataclasses import replace

from onnx import ModelProto

from fusecheck.generators.from_formula import examples_of
from fusecheck.generators.graph.builder import InvalidGraph
from fusecheck.generators.mutation.seeds import SEEDS, Seed
from fusecheck.generators.recipes import Recipe

from ...base.errors import BadInput
from ...base.text import counted
from ...runtimes.process import Died
from ...subjects.subject import Subject
from ..campaign import Campaign
from ..search.mutant_filter import valid_case
from ..search.seeds import seeds_of
from ..settings import Settings
from ..trial import rewritten_by
from ..workers.worker_state import WorkerState

RESTORED = ("dimensions", "symbolic"), ("scope", "function")  # what a model loses as it becomes a seed
PLAIN_NAME = re.compile(r"[^\d]+\d{0,2}")  # one with more digits may quote a user's weights
ONNXSCRIPTS_NAME = re.compile(r"val_\d+")  # which in a subgraph can clash for any rule
MOST_NAMES = 8


def gathered(campaign: Campaign, is_gate: bool, stopped: Callable[[], bool] = bool) -> dict[str, list[Seed]]:
    """By pattern. A user's model belongs to each rule that fires on it. In a gate, something must."""
    settings, group = campaign.settings, campaign.groups[0]
    names = [name for name in settings.patterns if name in settings.rule_names or settings.pattern(name).declared]
    futures = {name: campaign.submit(group, _own_examples, name) for name in names}
    found: dict[str, list[Seed]] = {}
    for name, future in futures.items():
        found[name], notes = campaign.wait(group, future)
        campaign.notes += notes
    if not (settings.sources and (SEEDS in settings.patterns or settings.rule_names.keys() & found.keys())):
        return found
    idle = []
    for seed in _seeds(campaign, is_gate, stopped):
        seed, owners = campaign.ask(group, _as_it_fires, seed)
        if not owners:
            idle.append(seed.name)
        for name in owners or ([] if is_gate or settings.rule_names else [SEEDS]):
            found.setdefault(name, []).append(seed)
    if idle and (is_gate or settings.rule_names):
        _refuse_or_note(campaign, idle, any(seed.private for seeds in found.values() for seed in seeds))
    return {name: seeds for name, seeds in found.items() if name in settings.patterns}


def _refuse_or_note(campaign: Campaign, idle: list[str], any_fires: bool) -> None:
    """A folder may hold anything, but a file that is named was meant to be an example."""
    settings = campaign.settings
    named = [str(settings.sources[name]) for name in idle if name in settings.named_sources]
    if named or not any_fires:
        files = named or [str(settings.sources.get(name, name)) for name in idle]
        more = f" or {counted(len(files) - 1, 'other')}" if files[1:] else ""
        raise BadInput(
            f"{settings.subject_name} rewrites nothing in {files[0]}{more}; an example is a model that it does rewrite"
        )
    campaign.notes.append(f"Not used, as the subject rewrites nothing in them: {', '.join(idle)}.")


def _seeds(campaign: Campaign, is_gate: bool, stopped: Callable[[], bool]) -> list[Seed]:
    seeds, skipped, files = list[Seed](), list[str](), campaign.settings.sources
    for name, path in files.items():
        if not (seeds and stopped()):
            found, reasons = campaign.ask(campaign.groups[0], seeds_of, name, path)
            seeds, skipped = seeds + found, skipped + reasons
            if not found and name in campaign.settings.named_sources and is_gate:
                raise BadInput(f"there is no usable example in {reasons[0] if reasons else path}")
    if not seeds:
        raise BadInput(f"there is no usable seed: {'; '.join(skipped[:3]) or 'no .onnx file was found'}")
    campaign.notes.append(f"{counted(len(seeds), 'seed')} from {counted(len(files), 'file')}.")
    campaign.notes += [f"Skipped: {reason}" for reason in skipped]
    return seeds


def _as_it_fires(state: WorkerState, settings: Settings, seed: Seed) -> tuple[Seed, list[str]]:
    """The seed in the first form that the subject rewrites, and the patterns to which it then belongs."""
    annotated = replace(seed, annotated=True)
    for form in seed, annotated, *(replace(annotated, pins=(pin,)) for pin in RESTORED):
        if case := Recipe(source=form, derived=True).case(form.pattern):
            attempt = rewritten_by(state.subject(settings), case)
            if attempt.fired:
                return _with_names(state.subject(settings), form), list(attempt.trace.fired) or [
                    next(iter(settings.rule_names), SEEDS)
                ]
    return seed, []


def _with_names(subject: Subject, seed: Seed) -> Seed:
    """Adds the names that the subject makes up, whatever the model's own are. A model that it has seen holds them."""
    made_up = []
    for pins in {}, {"names": "exported"}:
        case = Recipe(pins, source=seed, derived=True).case(seed.pattern)
        if not (case and isinstance(result := rewritten_by(subject, case).result, ModelProto)):
            return seed
        made_up.append(_names_in(result) - _names_in(case.model))
    plain = sorted(filter(PLAIN_NAME.fullmatch, made_up[0] & made_up[1]))
    own = [name for name in plain if not (subject.inspector.rules and ONNXSCRIPTS_NAME.fullmatch(name))]
    return replace(seed, names=tuple(own[:MOST_NAMES]))


def _names_in(model: ModelProto) -> set[str]:
    graph = model.graph
    return {name for node in graph.node for name in node.output} | {tensor.name for tensor in graph.initializer}


def _own_examples(state: WorkerState, settings: Settings, name: str) -> tuple[list[Seed], list[str]]:
    """Those of a rule or a declared pattern that can be judged, and what is worth saying about them."""
    subject, notes, valid = state.subject(settings), [], []
    try:
        seeds = subject.inspector.examples(name) if name in settings.rule_names else examples_of(settings.pattern(name))
    except Died as death:
        return [], [f"While an example of {name} was sought, {death}."]
    for seed in seeds:
        try:
            if valid_case(state, seed.pattern, Recipe(source=seed, derived=True)):
                valid.append(_with_names(subject, seed))
        except InvalidGraph as error:
            notes.append(f"An example of {name} is not used, since {error}")
    if valid and (rivals := subject.inspector.rivals(name)):
        notes.append(f"The cases of {name} run without {', '.join(rivals)}, which would take its sites.")
    return valid, notes[-1:] if not valid or rivals else []
