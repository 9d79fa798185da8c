"""Puts some regions of the original back into the result. All else of the result stays as it is."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper

from fusecheck.fusions.ir.external_data import loaded

from ..judge.cut.cut_points import Cut
from ..judge.judgement import Span
from ..model import traverse
from ..model.extract import Link, Port, cut_out, rename
from ..model.index import Index
from ..model.model import Model
from ..model.toposort import Malformed, put_in_order

ADAPTED = r" \((draw \d+|narrow)\)$"  # what the judge's adapters append to a tensor's name


@dataclass(frozen=True)
class Spliced:
    """`restored` are the names of the original's nodes that it got back."""

    model: Model
    restored: list[str]


def spliced(
    old: Index, new: Index, cuts: Iterable[Cut], types: Mapping[str, np.dtype[Any]], spans: Sequence[Span]
) -> Spliced:
    """Regions that meet are joined directly, so that no tensor between them is narrowed. `types` are the original's."""
    inner = {name for span in spans for name in span.inner}
    ends = {_real(cut.after): cut for span in spans for cut in span.ends if _real(cut.after) in new.producers}
    known = new.producers.keys() | new.model.inputs
    edges = {cut.before: cut for cut in reversed(list(cuts)) if cut.after in known and cut.before not in inner}
    edges = {name: cut for name, cut in edges.items() if name in old.data and cut.after not in ends}
    roots = {name: _real(cut.before) for name, cut in ends.items()}
    places, edge = old.cone(roots.values(), edges.__contains__)
    edge |= {name: True for name in roots.values() if name not in old.producers}
    declared = {
        e.name: e.type.tensor_type.elem_type for e in (*new.model.proto.graph.input, *new.model.proto.graph.output)
    }

    def link(name: str, cut: Cut) -> Link:
        """The port is the result's tensor, so the way from it to the original's is the cut's, backwards."""
        dtype = types.get(cut.before) if cut.dtype is None else cut.dtype
        if declared.get(name):
            dtype = helper.tensor_dtype_to_np_dtype(declared[name])
        return Link(Port(name, dtype, None), types.get(_real(cut.before)), tuple(np.argsort(cut.order).tolist()))

    sources = {name: link(edges[name].after, edges[name]) for name in edge if name in edges}
    results = [(roots[name], link(name, cut)) for name, cut in ends.items()]
    piece = cut_out(old, places, {each.port.name: each.port for each in sources.values()}.values(), sources, results)
    proto = copy.deepcopy(new.model.proto)
    _graft(piece, proto)
    put_in_order(model := new.model.derived(proto))
    prune(proto.graph)
    nodes = (old.nodes[place] for place in places)
    return Spliced(model, [node.name or node.output[0] for node in nodes if old.is_computing(node)])


def completed(old: Index, new: Model) -> Spliced | None:
    """With the original's nodes and weights for the tensors that it needs and lacks, if there are such."""
    there = traverse.defined(new.proto.graph)
    lacking = [name for name in traverse.undefined(new.proto.graph) if name in old.producers or name in old.stored]
    places, edge = old.cone(lacking, there.__contains__)
    if not lacking or any(name and name in there for place in places for name in old.nodes[place].output):
        return None
    proto, weights = copy.deepcopy(new.proto), [name for name in {*lacking, *edge} - there if name in old.stored]
    proto.graph.node.extend(old.nodes[place] for place in places)
    proto.graph.initializer.extend(loaded(old.stored[name], old.model.folder) for name in sorted(weights))
    with suppress(Malformed):
        put_in_order(model := new.derived(proto))
        return Spliced(model, [*(old.nodes[place].name or old.nodes[place].output[0] for place in places), *weights])
    return None


def _real(name: str) -> str:
    return re.sub(ADAPTED, "", name)


def _graft(piece: Model, proto: ModelProto) -> None:
    """Its outputs take over from the nodes that made them. Its other names give way to those that are taken."""
    graph, part = proto.graph, piece.proto.graph
    nodes = list(traverse.all_nodes(proto))
    taken = {name for node in nodes for name in (*node.input, *node.output)} | {t.name for t in graph.initializer}
    own = {name for node in part.node for name in node.output} | {tensor.name for tensor in part.initializer}

    def fresh(name: str) -> str:
        while name in taken or name in own:
            name += "_restored"
        taken.add(name)
        return name

    superseded = {name: fresh(name) for name in piece.outputs}
    for node in graph.node:
        node.output[:] = [superseded.get(name, name) for name in node.output]
    names = {name: fresh(name) for name in sorted(own & taken - {*piece.outputs, *piece.inputs, ""})}
    node_names = {node.name for node in nodes}
    for node in part.node:
        rename(node, names, names)
        node.name += "_restored" if node.name and node.name in node_names else ""
    for tensor in traverse.tensors(piece.proto):
        if tensor.data_location == TensorProto.EXTERNAL:  # it lies beside the original
            tensor.CopyFrom(loaded(tensor, piece.folder))
    for tensor in (tensor for tensor in part.initializer if tensor.name not in piece.inputs):
        graph.initializer.append(tensor)
        graph.initializer[-1].name = names.get(tensor.name, tensor.name)
    graph.node.extend(part.node)
    imported = {entry.domain for entry in proto.opset_import}
    proto.opset_import.extend(entry for entry in piece.proto.opset_import if entry.domain not in imported)


def prune(graph: GraphProto) -> None:
    """Remove what no output needs any more."""
    needed, dead = {entry.name for entry in (*graph.input, *graph.output)}, []
    for place, node in reversed(list(enumerate(graph.node))):
        if needed.isdisjoint(node.output):
            dead.append(place)
        else:
            needed.update(traverse.reads(node))
    for place in dead:
        del graph.node[place]
    for entries in graph.initializer, graph.value_info:
        for place in reversed([place for place, entry in enumerate(entries) if entry.name not in needed]):  # type: ignore[attr-defined]
            del entries[place]
