"""Turns choices into a case: a model, its inputs, and what a fusion should make of it."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
from onnx import ModelProto, helper

from .contexts import write_model
from .generic_near_misses import GENERIC_NEAR_MISSES
from .graph.builder import EMPTY_INPUT, OPSETS, Builder, InvalidGraph, NeedsOpset
from .graph.choices import Choices
from .graph.open_sizes import open_sizes, resized_feeds
from .graph.values import DISTRIBUTIONS, EVERY_FLOAT16, EVERY_FLOAT16_SHAPE, Array, Free, TensorRef, every_float16
from .spec import Pattern

NEAR_MISS = "near-miss"
ONLY_IN_FORMULAS = ("cancellation", "mean-drops-axes", "mean-other-axis", "setting-negative", "sibling-output")
# The near misses that leave the site as it is, and give it other tensors.
OTHER_TYPES = {"float64": "The tensors are float64", "bfloat16": "The tensors are bfloat16"}
OTHER_TENSORS = OTHER_TYPES | {EMPTY_INPUT: "An open size is 0 in the second feed"}


@dataclass(frozen=True, repr=False)
class Case:
    """`near_miss` is empty for a valid variant. `traits` are the choices that set it apart from the plainest case."""

    pattern: str
    model: ModelProto
    feeds: list[dict[str, Array]]
    near_miss: str
    traits: dict[str, str]
    dtype: str
    sites: int = 0  # that should be fused
    fused_as: frozenset[str] = frozenset()
    may_remain: Counter[str] = field(default_factory=Counter)  # the operators around the sites
    irrationals: tuple[float, ...] = ()
    offered: dict[str, tuple[str, ...]] = field(default_factory=dict)
    is_mutant: bool = False  # of a family or a seed, and so with no fusion to expect
    only_sound: bool = False  # its pattern does not say what it is fused as
    has_empty_tensor: bool = False  # among the inputs or outputs of a mutant
    original: bytes = field(init=False, compare=False)  # the model as it was made, whoever edits it later

    def __post_init__(self) -> None:
        object.__setattr__(self, "original", self.model.SerializeToString())

    @property
    def expects_fusion(self) -> bool:
        return not (self.near_miss or self.is_mutant or self.only_sound)

    def __repr__(self) -> str:
        return f"<{self.pattern} {self.traits}\n{onnx.printer.to_text(self.model)}>"


def near_miss_names(pattern: Pattern) -> list[str]:
    if pattern.mutable_graph:
        return [name for name in GENERIC_NEAR_MISSES if name not in ONLY_IN_FORMULAS]
    return [*pattern.near_misses, *GENERIC_NEAR_MISSES, *OTHER_TENSORS]


def assemble(pattern: Pattern, choices: Choices, seed: int, data: int) -> Case | None:
    """`seed` decides weights and shuffles, and `data` the inputs. None if the near miss has no spot here.

    Raises InvalidGraph if a node cannot take what a near miss or a mutation gives it.
    """
    near_miss = choices.pinned.get(NEAR_MISS, "")
    change = GENERIC_NEAR_MISSES.get(near_miss)
    distributions = [*DISTRIBUTIONS]
    if choices.pinned.get("values") == EVERY_FLOAT16:  # too large to be drawn by chance
        pattern = replace(pattern, shape=lambda _: EVERY_FLOAT16_SHAPE)
        distributions.append(EVERY_FLOAT16)
    own = change or pattern.near_misses.get(near_miss)
    needed = own.pins if own else {"dimensions": "symbolic"} if near_miss == EMPTY_INPUT else {}
    choices.pinned |= needed
    b, outputs = _write(pattern, choices, seed, near_miss, choices.pick("opset", *pattern.opsets))
    if change:
        spots = change.where(b.spots)
        if not spots or (near_miss == "sibling-output" and not b.sibling):
            return None
        spot = spots[choices.pick("position", *range(len(spots)))]
        b, outputs = _write(pattern, choices, seed, near_miss, b.opset, (spot, change.apply))

    graph = b.graph(b.main, pattern.name, b.inputs, outputs)
    domains = {function.domain for function in b.functions} | b.domains
    imports = [helper.make_opsetid("", b.opset), *(helper.make_opsetid(domain, 1) for domain in sorted(domains))]
    for function in b.functions:
        function.opset_import.extend(entry for entry in imports if entry.domain != function.domain)
    version = max(10, helper.find_min_ir_version_for(imports[:1]))
    model = ModelProto(ir_version=version, graph=graph, opset_import=imports, functions=b.functions)
    feeds = _feeds(b, distributions[0] if pattern.mutable_graph else choices.pick("values", *distributions), data)
    feeds += [feeds[0] | override for override in b.overrides] + [*resized_feeds(feeds[-1], b.open_axes)]
    if b.open_axes or b.has_free_sizes:
        open_sizes(model, b.open_axes)
    if not _allows(near_miss, model, feeds):
        return None
    if pattern.declared and (problem := complaint(model)):  # a formula may not take every type, opset and context
        raise InvalidGraph(problem)
    return Case(
        pattern.name,
        model,
        feeds,
        near_miss,
        ({NEAR_MISS: near_miss} if near_miss else {}) | choices.traits,
        b.dtype.name,
        b.sites,
        pattern.fused_as,
        b.may_remain,
        tuple(sorted(b.irrationals)),
        choices.offered,
        bool(pattern.mutable_graph),
        pattern.declared and not pattern.fused_as,
    )


def _allows(near_miss: str, model: ModelProto, feeds: list[dict[str, Array]]) -> bool:
    """Whether the graph can take the tensors of this near miss, if it has other ones."""
    if near_miss == EMPTY_INPUT:  # a Reshape's -1 has no meaning beside a size of 0
        return not all(array.size for array in feeds[-1].values()) and b"Reshape" not in model.SerializeToString()
    return near_miss != "bfloat16" or not complaint(model)  # many operators lack it before opset 22


def complaint(model: ModelProto) -> str:
    """The checker's, if it has one."""
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return " ".join(str(error).split())
    return ""


def _write(
    pattern: Pattern, choices: Choices, seed: int, near_miss: str, opset: int, change: object = None
) -> tuple[Builder, list[TensorRef]]:
    while True:
        if pattern.mutable_graph or near_miss in OTHER_TYPES:  # the first picks a type for itself
            dtype = near_miss if near_miss in OTHER_TYPES else "float64"
        else:
            dtype = choices.pick("type", "float32", "float16")
        b = Builder(choices, seed, near_miss, opset, dtype)
        b.change = change  # type: ignore[assignment]
        try:
            return b, write_model(b, pattern)
        except NeedsOpset as needed:
            if needed.opset > max(OPSETS):
                raise InvalidGraph(f"it needs opset {needed.opset}, and cases go up to {max(OPSETS)}") from None
            opset = needed.opset


def _feeds(b: Builder, distribution: str, data: int) -> list[dict[str, Array]]:
    """A second feed takes the other branch, overrides what can be, and changes the free sizes."""
    random, fill = np.random.default_rng(data), DISTRIBUTIONS.get(distribution, every_float16)
    varies = b.feeds or any(isinstance(size, Free) for value in b.inputs for size in value.shape)
    feeds: list[dict[str, Array]] = [{}, {}] if varies else [{}]
    for index, feed in enumerate(feeds):
        for value in b.inputs:
            if value.name not in b.feeds:
                shape = tuple(size.other if index and isinstance(size, Free) else int(size) for size in value.shape)
                feed[value.name] = np.asarray(fill(random, shape), value.dtype)
            elif (fixed := b.feeds[value.name][index]) is not None:
                feed[value.name] = fixed
    return feeds
