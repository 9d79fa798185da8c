"""Makes seeds of a user's models. A large model gives the regions that the subject rewrites."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from onnx import ModelProto, helper

from fusecheck.generators.graph.builder import InvalidGraph
from fusecheck.generators.mutation.seeds import Seed
from fusecheck.generators.recipes import Recipe

from ...base.dtypes import is_float
from ...base.errors import BadInput
from ...judge.cut.cut_points import CutPoints
from ...judge.cut.regions import Regions
from ...judge.cut.traces import Traces
from ...judge.finding import Finding
from ...judge.pair import Terms
from ...judge.prepare.inputs.made_up import made_up
from ...judge.prepare.inputs.roles import Role, uses_of
from ...model import model_files
from ...model.adapters import with_tensors_only
from ...model.index import Index
from ...model.model import Feed, Model
from ...model.noise import without_chance
from ...model.toposort import put_in_order
from ...reference.evaluator import EvaluationError
from ...reference.ops.control import TooLong
from ...reference.registry import OPERATORS
from ..settings import Settings
from ..workers.worker_state import WorkerState
from .mutant_filter import as_judged, valid_case

MOST_NODES, MOST_IN_A_REGION = 24, 96
MOST_ELEMENTS = 1 << 21  # in a seed's weights and tensors
MOST_BYTES = 2 * 10**9  # a subject gets its model as one message


def seeds_of(state: WorkerState, settings: Settings, name: str, path: Path) -> tuple[list[Seed], list[str]]:
    """The seeds in a file, and why each other part of it is none."""
    seeds, skipped = [], []
    try:
        model = model_files.load(path)
        put_in_order(model)
        if not all(type_.HasField("tensor_type") for type_ in model.required.values()):
            model = with_tensors_only(model)
        feed = made_up(as_judged(model), rounds=1)[0]
        for part, own, suffix in _parts(state, settings, model, feed):
            try:
                seeds.append(_seed(state, f"{name}{suffix}", part, own))
            except (BadInput, EvaluationError, InvalidGraph) as error:
                skipped.append(f"{path}{suffix}: {error}")
    except (BadInput, EvaluationError, TooLong) as error:
        skipped.append(str(error) if str(path) in str(error) else f"{path}: {error}")
    return seeds, skipped


def _parts(state: WorkerState, settings: Settings, model: Model, feed: Feed) -> Iterator[tuple[Model, Feed, str]]:
    index = Index(model)
    if sum(node.op_type != "Constant" for node in index.nodes) <= MOST_NODES and model.weight_count <= MOST_ELEMENTS:
        yield model, feed, ""
        return
    stored = model.proto.graph.initializer
    if sum(np.prod(t.dims) * helper.tensor_dtype_to_np_dtype(t.data_type).itemsize for t in stored) > MOST_BYTES:
        raise BadInput(f"its weights are beyond the limit of {MOST_BYTES / 1e9:g} GB")
    if isinstance(result := state.subject(settings).rewrite(model.with_weights()), Finding):
        advice = " See --timeout and --memory." if result.fatal else ""
        raise BadInput(f"it is too large to be mutated whole, and gives no regions. {result.message}{advice}")
    put_in_order(after := Model(result))
    if fixed := without_chance(model, after):  # a region then ends where a draw begins
        index, after = Index(fixed[0]), fixed[1]
    kinds = set()
    with closing(Traces(index, OPERATORS)) as traces:
        traces.add(feed)
        regions = Regions(CutPoints(index, Index(after), traces, 1, False), 1, Terms())
        for region in map(regions.region, regions.changed()):
            kind = tuple(node.op_type for node in region.before.own)
            if kind and kind not in kinds and region.has_inputs and len(region.before.nodes) <= MOST_IN_A_REGION:
                kinds.add(kind)
                part = region.models[0]
                yield part, part.accepted(region.feed(0)), f" at {region.cuts[0].before}"
    if not kinds:
        raise BadInput("it is too large to be mutated whole, and the subject rewrites no small region of it")


def _seed(state: WorkerState, name: str, model: Model, feed: Feed) -> Seed:
    index = Index(model)
    if index.sparse or any(array.dtype.kind == "O" for array in feed.values()):
        raise BadInput("sparse initializers and strings are not mutated")
    with closing(Traces(Index(as_judged(model)), OPERATORS)) as traces:
        traces.add(feed)
        if traces.absence:
            raise BadInput(traces.absence)
        own = {*model.required, *index.producers}
        shapes, dtypes = {n: shape for n, shape in traces.shapes[0].items() if n in own}, traces.dtypes
    if model.weight_count + sum(np.prod(shape) for shape in shapes.values()) > MOST_ELEMENTS:
        raise BadInput(f"its tensors have more than the limit of {MOST_ELEMENTS:,} elements")
    declared = {
        tensor: helper.make_tensor_value_info(tensor, helper.np_dtype_to_tensor_dtype(dtypes[tensor]), shape)
        for tensor, shape in shapes.items()
    }
    source = index.model.with_weights()
    ports = [declared[tensor] for tensor in model.required], source.graph.output
    graph = helper.make_graph(index.nodes, "seed", *ports, source.graph.initializer, value_info=[*declared.values()])
    proto = ModelProto(graph=graph, opset_import=source.opset_import)
    roles = uses_of(model)
    fixed = {n: a for n, a in feed.items() if n in roles and (roles[n].role != Role.FREE and not is_float(a.dtype))}
    seed = Seed(name, proto.SerializeToString(), fixed, annotated=bool(model.proto.graph.value_info))
    valid_case(state, seed.pattern, Recipe(source=seed))
    return seed
