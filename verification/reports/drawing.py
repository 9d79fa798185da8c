"""Lays a small graph out in rows, for the certificate to draw."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, helper, numpy_helper

from ..model import traverse
from ..privacy.outline import HIDDEN, Outline

ROW, GAP, LETTER, MOST_NODES = 46, 14, 6.8, 60
MOST_ENTRIES = 8
PLAIN = {getattr(AttributeProto, name + many) for name in ("FLOAT", "INT", "STRING") for many in ("", "S")}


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


def pictures(outline: Outline, beside: Outline | None) -> list[Picture]:
    """One for the graph and each subgraph and function. Nodes that are not so in the one `beside` it stand out."""
    model, other = outline.proto, (beside or outline).proto
    stored, others = dict(traverse.named_tensors(model)), dict(traverse.named_tensors(other))
    kept = {(_text(node, others), *node.output) for node in traverse.all_nodes(other)}
    bodies: list[GraphProto | FunctionProto] = [
        model.graph,
        *(g for n in traverse.all_nodes(model) for g in traverse.subgraphs(n)),
        *model.functions,
    ]
    return [_picture(body, stored, kept) for body in bodies]


def _text(node: NodeProto, stored: dict[str, TensorProto]) -> str:
    """Its operator, attributes and constants."""

    def shown(value: object) -> str:
        if isinstance(value, list):
            return f"[{','.join(map(shown, value[:MOST_ENTRIES]))}{',…' if value[MOST_ENTRIES:] else ''}]"
        return (
            f"{value:.6g}"
            if isinstance(value, float)
            else value.decode(errors="replace")
            if isinstance(value, bytes)
            else str(value)
        )

    attributes = (
        f"{a.name}={shown(helper.get_attribute_value(a))}"
        for a in node.attribute
        if a.type in PLAIN and not a.ref_attr_name
    )
    return " ".join(
        [node.op_type, *sorted(attributes), *(_constant(stored[name]) for name in node.input if name in stored)]
    )


def _constant(tensor: TensorProto) -> str:
    if list(tensor.dims) not in ([], [1]):
        return f"<{'×'.join(map(str, tensor.dims))}>"
    try:
        return f"{numpy_helper.to_array(tensor).item():.6g}"
    except Exception:  # it was left out, or the subject's output holds nonsense
        return HIDDEN


def _picture(body: GraphProto | FunctionProto, stored: dict[str, TensorProto], kept: set[tuple[str, ...]]) -> Picture:
    boxes: list[Box] = []
    inputs, outputs = ([e if isinstance(e, str) else e.name for e in entries] for entries in (body.input, body.output))
    made: dict[str, Box] = {}

    def add(text: str, style: str, names: list[str]) -> Box:
        for name in names:
            if name not in made:
                made[name] = add(name, "tensor", [])
        box = Box(text, style, 1 + max((made[name].row for name in names), default=-1), [])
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
            text = _text(node, stored)
            varying = [name for name in node.input if name and name not in fixed]
            made.update(
                dict.fromkeys(node.output, add(text, "node" if (text, *node.output) in kept else "changed", varying))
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
