"""Runs many small models in few sessions, since on DirectML a session costs far more than a node."""

from collections import defaultdict
from collections.abc import Sequence

from onnx import GraphProto, ModelProto

from ..census import opset, subgraphs
from .runtime import Feed, Job, Run, Runtime

MOST_PER_SESSION = 48
MOST_WITH_SUBGRAPHS = 4  # with DirectML's graph fusion, loading takes far more than linear time in their number
Item = tuple[ModelProto, list[Feed]]


def run_packed(runtime: Runtime, items: Sequence[Item], graph_fusion: bool) -> list[Run]:
    groups: dict[tuple[int, int], list[int]] = defaultdict(list)
    for index, (model, _) in enumerate(items):
        nested = any(subgraph for node in model.graph.node for subgraph in subgraphs(node))
        most = 1 if model.functions or model.ir_version < 4 else MOST_WITH_SUBGRAPHS if nested else MOST_PER_SESSION
        groups[most, opset(model)].append(index)
    packs = [group[i : i + most] for (most, _), group in groups.items() for i in range(0, len(group), most)]
    runs: dict[int, Run] = {}
    while packs:
        results = runtime.run([_job([items[index] for index in pack], graph_fusion) for pack in packs])
        failed = []
        for pack, run in zip(packs, results, strict=True):
            if len(pack) == 1:
                runs[pack[0]] = run
            elif run.error:
                failed += [[index] for index in pack]
            else:
                runs.update((index, _share(run, f"{slot}|", len(items[index][1]))) for slot, index in enumerate(pack))
        packs = failed
    return [runs[index] for index in range(len(items))]


def _job(items: list[Item], graph_fusion: bool) -> Job:
    if len(items) == 1:
        return Job(items[0][0].SerializeToString(), items[0][1], graph_fusion)
    packed = ModelProto(ir_version=max(model.ir_version for model, _ in items))
    feeds: list[Feed] = [{} for _ in range(max(len(own) for _, own in items))]
    imports: dict[str, int] = {}
    for slot, (model, own) in enumerate(items):
        graph = GraphProto()
        graph.CopyFrom(model.graph)
        _prefix(graph, f"{slot}|")
        packed.graph.MergeFrom(graph)
        imports.update((entry.domain, entry.version) for entry in model.opset_import)
        for index, feed in enumerate(feeds):
            feed.update((f"{slot}|{name}", array) for name, array in own[index % len(own)].items())
    for domain, version in imports.items():
        packed.opset_import.add(domain=domain, version=version)
    return Job(packed.SerializeToString(), feeds, graph_fusion)


def _prefix(graph: GraphProto, prefix: str) -> None:
    for entry in [*graph.input, *graph.output, *graph.value_info]:
        entry.name = prefix + entry.name
        for dim in entry.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param = prefix + dim.dim_param
    for tensor in [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]:
        tensor.name = prefix + tensor.name
    for index, node in enumerate(graph.node):
        node.name = f"{prefix}{index}"
        node.input[:] = [name and prefix + name for name in node.input]
        node.output[:] = [name and prefix + name for name in node.output]
        for subgraph in subgraphs(node):
            _prefix(subgraph, prefix)


def _share(run: Run, prefix: str, feeds: int) -> Run:
    """A node that the runtime made has no name to go by. It counts against every model, and for none."""
    outputs = [
        {n.removeprefix(prefix): a for n, a in feed.items() if n.startswith(prefix)} for feed in run.outputs[:feeds]
    ]
    placement = [
        (here, name, op) for here, name, op in run.placement if name.startswith(prefix) or not (here or "|" in name)
    ]
    return Run(run.stage, "", outputs, placement)
