"""Three or more projections of one tensor, which may become one product and a Split."""

from ..graph.builder import Builder
from ..graph.constants import weight
from ..graph.layout_ops import joined, matmul
from ..graph.values import TensorRef
from ..spec import NearMiss, Pattern, any_shape

WIDTHS = {"equal": (8, 8, 8), "grouped": (12, 4, 4), "single": (1, 3, 1), "four": (4, 4, 4, 16)}


def _site(b: Builder, x: TensorRef) -> TensorRef:
    biased, results = b.pick("biases", "all", "none", "some"), []
    with b.context():
        x = b.op("Softsign", x)  # as a layer's own norm would, it keeps the products of two sites apart
    for turn, width in enumerate(WIDTHS[b.pick("widths", *WIDTHS)]):
        is_odd = turn == 1
        with b.context():
            source = b.op("Neg", x) if is_odd and b.misses("other-input") else x
        shape = (2, 1, 1, x.shape[-1], width) if is_odd and b.misses("stacked-weights") else (x.shape[-1], width)
        matrix = b.numbers.normal(0, x.shape[-1] ** -0.5, shape).astype(x.dtype)
        y = matmul(b, source, b.initializer(matrix))
        if is_odd and b.misses("product-read"):
            b.body.escaping.append(y)
        if biased == "all" or (biased == "some" and is_odd):
            bias = weight(b, (1 if is_odd and b.misses("one-bias") else width,), y)
            y = b.op("Add", *[y, bias][:: -1 if is_odd else 1])
        results.append(y)
    with b.context():
        if b.misses("stacked-weights"):
            b.body.escaping.append(results.pop(1))
        return joined(b, results)


PACKED_QKV = Pattern(
    "packed-qkv",
    _site,
    frozenset(["Split"]),
    lambda b: any_shape(b, 3, 2, 4),
    {
        "other-input": NearMiss("One product reads another tensor"),
        "stacked-weights": NearMiss("One matrix has further axes"),
        "product-read": NearMiss("A product is read before its bias", {"biases": "all"}),
        "one-bias": NearMiss("One bias is a single number", {"biases": "all"}),
    },
    spellings=("biases",),
    beside=frozenset(["Add", "Concat", "MatMul"]),
)
