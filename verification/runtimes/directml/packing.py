"""Runs many small models in few sessions, since on DirectML a session costs far more than a node."""

from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy

from onnx import GraphProto, ModelProto

from ...model.model import Feed, Model
from ...model.traverse import all_nodes, opset, subgraphs
from ..runtime import Execution, Job, Runtime

MOST_PER_SESSION = 48
MOST_NODES = 128  # compiling a graph takes far more than linear time
MOST_PACKED_WEIGHTS = 1 << 20
MOST_WITH_SUBGRAPHS = 4  # with DirectML's graph fusion, loading takes far more than linear time in their number


def run_packed(runtime: Runtime, jobs: Sequence[Job]) -> list[Execution]:
    groups: dict[tuple[int, int], list[int]] = defaultdict(list)
    for index, job in enumerate(jobs):
        model = job.model.proto
        nested = any(subgraph for node in all_nodes(model) for subgraph in subgraphs(node))
        alone = model.ir_version < 4 or job.model.path or job.model.weight_count > MOST_PACKED_WEIGHTS
        groups[1 if alone else MOST_WITH_SUBGRAPHS if nested else MOST_PER_SESSION, opset(model)].append(index)
    packs = [pack for (most, _), group in groups.items() for pack in _filled(jobs, group, most)]
    done: dict[int, Execution] = {}
    while packs:
        results = runtime.run([_packed([jobs[index] for index in pack]) for pack in packs])
        failed = []
        for pack, result in zip(packs, results, strict=True):
            if len(pack) == 1:
                done[pack[0]] = result
            elif result.failure:
                failed += [[index] for index in pack]
            else:
                done.update((i, _share(result, f"|{slot}|", len(jobs[i].feeds))) for slot, i in enumerate(pack))
        packs = failed
    return [done[index] for index in range(len(jobs))]


def _filled(jobs: Sequence[Job], group: list[int], most: int) -> list[list[int]]:
    packs, nodes = list[list[int]](), 0
    for index in group:
        size = len(jobs[index].model.proto.graph.node)
        if not packs or len(packs[-1]) == most or nodes + size > MOST_NODES:
            packs, nodes = [*packs, []], 0
        packs[-1].append(index)
        nodes += size
    return packs


def _packed(jobs: list[Job]) -> Job:
    if len(jobs) == 1:
        return jobs[0]
    items = [(job.model.with_weights(), job.feeds) for job in jobs]
    packed = ModelProto(ir_version=max(model.ir_version for model, _ in items))
    feeds: list[Feed] = [{} for _ in range(max(len(own) for _, own in items))]
    imports: dict[str, int] = {}
    for slot, (model, own) in enumerate(items):
        _prefix_model(model := deepcopy(model), f"|{slot}|")
        packed.graph.MergeFrom(model.graph)
        packed.functions.extend(model.functions)
        imports.update((entry.domain, entry.version) for entry in model.opset_import)
        for index, feed in enumerate(feeds):
            feed.update((f"|{slot}|{name}", array) for name, array in own[index % len(own)].items())
    for domain, version in imports.items():
        packed.opset_import.add(domain=domain, version=version)
    return Job(Model(packed), feeds, jobs[0].mode)


def _prefix_model(model: ModelProto, prefix: str) -> None:
    """Inlined nodes keep their names, behind that of their function."""
    local = {(function.domain, function.name) for function in model.functions}
    for index, node in enumerate(all_nodes(model)):
        node.name = f"{prefix}{index}"
        if (node.domain, node.op_type) in local:
            node.op_type = prefix + node.op_type
    for function in model.functions:
        function.name = prefix + function.name
    _prefix(model.graph, prefix)


def _prefix(graph: GraphProto, prefix: str) -> None:
    for entry in [*graph.input, *graph.output, *graph.value_info]:
        entry.name = prefix + entry.name
        for dim in entry.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param = prefix + dim.dim_param
    for tensor in [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]:
        tensor.name = prefix + tensor.name
    for node in graph.node:
        node.input[:] = [name and prefix + name for name in node.input]
        node.output[:] = [name and prefix + name for name in node.output]
        for subgraph in subgraphs(node):
            _prefix(subgraph, prefix)


def _share(run: Execution, prefix: str, feeds: int) -> Execution:
    """A node that the runtime made has no name to go by. It counts against every model, and for none."""
    outputs = [
        {n.removeprefix(prefix): a for n, a in feed.items() if n.startswith(prefix)} for feed in run.outputs[:feeds]
    ]
    placement = [p for p in run.placement if prefix in p.node or not (p.on_device or "|" in p.node)]
    return Execution(outputs=outputs, placement=placement)
