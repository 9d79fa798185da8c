"""One node for each form of the operators that optimizers emit, with inputs."""

import ml_dtypes
import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper

from fusecheck.verification.model.model import Model

RANDOM = np.random.default_rng(0)


def f(*shape):
    return RANDOM.normal(0, 1, shape).astype("f4")


def u8(*shape):
    return RANDOM.integers(0, 256, shape).astype("u1")


def i8(*shape):
    """Small enough that no processor saturates the sum of two products."""
    return RANDOM.integers(-63, 64, shape).astype("i1")


def node(operator, *operands, outputs=1, stored=(), version=23, **attributes):
    """The operands in the slots `stored` are initializers. An operator with a leading dot is ONNX Runtime's."""
    names = ["" if x is None else f"x{slot}" for slot, x in enumerate(operands)]
    arrays = {name: np.asarray(x) for name, x in zip(names, operands, strict=True) if name}
    results = [f"y{slot}" for slot in range(outputs)]
    made = helper.make_node(
        operator.lstrip("."), names, results, domain="com.microsoft" * (operator[0] == "."), **attributes
    )
    weights = [numpy_helper.from_array(arrays.pop(f"x{slot}"), f"x{slot}") for slot in stored]
    inputs = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape) for n, a in arrays.items()
    ]
    graph = helper.make_graph([made], "g", inputs, [ValueInfoProto(name=name) for name in results], weights)
    imports = [helper.make_opsetid("", version), helper.make_opsetid("com.microsoft", 1)]
    return Model(helper.make_model(graph, opset_imports=imports, ir_version=10)), arrays


def attention(*optional, **attributes):
    return node(".Attention", f(2, 4, 16), f(16, 48) / 4, f(48), *optional, num_heads=2, **attributes)


def multi_head(*optional, **attributes):
    return node(".MultiHeadAttention", f(2, 4, 16), f(2, 4, 16), f(2, 4, 16), *optional, num_heads=2, **attributes)


def grouped(*optional, past=0, tokens=4, batch=2, **attributes):
    cache = [f(batch, 2, past, 16) if past else None for _ in "kv"]
    lengths = np.int32([past + tokens - 1] * batch), np.int32(past + tokens)
    qkv = f(batch, tokens, 64), f(batch, tokens, 32), f(batch, tokens, 32)
    return node(
        ".GroupQueryAttention", *qkv, *cache, *lengths, *optional, outputs=3, num_heads=4, kv_num_heads=2, **attributes
    )


def cached(tokens, held, capacity, batch=1, bits=0, scales=(1,), **attributes):
    """GroupQueryAttention on a cache of that capacity, after `held` tokens."""
    cache = [{0: f, 8: i8, 4: u8}[bits](batch, 2, capacity, 8 if bits == 4 else 16) for _ in "kv"]
    lengths = np.int32([held + tokens - 1] * batch), np.int32(held + tokens)
    operands = f(batch, tokens, 64), f(batch, tokens, 32), f(batch, tokens, 32), *cache, *lengths
    if bits:
        operands += (*[None] * 5, *((1 + np.abs(f(*scales))) / 2**bits * 2 for _ in "kv"))
        kind = "PER_TENSOR" if scales == (1,) else "PER_CHANNEL"
        attributes |= {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    return node(".GroupQueryAttention", *operands, outputs=3, num_heads=4, kv_num_heads=2, **attributes)


def linear_attention(*optional, heads=(2, 2), keys=2, **attributes):
    qkv = f(2, 5, 4 * heads[0]), f(2, 5, 4 * keys) / 2, f(2, 5, 3 * heads[1])
    return node(
        ".LinearAttention", *qkv, *optional, outputs=2, q_num_heads=heads[0], kv_num_heads=heads[1], **attributes
    )


def n_bits(*optional, bits=4, depth=64, **attributes):
    blocks = -(-depth // 32)
    operands = f(2, 3, depth), u8(8, blocks, 4 * bits), f(8, blocks), *optional
    stored = [slot for slot, x in enumerate(operands) if slot and x is not None]
    return node(".MatMulNBits", *operands, stored=stored, K=depth, N=8, bits=bits, block_size=32, **attributes)


def blocks(table, *parameters, **attributes):
    stored = [0, *range(2, 2 + len(parameters))]
    index = np.int64([[8, 0, -2]])
    return node(".GatherBlockQuantized", table, index, *parameters, stored=stored, block_size=32, **attributes)


SWIGLU = {
    "activation_type": "swiglu",
    "swiglu_fusion": 1,
    "swiglu_limit": 2.0,
    "activation_alpha": 1.7,
    "activation_beta": 1.0,
}


def experts(parts=1, **attributes):
    return node(
        ".MoE", f(2, 3, 8), f(6, 4), f(4, 16 * parts, 8), f(4, 16 * parts), f(4, 8, 16), f(4, 8), k=2, **attributes
    )


def quantized_experts(bits, first, second, **attributes):
    attributes |= {"normalize_routing_weights": 1}
    layers = u8(4, 64, 4 * bits), first / 2**bits, f(4, 64), u8(4, 32, 4 * bits), second / 2**bits, f(4, 32)
    return node(
        ".QMoE", f(6, 32), f(6, 4), *layers, stored=range(2, 8), k=2, expert_weight_bits=bits, **SWIGLU, **attributes
    )


HOLES = np.int32([[1, 0, 1, 1], [1, 1, 0, 0]])
ANGLES = np.cos(f(16, 8)), np.sin(f(16, 8))
POSITIONS = np.int64([[0, 1, 2, 3], [5, 3, 9, 1]])
IN, WEIGHT, OUT = (np.float32(0.02), np.uint8(120)), (np.float32(0.03), np.int8(0)), (np.float32(0.11), np.uint8(131))
TABLES = f(10, 16), f(8, 16), f(2, 16), f(16), f(16)
IDS = np.int32([[1, 9, 0, 4], [3, 3, 7, 2]])
IMAGE = f(2, 4, 7, 6)

FORMS = {
    "attention": attention(),
    "attention, lengths": attention(np.int32([3, 2]), scale=0.3),
    "attention, ends and starts": attention(np.int32([3, 4, 1, 2])),
    "attention, mask": attention(HOLES, mask_filter_value=-3.0),
    "attention, mask of rank 3": attention(np.tri(4, dtype="i4")[None].repeat(2, 0)),
    "attention, bias": attention(None, None, f(2, 2, 4, 4)),
    "attention, bias and mask": attention(HOLES, None, f(2, 2, 4, 4)),
    "attention, causal with a past": attention(None, f(2, 2, 2, 3, 8), unidirectional=1, outputs=2),
    "attention, other value width": attention(qkv_hidden_sizes=[12, 12, 24]),
    "multi-head": multi_head(f(48), HOLES),
    "multi-head, causal": multi_head(unidirectional=1),
    "multi-head, bias and mask": multi_head(None, HOLES, f(2, 2, 4, 4)),
    "multi-head, past": multi_head(None, None, f(2, 2, 4, 7), f(2, 2, 3, 8), f(2, 2, 3, 8), outputs=3),
    "multi-head, cross": node(".MultiHeadAttention", f(2, 4, 16), f(2, 2, 5, 8), f(2, 2, 5, 8), num_heads=2),
    "multi-head, packed": node(".MultiHeadAttention", f(2, 4, 2, 3, 8), num_heads=2),
    "multi-head, packed keys": node(".MultiHeadAttention", f(2, 4, 16), f(2, 5, 2, 2, 8), num_heads=2),
    "grouped": grouped(scale=0.2),
    "grouped, sliding cache": cached(1, 11, 6, 2, sliding_window_cache=1, local_window_size=4),
    "grouped, sliding cache and a long step": cached(9, 3, 4, sliding_window_cache=1, local_window_size=4),
    "grouped, sliding cache with room": cached(2, 6, 8, sliding_window_cache=1, local_window_size=3),
    "grouped, 8-bit cache": cached(1, 3, 3, 2, 8),
    "grouped, 8-bit cache by channel": cached(3, 0, 3, 2, 8, (1, 2, 1, 16)),
    "grouped, 4-bit cache": cached(2, 3, 3, 1, 4),
    "linear attention, plain": linear_attention(update_rule="linear"),
    "linear attention, gated": linear_attention(f(2, 2, 4, 3), -np.abs(f(2, 5, 8)), heads=(4, 2), update_rule="gated"),
    "linear attention, delta": linear_attention(None, None, f(2, 5, 1) / 2, update_rule="delta", scale=0.3),
    "linear attention, more values": linear_attention(f(2, 4, 4, 3), -np.abs(f(2, 5, 4)), f(2, 5, 4) / 2, heads=(2, 4)),
    "causal convolution": node(".CausalConvWithState", f(2, 3, 5), f(3, 1, 4), outputs=2),
    "causal convolution, with a state": node(
        ".CausalConvWithState", f(2, 3, 2), f(3, 1, 3), f(3), f(2, 3, 4), outputs=2, activation="silu", dilation=2
    ),
    "causal convolution, channels last": node(
        ".CausalConvWithState", f(2, 5, 3), f(3, 1, 3), None, f(2, 2, 3), outputs=2, channels_last=1
    ),
    "grouped, past": grouped(past=3, tokens=1),
    "grouped, past and several tokens": grouped(past=3, tokens=2, batch=1),
    "grouped, scale 0": grouped(scale=0.0),
    "attention, scale 0": attention(scale=0.0),
    "multi-head, scale 0": multi_head(scale=0.0),
    "grouped, window": grouped(local_window_size=2),
    "grouped, softcap": grouped(softcap=1.5),
    "grouped, smooth": grouped(smooth_softmax=1),
    "grouped, rotary": grouped(*ANGLES, do_rotary=1, past=2, tokens=1),
    "grouped, interleaved": grouped(*ANGLES, do_rotary=1, rotary_interleaved=1),
    "grouped, bias and sink": grouped(None, None, None, f(2, 4, 4, 4), f(4)),
    "standard attention": node("Attention", f(2, 4, 3, 8), f(2, 2, 5, 8), f(2, 2, 5, 8), f(3, 5), softcap=2.0),
    "standard rotary": node("RotaryEmbedding", f(2, 2, 4, 16), *ANGLES, POSITIONS),
    "rotary": node(".RotaryEmbedding", f(2, 4, 32), POSITIONS, *ANGLES),
    "rotary, offset": node(".RotaryEmbedding", f(2, 2, 4, 16), np.int64([3]), *ANGLES, interleaved=1),
    "rotary, partial": node(".RotaryEmbedding", f(2, 4, 64), POSITIONS, *ANGLES, rotary_embedding_dim=16, num_heads=2),
    "embedding": node(".EmbedLayerNormalization", IDS, HOLES, *TABLES, np.sort(HOLES)[:, ::-1].copy(), outputs=3),
    "embedding, positions": node(
        ".EmbedLayerNormalization", IDS, None, *TABLES[:2], None, *TABLES[3:], HOLES // 9 + 1, IDS % 8, outputs=2
    ),
    "skip norm, shared skip": node(".SkipLayerNormalization", f(2, 4, 16), f(4, 16), f(16), f(16)),
    "skip rms norm, shared skip": node(".SkipSimplifiedLayerNormalization", f(2, 4, 16), f(1, 4, 16), f(16)),
    "skip rms norm, bias": node(".SkipSimplifiedLayerNormalization", f(2, 4, 16), f(2, 4, 16), f(16), f(16)),
    "fused conv": node(".FusedConv", IMAGE, f(6, 2, 3, 3), f(6), f(2, 6, 5, 4), group=2, activation="Relu"),
    "fused conv, clip": node(".FusedConv", IMAGE, f(6, 4, 1, 1), activation="Clip", activation_params=[-1.0, 0.5]),
    "fused conv, hard": node(
        ".FusedConv", IMAGE, f(6, 4, 1, 1), activation="HardSigmoid", activation_params=[0.3, 0.4]
    ),
    "fused gemm": node(".FusedGemm", f(3, 8), f(5, 8), f(5), transB=1, activation="LeakyRelu", activation_alpha=0.2),
    "fused matmul, vector": node(".FusedMatMul", f(8), f(8, 5), transA=1, alpha=0.5),
    "fused matmul, batches": node(".FusedMatMul", f(3, 2, 4, 8), f(5, 2, 4, 8), transBatchA=1, transBatchB=1, transB=1),
    "transposed conv": node(
        "ConvTranspose", IMAGE, f(4, 3, 3, 2), f(6), group=2, strides=[2, 3], pads=[1, 0, 0, 1], version=17
    ),
    "max pool": node("MaxPool", IMAGE, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 1, 1, 0], ceil_mode=1, version=17),
    "average pool": node("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, version=17),
    "average pool, padding counts": node(
        "AveragePool", IMAGE, kernel_shape=[2, 3], pads=[1] * 4, count_include_pad=1, version=17
    ),
    "global max pool": node("GlobalMaxPool", IMAGE, version=17),
    "4 bits": n_bits(),
    "4 bits, zero points and bias": n_bits(u8(8, 2), None, f(8), depth=80),
    "4 bits, float zero points": n_bits(f(8, 2) + 8),
    "4 bits, computed in 8": n_bits(accuracy_level=4),
    "4 bits, groups in another order": n_bits(f(8, 2) + 8, RANDOM.permutation(np.arange(64, dtype="i4") // 32)),
    "4 bits, looked up": blocks(u8(9, 32), f(9, 2)),
    "4 bits, looked up with zero points": blocks(u8(9, 48), f(9, 3), u8(9, 2)),
    "8 bits, looked up": blocks(u8(9, 64), f(9, 2), bits=8),
    "signed 4 bits, looked up": blocks((u8(9, 64) // 16 - 8.0).astype(ml_dtypes.int4), f(9, 2)),
    **{f"experts, {name}": experts(activation_type=name) for name in ("relu", "gelu", "silu", "identity")},
    "experts, normalized": experts(normalize_routing_weights=1),
    "experts, gated": experts(2, **SWIGLU),
    "experts of 4 bits": quantized_experts(4, f(4, 64), f(4, 32)),
    "experts of 8 bits": quantized_experts(8, f(4, 64), f(4, 32)),
    "experts of 4 bits in blocks": quantized_experts(4, f(4, 64, 2), f(4, 32, 2), block_size=16),
    "grouped, both ways": grouped(causal=0),
    "grouped, counted chunks": grouped(*[None] * 9, np.int32([2]), past=3, tokens=2, batch=1),
    "8 bits": n_bits(u8(8, 2), bits=8),
    "dynamic quantization": node("DynamicQuantizeLinear", f(8, 64), outputs=3),
    "dynamic matmul": node(".DynamicQuantizeMatMul", f(4, 32), i8(32, 8), f(8), np.zeros(8, "i1"), f(8)),
    "integer matmul": node("MatMulInteger", u8(4, 32), i8(32, 8), IN[1], WEIGHT[1]),
    "integer matmul to float": node(".MatMulIntegerToFloat", u8(4, 32), i8(32, 8), IN[0], f(8), IN[1]),
    "integer conv": node("ConvInteger", u8(1, 4, 6, 6), u8(3, 4, 3, 3), IN[1], OUT[1], pads=[1] * 4),
    "linear matmul": node("QLinearMatMul", u8(64, 32), *IN, i8(32, 64), *WEIGHT, *OUT, version=17),
    "linear conv": node(
        "QLinearConv", u8(1, 4, 9, 9), *IN, i8(3, 4, 3, 3), *WEIGHT, *OUT, np.int32([900, -70, 0]), pads=[1] * 4
    ),
    "linear gemm": node(
        ".QGemm", u8(9, 32), *IN, i8(8, 32), *WEIGHT, i8(8).astype("i4") * 30, *OUT, transB=1, alpha=0.7
    ),
    "linear attention": node(
        ".QAttention", u8(2, 4, 16), i8(16, 48), f(48), IN[0], WEIGHT[0] / 4, HOLES, IN[1], num_heads=2
    ),
    "dynamic lstm": node(
        ".DynamicQuantizeLSTM",
        *(f(3, 2, 8), u8(1, 8, 16), u8(1, 4, 16), f(1, 32), np.int32([3, 2]), f(1, 2, 4), f(1, 2, 4), f(1, 12)),
        *(np.float32([0.004]), np.uint8([128]), np.full((1, 16), 0.003, "f4"), np.full((1, 16), 120, "u1")),
        hidden_size=4,
        outputs=3,
    ),
    "linear add": node(".QLinearAdd", u8(64, 64), *IN, u8(64), *OUT, *OUT),
    "linear mul": node(".QLinearMul", u8(64, 64), *IN, u8(64), *OUT, *OUT),
    "linear sigmoid": node(".QLinearSigmoid", u8(512), *IN, np.float32(1 / 256), np.uint8(0)),
    "linear leaky relu": node(".QLinearLeakyRelu", u8(512), *OUT, *IN, alpha=0.1),
    "linear softmax": node(".QLinearSoftmax", u8(512, 8), *IN, np.float32(1 / 256), np.uint8(0), opset=13),
    "linear average pool": node(".QLinearAveragePool", u8(1, 8, 8, 4), *IN, *IN, kernel_shape=[2, 2], channels_last=1),
    "linear global pool": node(".QLinearGlobalAveragePool", u8(4, 32, 5, 5), *OUT, *IN),
    "linear concat": node(".QLinearConcat", *OUT, u8(4, 32), *IN, u8(4, 8), *OUT, axis=1),
    "linear where": node(".QLinearWhere", f(256) > 0, u8(256), *IN, u8(256), *OUT, *OUT),
}
# The forms that DirectML runs, and gets wrong.
SILENTLY_WRONG = [
    "attention, bias and mask",
    "attention, scale 0",
    "multi-head, causal",
    "multi-head, bias and mask",
    "multi-head, scale 0",
    "grouped, past",
    "grouped, past and several tokens",
    "grouped, window",
    "grouped, softcap",
    "grouped, smooth",
    "grouped, rotary",
    "grouped, interleaved",
    "grouped, bias and sink",
    "grouped, scale 0",
    "skip norm, shared skip",
    "skip rms norm, shared skip",
    "skip rms norm, bias",
    "4 bits, float zero points",
]
