"""The known faults of DirectML's kernels."""

from collections.abc import Callable
from typing import Any

from ...reference.operation import Operation
from ...reference.operators import OPERATORS
from ..known_faults import KnownFault, unbounded

X = "float[2, 4, 16]"
MASKED = "float[2, 2, 4, 4] a) => (float[2, 4, 16] y) <int32[2, 4] m = {1, 0, 1, 1, 1, 1, 1, 0}>"
GROUPED = "float[1, 2, 16] x) => (float[1, 2, 16] y) <int32[1] n = {%d}, int32 t = {%d}>"
GROUPS = "num_heads = 1, kv_num_heads = 1"


def _wrong(operator: str, cause: str, when: Callable[..., Any], signature: str, node: str, *outputs: int) -> KnownFault:
    """`when` gets the operation and the list of its operands."""
    behaviour = unbounded(name := f"com.microsoft::{operator}", lambda op, *x: bool(when(op, x)), outputs or range(8))
    results, _, call = node.partition(" = ")
    return KnownFault(
        name, f"{operator} {cause}", behaviour, f"{signature} {{{results} = com.microsoft.{operator}{call}}}"
    )


def _ignores_option(op: Operation, operands: Any) -> bool:
    options = op.get("do_rotary"), op.get("softcap"), op.get("smooth_softmax") == 1, op.get("local_window_size", -1) > 0
    return any([*options, *operands[10:12]])


DIRECTML_FAULTS = (
    KnownFault(
        "com.microsoft::FastGelu",
        "FastGelu computes the erf form",
        OPERATORS["com.microsoft::Gelu"],
        "(float[256] x) => (float[256] y) {y = com.microsoft.FastGelu(x)}",
    ),
    _wrong(
        "Attention",
        "scales the attention bias when there is a mask",
        lambda _, x: x[5] and x[3] and len(x[3].shape) > 1,
        f"({X} x, float[16, 48] w, float[48] b, {MASKED}",
        'y = <num_heads = 2>(x, w, b, m, "", a)',
    ),
    _wrong(
        "MultiHeadAttention",
        "scales the attention bias when there is a mask",
        lambda _, x: x[5] and x[4] and len(x[4].shape) > 1,
        f"({X} x, {MASKED}",
        'y = <num_heads = 2>(x, x, x, "", m, a)',
    ),
    _wrong(
        "MultiHeadAttention",
        "ignores unidirectional",
        lambda op, _: op.get("unidirectional"),
        f"({X} x) => ({X} y)",
        "y = <num_heads = 2, unidirectional = 1>(x, x, x)",
    ),
    _wrong(
        "GroupQueryAttention",
        "ignores rotary embedding, windows, caps, sinks and the attention bias",
        _ignores_option,
        f"({GROUPED % (1, 2)}",
        f'y, k, v = <{GROUPS}, local_window_size = 1>(x, x, x, "", "", n, t)',
    ),
    _wrong(
        "GroupQueryAttention",
        "does not read its past",
        lambda _, x: x[3] and x[3].shape[2],
        f"(float[1, 1, 3, 16] p, {GROUPED % (4, 5)}",
        f"y, k, v = <{GROUPS}>(x, x, x, p, p, n, t)",
    ),
    _wrong(
        "EmbedLayerNormalization",
        "leaves mask_index unwritten when there is no mask",
        lambda _, x: x[7] is None,
        "(float[4, 16] w, float[16] g) => (int32[2] n) <int32[2, 2] i = {0, 1, 2, 3}>",
        'y, n = (i, "", w, w, "", g, g)',
        1,
    ),
    _wrong(
        "SkipSimplifiedLayerNormalization",
        "adds its bias after the norm",
        lambda _, x: x[3],
        f"({X} x, float[16] g) => ({X} y)",
        "y = (x, x, g, g)",
    ),
    *(
        _wrong(
            operator,
            "does not broadcast its skip over the batch",
            lambda _, x: x[1].value.size < x[0].value.size,
            f"({X} x, float[1, 4, 16] s, float[16] g) => ({X} y)",
            "y = (x, s, g)",
        )
        for operator in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
    ),
    _wrong(
        "MatMulNBits",
        "misreads float zero points",
        lambda _, x: x[3] and x[3].unit,
        "(float[4, 16] x) => (float[4, 1] y) <uint8[1, 1, 8] w = {1, 35, 69, 103, 137, 171, 205, 239}, "
        "float[1] s = {1}, float[1] z = {6.5}>",
        "y = <K = 16, N = 1, bits = 4, block_size = 16>(x, w, s, z)",
    ),
)
