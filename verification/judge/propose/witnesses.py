"""Proposes inputs of the whole model, for a region that differs on free values or has left a branch untaken."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice, product, takewhile

import numpy as np

from ...base.dtypes import is_float
from ...model.extract import Link, Port, cut_out
from ...model.model import SMALL, Array, Feed, Model
from ...reference.evaluator import EvaluationError
from ...reference.operation import CannotJudge
from ...reference.ops.control import TooLong
from ..cut.regions import Regions
from ..cut.watching import Place
from ..cut.work import WORK_OF_A_NODE, Allowance, Meter, Metered
from ..plan.dimensions import Sweep
from ..plan.free.domain import Domain
from ..plan.free.integers import in_batches, owed_integers
from ..prepare.inputs.filler import Filler
from ..prepare.inputs.input_shapes import Dims
from ..prepare.inputs.roles import Role
from ..prepare.narrowing.assumptions import Assumption, constrained
from ..run.explore.branches import Branch, Scores, Way
from ..run.explore.coverage import Target
from ..run.explore.exploration import Exploration
from .climb import Climb
from .extremes import far_out
from .inside import towards_branches

CLIMBING_WORK, ALL_CLIMBING_WORK = 2e8, 12e8  # over the model's inputs: for one climb, and for all
MOST_SHRINKS, FEW_PLACES = 48, 6
SHARES = *[1 / 16] * 3, *[1 / 2] * 3, *[7 / 8] * 4  # of its way that an element is left with, in turn
GAP, NEARNESS = (Branch(-1, name, Place("", 0, 0), Way.ABOVE) for name in ("gap", "nearness"))


class Witnesses:
    def __init__(
        self, regions: Regions, assumptions: Sequence[Assumption], reach: Mapping[str, float], dims: Dims
    ) -> None:
        self.dims = dims
        self.regions, self.assumptions, self.reach = regions, assumptions, reach
        self.old, self.traces, self.meter = regions.cut_points.old, regions.cut_points.traces, Meter()

    def inside(self, found: Exploration, thorough: bool) -> None:
        towards_branches(found, thorough)

    def substituted(self, found: Exploration, number: int) -> list[Feed]:
        base = self.traces.feeds[number]
        own = {name: array for name, array in (found.differing or {}).items() if name in self.old.model.inputs}
        batched = {name for name in own.keys() & base.keys() if own[name].shape != base[name].shape}
        copies = max((own[name].size // max(base[name].size, 1) for name in batched), default=1)
        if not all(own[n].shape[:1] and own[n].shape == (copies * len(base[n]), *base[n].shape[1:]) for n in batched):
            return [self._allowed(base | own)]  # it has other sizes
        # A batch is taken apart again, since the model may declare its size.
        pieces = {n: np.split(x, copies) if n in batched else [x] * copies for n, x in own.items()}
        parts = ({name: each[part] for name, each in pieces.items()} for part in range(copies))
        differing = (part for part in parts if part and (copies == 1 or found.differs(found.domain.base | part)))
        return [
            self._allowed(base | each) for part in islice(differing, 1) for each in (part, *self._in_part(base, part))
        ]

    def _in_part(self, base: Feed, values: Feed) -> Iterator[Feed]:
        """With one column at a time, of an input whose other columns may be indices or sizes."""
        for name in (name for name in values if name in self.regions.uses and self.regions.uses[name].parts):
            columns = np.arange(base[name].shape[-1] if base[name].ndim else 0)
            for column in columns[-FEW_PLACES:] if values[name].shape == base[name].shape else ():
                yield values | {name: np.where(columns == column, values[name], base[name])}

    def climbed(self, failed: Sequence[Exploration], number: int) -> Iterator[Feed]:
        """First straight towards the values on which it differs, then through the branches that lie before it."""
        differing = [each for each in failed if each.differing is not None]
        for found in dict.fromkeys(differing[:1] + differing[-1:]):
            if self.meter.work < ALL_CLIMBING_WORK:
                yield from self._to_its_values(found, number)
        for start in dict.fromkeys([number, self._longer(number)]):
            if self.meter.work < ALL_CLIMBING_WORK:
                yield from self._through_branches(failed[0], start)
        yield from self._far_out

    @cached_property
    def _far_out(self) -> Iterator[Feed]:
        """They are proposed once, and then serve every region as probes."""
        feeds = far_out(Sweep(self.old.model, self.traces.feeds[0], self.dims, self.assumptions))
        elements = sum(x.size for x in self.traces.feeds[0].values()) + 1
        work = self.traces.work / len(self.traces.feeds) - WORK_OF_A_NODE * len(self.old.nodes)
        return (self._allowed(f) for f in feeds if work * sum(x.size for x in f.values()) / elements < CLIMBING_WORK)

    def _allowed(self, feed: Feed) -> Feed:
        with np.errstate(over="ignore"):
            limited = {name: np.clip(feed[name], -reach, reach) for name, reach in self.reach.items()}
            return constrained(self.old.model.accepted(feed | limited), self.assumptions)

    def _longer(self, number: int) -> int:
        """The smallest traced feed that is far larger, since a sum or a window may need the room."""
        sizes = [max((x.size for x in feed.values()), default=0) for feed in self.traces.feeds]
        larger = (n for n, size in enumerate(sizes) if 8 * sizes[number] <= size <= SMALL)
        return min(larger, key=sizes.__getitem__, default=number)

    def _climb(self, evaluate: Callable[[Feed], Scores], base: Feed) -> Climb:
        filler = Filler(self.old.model)
        uses = filler.uses
        free = [name for name in base if name not in uses or uses[name].role == Role.FREE]
        whole = (n for n in uses if uses[n].role in (Role.FREE, Role.INDEX) and not is_float(base[n].dtype))
        shapes = {name: list(base[name].shape) for name in whole}

        def integers() -> Feed:
            return filler.feed(shapes, filler.ordinary(2))

        return Climb(evaluate, self._allowed, free, integers, Allowance(self.meter, CLIMBING_WORK))

    def _start(self, number: int) -> Feed:
        """A traced feed, with the small initializers that a caller may override."""
        model = self.old.model
        defaults = {name: x for name, x in model.small_constants.items() if name in model.overridable}
        return {name: x for name, x in defaults.items() if is_float(x.dtype)} | self.traces.feeds[number]

    def _through_branches(self, found: Exploration, number: int) -> list[Feed]:
        """The region from the model's inputs on has those of its own, and those that keep values from arriving."""
        region = self.regions.from_the_inputs(found.domain.region.cuts)
        if not all(self.traces.has(number, name) for name in region.inputs):
            return []
        base, whole = self._start(number), Exploration(Domain(region, number, {}, self.assumptions), self.meter)
        observer, reached = whole.observer, list[Feed]()
        own = {branch.place.tensor for branch in found.observer.coverage.best}

        def evaluate(feed: Feed) -> Scores:
            scores = observer({name: x for name, x in feed.items() if name in region.models[0].inputs})
            if observer.differing is not None and not reached:
                reached.append(feed)
            return scores | {GAP: np.array([math.log(observer.gap + 1e-300) - 100])}

        def targets() -> list[Target]:
            left = sorted(observer.coverage.untaken({}), key=lambda target: target[0].place.tensor not in own)
            return [] if reached else [*left, (GAP, 0)]

        observer.coverage.by_channel, observer.coverage.idle = True, ()
        observer.start(whole.domain.base)
        climb = self._climb(evaluate, base)
        for sign in -1, 16:
            scaled = {name: sign * base[name] for name in climb.free if is_float(base[name].dtype)}
            evaluate(self._allowed(base | scaled | climb.integers()))
        if not reached and any(branch.way == Way.EQUAL for branch, _ in targets()):
            owed_integers(whole.domain, [], whole.differs)
        for name, use in whole.domain.filler.uses.items():
            if not reached and use.limit in observer.tables and base[name].dtype.kind in "iu" and base[name].size:
                feeds = takewhile(lambda _: not climb.is_spent, in_batches(whole.domain, name, np.arange(use.limit)))
                any(map(whole.differs, feeds))
        reached += [] if reached else self.substituted(whole, number)
        climb.towards(base, targets)
        return reached

    def _to_its_values(self, found: Exploration, number: int) -> list[Feed]:
        """Climb until the few activations that matter lie as far out as those on which the region differs."""
        domain, reached = found.domain, list[Feed]()
        if not (wanted := _essential(found)):
            return []
        leading, names = self._leading_to(domain.region.inputs), domain.region.inputs

        def evaluate(feed: Feed) -> Scores:
            with suppress(EvaluationError, CannotJudge, TooLong):
                outputs = Metered(leading, feed, self.traces.definitions, self.meter).outputs
                values = {name: tensor.value for name, tensor in zip(names, outputs.values(), strict=True)}
                if any(values[name].shape != domain.base[name].shape for name in names):
                    return {}
                short = (np.sign(x - domain.base[n]) * (x - values[n]) for n, x in wanted.items())
                distance = math.hypot(*(np.linalg.norm(each.clip(0)) for each in short))
                if not reached and found.differs(domain.base | values):
                    reached.append(feed)
                return {NEARNESS: np.array([-distance])}
            return {}

        base = self._start(number)
        self._climb(evaluate, base).towards(base, lambda: [] if reached else [(NEARNESS, 0)])
        return reached

    def _leading_to(self, tensors: Sequence[str]) -> Model:
        types = self.old.model.input_types
        ports = {name: Port(name, types[name], None) for name in self.old.model.required}
        results = [(name, Link(Port(f"{name} (reached)", None, None))) for name in tensors]
        places = self.old.cone(tensors, lambda _: False)[0]
        return cut_out(self.old, places, ports.values(), {name: Link(port) for name, port in ports.items()}, results)


def _essential(found: Exploration) -> dict[str, Array]:
    """The floats on which it differs, with as many elements as can be at their ordinary values, and the rest near."""
    base, feed = found.domain.base, found.differing
    if feed is None or any(feed[name].shape != x.shape for name, x in base.items()):
        return {}
    for name in found.domain.peaks:
        parts = [np.arange(base[name].size)]
        for _ in range(MOST_SHRINKS):
            if not parts:
                break
            part, values = parts.pop(0), np.array(feed[name], np.float64)
            values.flat[part] = base[name].flat[part]
            if found.differs(feed | {name: values}):
                feed = feed | {name: values}
            elif len(part) > 1:
                parts += np.array_split(part, 2)
    moved = {name: feed[name] != base[name] for name in found.domain.peaks}
    places = [(name, place) for name, mask in moved.items() for place in np.flatnonzero(mask)[: FEW_PLACES + 1]]
    singly = [{n: np.arange(base[n].size).reshape(base[n].shape) == place} for n, place in places]
    for masks, share in product([moved, *(singly if 1 < len(places) <= FEW_PLACES else ())], SHARES):
        nearer = {n: np.where(mask, base[n] + share * (feed[n] - base[n]), feed[n]) for n, mask in masks.items()}
        feed = feed | nearer if found.differs(feed | nearer) else feed
    return {name: feed[name] for name, mask in moved.items() if mask.any()}
