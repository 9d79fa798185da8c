"""The documented faults of the software devices' kernels, each with the choices of the graphs that have it.

Those of the fused operators are in `runtimes/`, with a definition of what the kernel computes instead. These say only
where a kernel is wrong. So they excuse nothing in `check` or `audit`, and only label a generated graph.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fusecheck.generators.operators import OperatorGraph

from ..runtimes.pool import backend_of
from ..triage.shrinking import Traits


@dataclass(frozen=True)
class Documented:
    """It shows in graphs that take one of the listed options of each choice. The first of each makes the `example`."""

    operator: str
    cause: str
    fails: bool  # to load or run. Otherwise it is silently wrong
    options: Mapping[str, tuple[str, ...]]
    example: Traits

    def covers(self, graph: OperatorGraph) -> bool:
        made = {name: options[0] for name, options in graph.offered.items()} | graph.traits
        return graph.operator == self.operator and all(made.get(n) in listed for n, listed in self.options.items())


def _rows(*rows: tuple[Any, ...], fails: bool) -> Iterator[Documented]:
    """A row has operators, words, the options, and perhaps further choices that only the example needs."""
    for operators, words, when, *further in rows:
        options = {name: tuple(listed.split("|")) for name, listed in when.items()}
        example = {name: listed[0] for name, listed in options.items()} | dict(*further)
        for name in operators.split():
            cause = f"{name.lstrip('.')} {'fails' if fails else 'is wrong'} {words}".rstrip()
            yield Documented(name.replace(".", "com.microsoft::"), cause, fails, options, example)


ACTIVATIONS = "Relu|Sigmoid|Tanh|LeakyRelu|HardSigmoid|Softmax|Clip"
FLOATS, INTEGERS = "float32|float16|float64", "int32|int64|uint32|uint64"
RANK_5 = {"batches": "((2, 1, 2), (2, 3, 1))"}
LARGE_MEAN = {"values": "large-mean"}
STRIDED = {"strides": "(2, 2, 2)", "sizes": "even"}
LONG_HALF_SUM = {"type": "float16", "sizes": "long|tall"}
BYTE_PRODUCTS = "MatMulInteger QLinearMatMul .MatMulIntegerToFloat"
POOLS = "MaxPool AveragePool LpPool"

DIRECTML = (
    *_rows(
        ("Cast CastLike", "to bool, from a fraction", {"to": "bool", "type": FLOATS}),
        ("Pad", "with a negative amount beside a positive one", {"pads": "(-1, 2)|(1, -1)"}),
        ("Split", "when it is compiled with a gate", {"after": "Gate"}, {"axis": "1"}),
        (".RotaryEmbedding", "when it is compiled with a Split", {"before": "Split"}),
        ("MaxPool", "behind a zero Pad, which a session folds into it", {"before": "Pad"}, {"values": "negative"}),
        ("Slice", "beside one with an empty result", {"sizes": "ones", "beside": "its plainest form"}),
        ("ReverseSequence", "when it is compiled", {"dimensions": "static"}),
        (
            "AveragePool",
            "in the last divisor, with ceil_mode and count_include_pad",
            {"ceil_mode": "1", "count_include_pad": "1"},
            STRIDED,
        ),
        (POOLS, "with ceil_mode and VALID", {"ceil_mode": "1", "auto_pad": "VALID"}, STRIDED),
        (
            ".QLinearAveragePool",
            "with channels last and SAME_LOWER",
            {"channels_last": "1", "auto_pad": "SAME_LOWER"},
            {"strides": "(3, 3, 3)"},
        ),
        ("LpNormalization MeanVarianceNormalization", "on small values", {"values": "small"}),
        ("LayerNormalization", "over a single element", {"sizes": "ones", "axis": "None|-1"}),
        ("ReduceLogSumExp", "at a large mean, where it overflows", LARGE_MEAN),
        (BYTE_PRODUCTS, "with a vector on the right", {"vector": "right"}),
        ("RNN GRU", "with clip", {"clip": "0.5"}),
        ("Resize", "with tf_crop_and_resize", {"coordinate_transformation_mode": "tf_crop_and_resize"}),
        ("RoiAlign", "on boxes beyond the image or within a pixel", {"boxes": "outside|tiny"}),
        (".NhwcConv", "on one spatial axis", {"axes": "1"}, STRIDED),
        (".GroupQueryAttention", "on very large scores", {"values": "large|large-mean"}, {"tokens": "37"}),
        ("Asinh", "on large negative values", {"values": "large"}),
        ("Atan", "near 0", {"values": "small"}),
        fails=False,
    ),
    *_rows(
        (
            "Add BatchNormalization MatMul Conv ConvTranspose",
            "before an activation, if its result is also an output",
            {"after": ACTIVATIONS, "also an output": "True"},
        ),
        ("Gemm", "before an activation, without a bias", {"after": ACTIVATIONS, "C": "absent"}),
        ("MeanVarianceNormalization", "before an activation", {"after": ACTIVATIONS}),
        ("ConvTranspose", "on three axes that it crops", {"axes": "3", "output": "smaller output_shape"}),
        (
            "ConvTranspose",
            "depthwise on one axis, with output_padding",
            {"axes": "1", "output": "output_padding", "group": "4|2"},
            {"channels": "(1, 1)", "strides": "(2, 2, 2)"},
        ),
        ("GatherElements", "on indices that are smaller than the data", {"index shape": "smaller"}),
        ("ScatterElements", "on indices that are smaller than the data", {"index shape": "smaller"}, {"opset": "16"}),
        ("Trilu DynamicQuantizeLinear", "from rank 5 on", {"rank": "5|6"}),
        (f"MatMul .FusedMatMul {BYTE_PRODUCTS}", "at rank 5", RANK_5),
        (".DynamicQuantizeMatMul", "with a vector on the right", {"vector": "right"}),
        (
            ".DynamicQuantizeMatMul",
            "on a batch of weights",
            {"batches": "((), (2,))|((2, 1), (1, 3))|((2, 3), (3,))|((2, 1, 2), (2, 3, 1))"},
        ),
        ("QuantizeLinear", "with scales along axis 0", {"scales": "axis", "axis": "0|-3"}),
        (".QuantizeLinear .DequantizeLinear", "with open sizes", {"dimensions": "open"}),
        ("DequantizeLinear", "on int32 with open sizes", {"type": "int32", "dimensions": "open"}, {"opset": "19"}),
        ("Einsum", "at rank 5", {"equation": "bhlij,bhlkj->bhlik"}, {"dimensions": "open"}),
        ("Transpose", "on a scalar", {"rank": "0"}),
        (".MatMulNBits", "with a bias", {"bias": "present"}),
        (".Attention", "on weights as inputs, with open sizes", {"parameters": "inputs", "dimensions": "open"}),
        (".Attention", "on a bias that the heads share", {"bias shared by": "heads"}, {"attention_bias": "present"}),
        (".QAttention DFT", "", {}),
        ("ConvInteger QLinearConv MaxUnpool", "on three spatial axes", {"axes": "3"}),
        ("STFT", "in float16", {"type": "float16"}),
        ("Pow ReduceMean ReduceL2 ReduceLogSum", "on integers", {"type": INTEGERS}),
        ("ReduceProd ReduceSumSquare", "on 64-bit integers", {"type": "int64|uint64"}, {"sizes": "long"}),
        ("ReduceMax ReduceMin", "in float64", {"type": "float64"}),
        ("Cast CastLike", "to uint64", {"to": "uint64"}),
        ("Split", "with an empty part", {"parts": "(2, 0, 2)"}),
        fails=True,
    ),
)
WEBGPU = (
    *_rows(
        ("InstanceNormalization", "at a large mean, where the variance cancels", LARGE_MEAN),
        (".Attention", "from 32 queries on", {"tokens": "37"}),
        (".GroupQueryAttention", "with smooth_softmax", {"smooth_softmax": "1"}),
        (".GroupQueryAttention", "in its presents, with a window", {"local_window_size": "2"}),
        (
            "InstanceNormalization",
            "beside one with another epsilon",
            {"epsilon": "0.25|1e-12", "beside": "its plainest form"},
        ),
        (".BiasAdd .BiasSplitGelu", "beside one of another type", {"type": "float16", "beside": "its plainest form"}),
        ("SimplifiedLayerNormalization", "in its second output", {"results": "2"}),
        ("ReduceL1 ReduceSumSquare", "with noop_with_empty_axes", {"noop_with_empty_axes": "1", "axes": "None|()"}),
        ("ReduceLogSumExp", "at a large mean, where it overflows", LARGE_MEAN),
        ("ReduceMean ReduceLogSum", "on a long float16 sum, which overflows", LONG_HALF_SUM, LARGE_MEAN),
        ("Slice", "with a negative step and an end far before the start", {"range": "(-2, -2147483647, -3)"}),
        ("DequantizeLinear", "on blocks of a vector", {"scales": "blocks", "rank": "1"}),
        ("LSTM", "with clip beside peepholes", {"clip": "0.5", "P": "present"}),
        ("Asin", "by 3e-05", {"type": "float32"}, {"rank": "0"}),
        fails=False,
    ),
    *_rows(
        ("Softmax", "from rank 4 on, before opset 13", {"opset": "11|7", "rank": "4|5"}),
        (
            "LayerNormalization RMSNormalization SimplifiedLayerNormalization",
            "on a scale that broadcasts",
            {"weights": "one|last"},
        ),
        ("ConvTranspose", "on three spatial axes", {"axes": "3"}),
        (".FusedConv", "on three spatial axes in groups", {"axes": "3", "group": "2|4"}),
        ("MaxPool", "with its indices", {"results": "2"}),
        ("MaxPool", "with storage_order", {"storage_order": "1"}),
        ("GRU LSTM", "with HardSigmoid as an activation", {"activations": "HardSigmoid"}),
        ("ThresholdedRelu", "in float16", {"type": "float16"}),
        (".GatherBlockQuantized", "on packed zero points for odd blocks", {"zero_points": "present", "blocks": "3|1"}),
        (".MultiHeadAttention", "with a padding mask", {"key_padding_mask": "present"}),
        fails=True,
    ),
)
DOCUMENTED = {"directml": DIRECTML, "webgpu": WEBGPU}


def documented(runtime: str) -> tuple[Documented, ...]:
    return DOCUMENTED.get(backend_of(runtime).name, ())


def examples_of(operator: str) -> list[Traits]:
    """Those of every runtime, since one provider's fault is a good test of the next."""
    return [fault.example for faults in DOCUMENTED.values() for fault in faults if fault.operator == operator]


def documented_in(graph: OperatorGraph, runtime: str, fails: bool) -> str:
    """The cause of the fault that such graphs have, if any."""
    return next((each.cause for each in documented(runtime) if each.fails == fails and each.covers(graph)), "")
