"""Lays a small graph out in rows, for the certificate to draw."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from ..model import traverse

ROW, GAP, LETTER, MOST_NODES = 46, 14, 6.8, 60


@dataclass
class Box:
    """`style` is tensor, node, changed, or bend for the place that a long edge passes through."""

    text: str
    style: str
    row: int
    sources: list["Box"]
    x: float = 0.0

    @property
    def y(self) -> int:
        return 18 + ROW * self.row

    @property
    def width(self) -> float:
        return LETTER * len(self.text) + 16 if self.text else 0


@dataclass
class Picture:
    title: str
    boxes: list[Box]
    width: float
    height: int


def pictures(model: ModelProto, other: ModelProto | None) -> list[Picture]:
    """One for the graph and each subgraph and function. Nodes that `other` lacks stand out."""
    kept = {_identity(node) for node in traverse.all_nodes(other or model)}
    stored = {tensor.name: tensor for tensor in traverse.tensors(model)}
    stored |= {
        n.output[0]: a.t
        for n in traverse.all_nodes(model)
        if n.op_type == "Constant"
        for a in n.attribute
        if a.HasField("t")
    }
    bodies: list[GraphProto | FunctionProto] = [
        model.graph,
        *(g for n in traverse.all_nodes(model) for g in traverse.subgraphs(n)),
        *model.functions,
    ]
    return [_picture(body, stored, kept) for body in bodies]


def _identity(node: NodeProto) -> tuple[str, ...]:
    return traverse.qualified(node), *node.output


def _constant(tensor: TensorProto) -> str:
    if list(tensor.dims) not in ([], [1]):
        return f"<{'×'.join(map(str, tensor.dims))}>"
    try:
        return f"{numpy_helper.to_array(tensor).item():.6g}"
    except Exception:  # the subject's output may hold anything
        return "?"


def _picture(body: GraphProto | FunctionProto, stored: dict[str, TensorProto], kept: set[tuple[str, ...]]) -> Picture:
    boxes: list[Box] = []
    inputs, outputs = ([e if isinstance(e, str) else e.name for e in entries] for entries in (body.input, body.output))
    made: dict[str, Box] = {}

    def add(text: str, style: str, names: list[str]) -> Box:
        for name in names:
            if name not in made:
                made[name] = add(name, "tensor", [])
        box = Box(text[:34], style, 1 + max((made[name].row for name in names), default=-1), [])
        for source in (made[name] for name in dict.fromkeys(names)):
            for row in range(source.row + 1, box.row):
                boxes.append(source := Box("", "bend", row, [source]))
            box.sources.append(source)
        boxes.append(box)
        return box

    for name in inputs:
        made[name] = add(name, "tensor", [])
    for node in body.node[:MOST_NODES]:
        if not (node.output and node.output[0] in stored):
            fixed = [name for name in node.input if name in stored and name not in inputs]
            text = " ".join([node.op_type, *(_constant(stored[name]) for name in fixed)])
            varying = [name for name in node.input if name and name not in fixed]
            made.update(
                dict.fromkeys(node.output, add(text, "node" if _identity(node) in kept else "changed", varying))
            )
    for name in outputs:
        add(name, "tensor", [name] if name in made else [])

    rows: dict[int, list[Box]] = defaultdict(list)
    for box in boxes:
        rows[box.row].append(box)
    width = max((sum(box.width + GAP for box in row) for row in rows.values()), default=0) + GAP
    for _, row in sorted(rows.items()):
        row.sort(key=lambda box: fmean(source.x for source in box.sources) if box.sources else 0)
        left = (width - sum(box.width + GAP for box in row) + GAP) / 2
        for box in row:
            box.x, left = round(left + box.width / 2, 1), left + box.width + GAP
    return Picture(body.name, boxes, width, ROW * len(rows) - 8)
