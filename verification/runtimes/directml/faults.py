"""The known faults of DirectML's kernels."""

from typing import Any

from ...reference.operation import Operation
from ...reference.registry import OPERATORS
from ..known_faults import KnownFault, contrib_fault

X = "float[2, 4, 16]"
MASKED = "float[2, 2, 4, 4] a) => (float[2, 4, 16] y) <int32[2, 4] m = {1, 0, 1, 1, 1, 1, 1, 0}>"
GROUPED = "float[1, 2, 16] x) => (float[1, 2, 16] y) <int32[1] n = {%d}, int32 t = {%d}>"
SKIP_RMS = "com.microsoft::SkipSimplifiedLayerNormalization"
GROUPS = "num_heads = 1, kv_num_heads = 1"


def _fails_multi_head(op: Operation, operands: Any) -> bool:
    query, key, _, _, mask, bias, past = operands[:7]
    broadcast = bias and bias.shape[:2] != (query.shape[0], op.get("num_heads"))
    return bool(broadcast or (key and len(key.shape) == 4) or (past and mask and len(mask.shape) == 2))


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
    contrib_fault(
        "Attention",
        "scales the attention bias when there is a mask",
        lambda _, x: x[5] and x[3] and len(x[3].shape) > 1,
        f"({X} x, float[16, 48] w, float[48] b, {MASKED}",
        'y = <num_heads = 2>(x, w, b, m, "", a)',
    ),
    contrib_fault(
        "MultiHeadAttention",
        "scales the attention bias when there is a mask",
        lambda _, x: x[5] and x[4] and len(x[4].shape) > 1,
        f"({X} x, {MASKED}",
        'y = <num_heads = 2>(x, x, x, "", m, a)',
    ),
    contrib_fault(
        "MultiHeadAttention",
        "ignores unidirectional",
        lambda op, _: op.get("unidirectional"),
        f"({X} x) => ({X} y)",
        "y = <num_heads = 2, unidirectional = 1>(x, x, x)",
    ),
    contrib_fault(
        "GroupQueryAttention",
        "ignores rotary embedding, windows, caps, sinks and the attention bias",
        _ignores_option,
        f"({GROUPED % (1, 2)}",
        f'y, k, v = <{GROUPS}, local_window_size = 1>(x, x, x, "", "", n, t)',
    ),
    contrib_fault(
        "GroupQueryAttention",
        "does not read its past",
        lambda _, x: x[3] and x[3].shape[2],
        f"(float[1, 1, 3, 16] p, {GROUPED % (4, 5)}",
        f"y, k, v = <{GROUPS}>(x, x, x, p, p, n, t)",
    ),
    *(
        contrib_fault(operator, "takes a scale of 0 literally", lambda op, _: op.get("scale") == 0, signature, node)
        for operator, signature, node in (
            (
                "Attention",
                f"({X} x, float[16, 48] w, float[48] b) => ({X} y)",
                "y = <num_heads = 2, scale = 0.0>(x, w, b)",
            ),
            ("MultiHeadAttention", f"({X} x) => ({X} y)", "y = <num_heads = 2, scale = 0.0>(x, x, x)"),
            (
                "GroupQueryAttention",
                f"({GROUPED % (1, 2)}",
                f'y, k, v = <{GROUPS}, scale = 0.0>(x, x, x, "", "", n, t)',
            ),
        )
    ),
    contrib_fault(
        "SkipSimplifiedLayerNormalization",
        "adds its bias after the norm",
        lambda _, x: x[3],
        f"({X} x, float[16] g) => ({X} y)",
        "y = (x, x, g, g)",
    ),
    KnownFault(  # a bound allows for an overflow in any norm, so it needs no behaviour of its own
        SKIP_RMS,
        "SkipSimplifiedLayerNormalization overflows in float16",
        OPERATORS[SKIP_RMS],
        f"({X} x) => (float16[2, 4, 16] y) <float[16] ones = {{{', '.join('1' * 16)}}}> "
        "{h = Cast<to = 10>(x) g = Cast<to = 10>(ones) y = com.microsoft.SkipSimplifiedLayerNormalization(h, h, g)}",
        example_mean=400,
    ),
    *(
        contrib_fault(
            operator,
            "does not broadcast its skip over the batch",
            lambda _, x: x[1].value.size < x[0].value.size,
            f"({X} x, float[1, 4, 16] s, float[16] g) => ({X} y)",
            "y = (x, s, g)",
        )
        for operator in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
    ),
    contrib_fault(
        "Attention",
        "fails on an attention bias that is broadcast over the batch",
        lambda _, x: x[5] and x[5].shape[0] < x[0].shape[0],
        f"({X} x, float[16, 48] w, float[48] b, float[1, 2, 4, 4] a) => ({X} y)",
        'y = <num_heads = 2>(x, w, b, "", "", a)',
    ),
    contrib_fault(
        "MultiHeadAttention",
        "fails on a broadcast attention bias, on keys of rank 4, and on a past with a mask",
        _fails_multi_head,
        f"({X} x, float[2, 1, 4, 4] a) => ({X} y)",
        'y = <num_heads = 2>(x, x, x, "", "", a)',
    ),
    contrib_fault(
        "GroupQueryAttention",
        "fails on packed queries, keys and values",
        lambda _, x: x[1] is None,
        "(float[1, 2, 48] x) => (float[1, 2, 16] y) <int32[1] n = {1}, int32 t = {2}>",
        f'y, k, v = <{GROUPS}>(x, "", "", "", "", n, t)',
    ),
    contrib_fault(
        "MatMulIntegerToFloat",
        "fails on scales for the columns in the place of the input's scale",
        lambda _, x: x[2].value.size > 1 and x[3].value.size == 1,
        "(float[1] s) => (float[1, 2] y) <uint8[1, 1] a = {3}, int8[1, 2] b = {1, 2}, float[2] c = {1, 2}>",
        "y = (a, b, c, s)",
    ),
    contrib_fault(
        "MatMulNBits",
        "misreads float zero points",
        lambda _, x: x[3] and x[3].unit,
        "(float[4, 16] x) => (float[4, 1] y) <uint8[1, 1, 8] w = {1, 35, 69, 103, 137, 171, 205, 239}, "
        "float[1] s = {1}, float[1] z = {6.5}>",
        "y = <K = 16, N = 1, bits = 4, block_size = 16>(x, w, s, z)",
    ),
)
