"""Ordinary inputs for a model, made up. They are run on the runtimes too."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from types import MappingProxyType

import numpy as np

from ....base.dtypes import is_float
from ....base.errors import BadInput
from ....model.model import Array, Feed, Model, Shapes
from ....reference.evaluator import Evaluation, EvaluationError, Evaluator, rejection
from ....reference.modes import ValuesOnly
from ....reference.operation import CannotJudge, Definitions
from ....reference.registry import OPERATORS
from .decoder import Decoder
from .filler import SPREADS, Filler
from .input_shapes import Dims, candidates, sized, sizer
from .roles import Role

MOST_ELEMENTS = 1 << 26
GROWTH = 32  # a further shape is not worth more than this many times the work of the first
REDRAWS = 16
# A large model whose result is as long as some floats say, as a voice's is, gets those that make it shortest.
MANY_WEIGHTS, STRETCHES, FIRST_SHAPES = 1 << 22, (1, 1 / 4, 4), 4
PROMPT, LONG_PASTS = 7, (130, 26)  # tokens
REMEDY = "fix sizes with --dim, or give --inputs"


def made_up(
    model: Model,
    definitions: Definitions = OPERATORS,
    rounds: int = len(SPREADS),
    dims: Dims = MappingProxyType({}),
    gentle: bool = False,
    singly: bool = False,
) -> list[Feed]:
    """One feed for each spread, or a decoder's prompt and steps, and one that overrides initializers.

    A decoder that goes on `singly` gets one new token in a step.
    """
    filler = Filler(model)
    feeds = _conversation(filler, definitions, dims, singly)[:rounds]
    feeds = feeds or _by_spread(filler, definitions, rounds, dims, gentle)
    stored = (tensor for tensor in model.proto.graph.initializer if tensor.name in model.overridable)
    defaults = {tensor.name: model.array(tensor) for tensor in stored}
    overrides = {
        name: _overridden(array, 1.25 + turn % 16 / 32)
        for turn, (name, array) in enumerate(defaults.items())
        if is_float(array.dtype) or array.dtype == bool
    }
    return [*feeds, feeds[0] | overrides] if overrides else feeds


def _by_spread(filler: Filler, definitions: Definitions, rounds: int, dims: Dims, gentle: bool) -> list[Feed]:
    """In as many shapes as the model accepts."""
    model, rejects = filler.model, partial(rejection, filler.model, definitions=definitions)
    if model.weight_count > MANY_WEIGHTS and any(use.stretches for use in filler.uses.values()):
        filler.stretch = min(STRETCHES, key=partial(_stretched_size, model, definitions, dims))
    shapes = _fitting_shapes(filler, rejects, rounds, dims)
    free = any(
        use.role == Role.FREE and not is_float(np.dtype(model.input_types[name])) for name, use in filler.uses.items()
    )
    guessed = (use for use in filler.uses.values() if use.role != Role.INDEX or not (use.limit and use.is_direct))
    counts, feeds = any(use.role in (Role.SIZE, Role.BOUND, Role.INDEX) for use in guessed), list[Feed]()
    for index, shape in zip(range(rounds), cycle(shapes)):
        feed = filler.feed(shape, filler.ordinary(index, gentle))
        for _ in range(REDRAWS if (index and free) or counts else 0):  # for a use of an integer that was not seen
            if not rejects(feed):
                break
            feed = filler.feed(shape, filler.ordinary(index, gentle, small=True))
        feeds.append(feed)
    return feeds


def _stretched_size(model: Model, definitions: Definitions, dims: Dims, stretch: float) -> float:
    """The first size that follows from the floats. Nothing behind it is evaluated."""
    filler = Filler(model)
    filler.stretch, sizes = stretch, {name for use in filler.uses.values() for name in use.stretches}
    evaluator = Evaluator(model, ValuesOnly(), definitions)
    for shapes in islice(candidates(model, dims), FIRST_SHAPES):
        scope = evaluator.scope(filler.feed(shapes, filler.ordinary(0)))
        with suppress(EvaluationError, CannotJudge):
            for node, _ in model.schedule:
                evaluator.step(node, scope)
                for name in sizes.intersection(node.output):
                    return float(scope[name].value.sum()) or math.inf
    return math.inf


def _conversation(filler: Filler, definitions: Definitions, dims: Dims, singly: bool) -> list[Feed]:
    """A step, the prompt before it, and a step far along. The step comes first, since searches start from that feed.

    There are none unless the model is a decoder that takes an empty past, and the user has left its lengths open.
    """
    model, rejects = filler.model, partial(rejection, filler.model, definitions=definitions)
    if not (decoder := Decoder.of(model)) or not decoder.can_step or decoder.lengths & dims.keys():
        return []
    counts = (1,) if singly or decoder.can_share else (3, 1)  # GroupQueryAttention continues a batch by one token only
    if (length := decoder.symbols[decoder.tokens][1] or "") in dims:
        counts = (dims[length],)
    for widths in decoder.likely_widths(model) if decoder.widths.keys() - dims.keys() else [{}]:
        with suppress(EvaluationError, CannotJudge):
            prompt = decoder.prompt(sized(model, {**widths, **dims}, sizer(2, PROMPT)), filler)
            outputs = {
                name: y.value for name, y in Evaluation(model, prompt, ValuesOnly(), definitions).outputs.items()
            }
            steps = (decoder.advanced(prompt, outputs, count, filler) for count in counts)
            if step := next((feed for feed in steps if not rejects(feed)), None):
                single = decoder.advanced(prompt, outputs, counts[-1], filler)
                far = (decoder.lengthened(single, past, filler) for past in LONG_PASTS)
                return [step, prompt, next((feed for feed in far if not rejects(feed)), single)]
    return []


def _overridden(array: Array, factor: float) -> Array:
    """Each has its own factor, so that two with one default part ways."""
    return np.asarray(~array if array.dtype == bool else np.where(array, array * factor, factor / 10), array.dtype)


def _fitting_shapes(filler: Filler, rejects: Callable[[Feed], str], most: int, dims: Dims) -> list[Shapes]:
    """What is taken for a size may be an axis, or a shape that must broadcast. Then 1 or 0 may fit."""
    problems, has_sizes = [], any(use.role == Role.SIZE for use in filler.uses.values())
    for filler.size in (None, 1, 0) if has_sizes else (None,):
        found, problem = _accepted_shapes(
            filler.model, lambda s: rejects(filler.feed(s, filler.ordinary(0))), most, dims
        )
        if found:
            return found
        problems.append(problem)
    raise BadInput(f"cannot make inputs that {filler.model.path or 'the site'} accepts ({problems[0]}); {REMEDY}")


def _accepted_shapes(model: Model, rejects: Callable[[Shapes], str], most: int, dims: Dims) -> tuple[list[Shapes], str]:
    accepted: list[Shapes] = []
    tried, limit, problem = [], MOST_ELEMENTS, ""
    for shapes in candidates(model, dims):
        elements = max(map(math.prod, shapes.values()), default=0)
        if shapes in tried or len(accepted) == most:
            continue
        tried.append(shapes)
        if elements > limit:
            problem = problem or f"an input has more than the limit of {MOST_ELEMENTS:,} elements"
        elif failure := rejects(shapes):
            problem = problem or failure
        else:
            accepted.append(shapes)
            limit = min(limit, GROWTH * max(elements, 1024))
    return accepted, problem
