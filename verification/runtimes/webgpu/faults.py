"""The known faults of WebGPU's kernels for the fused operators."""

from ..known_faults import KnownFault, contrib_fault
from ..ort.faults import large_mean

LONG = 32  # queries, from which the kernels take a shader that shares keys within a subgroup
WEBGPU_FAULTS: tuple[KnownFault, ...] = (
    large_mean("LayerNormalization", "x, g"),
    large_mean("com.microsoft::SkipLayerNormalization", "x, x, g"),
    contrib_fault(
        "GroupQueryAttention",
        "ignores softcap",
        lambda op, _: op.get("softcap"),
        "(float[1, 4, 16] x) => (float[1, 4, 16] y) <int32[1] n = {3}, int32 t = {4}>",
        'y, k, v = <num_heads = 1, kv_num_heads = 1, softcap = 0.5>(x, x, x, "", "", n, t)',
    ),
    *(
        contrib_fault(
            operator,
            f"is wrong from {LONG} queries on",
            lambda _, x: x[0].shape[1] >= LONG,
            f"(float[1, {LONG}, 16] x) => (float[1, {LONG}, 16] y) <int32[1] n = {{{LONG - 1}}}, int32 t = {{{LONG}}}>",
            node,
        )
        for operator, node in {
            "MultiHeadAttention": "y = <num_heads = 1>(x, x, x)",
            "GroupQueryAttention": 'y, k, v = <num_heads = 1, kv_num_heads = 1>(x, x, x, "", "", n, t)',
        }.items()
    ),
    contrib_fault(
        "BiasSplitGelu",
        "fails unless half its width is a multiple of 4",
        lambda _, x: x[0].shape[2] % 8,
        "(float[1, 2, 4] x, float[4] b) => (float[1, 2, 2] y)",
        "y = (x, b)",
    ),
    contrib_fault(
        "RotaryEmbedding",
        "fails on a tensor without elements",
        lambda _, x: not x[0].value.size,
        "(float[1, 0, 4] x, float[2, 2] c) => (float[1, 0, 4] y) <int64[1] p = {0}>",
        "y = (x, p, c, c)",
    ),
)
