"""Which operator each target may receive, and for which types."""

from dataclasses import dataclass, field, replace

from onnx import TensorProto
from packaging.version import Version

from .guards import Guard, Refused

CONTRIB = "com.microsoft"
DECLINED = ("Attention", "RMSNormalization", "RotaryEmbedding")  # DirectML leaves these to the CPU
LAST_DIRECTML_OPSET = 21  # and the later versions of any operator
FLOAT16, FLOAT32 = TensorProto.FLOAT16, TensorProto.FLOAT

TARGET_OPSET = Guard("target-opset", "{} needs opset {}, and the model has {}")
TARGET_TYPE = Guard("target-type", "target {} has no {} kernel for {}")
TARGET_EXACT = Guard("target-exact", "{}; allow inexact kernels to fuse it anyway")


@dataclass(frozen=True)
class Kernel:
    op_type: str
    domain: str = ""
    since: int = 1
    types: tuple[int, ...] = (FLOAT16, FLOAT32)  # where float64 runs at all, parts of it run in float32
    attributes: dict[str, str] = field(default_factory=dict)
    inexact: dict[int, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.domain}::{self.op_type}" if self.domain else self.op_type


def contrib(op_type: str) -> Kernel:
    return Kernel(op_type, CONTRIB)


def standard(op_type: str, since: int, **attributes: str) -> Kernel:
    return Kernel(op_type, since=since, attributes=attributes)


_ONNX_RUNTIME = {
    "gelu": contrib("Gelu"),
    "fast-gelu": contrib("FastGelu"),
    "quick-gelu": contrib("QuickGelu"),
    "bias-gelu": contrib("BiasGelu"),
    # ONNX Runtime registers these two in the standard domain, at every opset.
    "layer-norm": Kernel("LayerNormalization"),
    "rms-norm": Kernel("SimplifiedLayerNormalization"),
    "skip-layer-norm": contrib("SkipLayerNormalization"),
    "skip-rms-norm": contrib("SkipSimplifiedLayerNormalization"),
    # The nodes that shape their operands need opset 11.
    "attention": Kernel("MultiHeadAttention", CONTRIB, since=11),
    "rotary": Kernel("RotaryEmbedding", CONTRIB, since=11),
}
_ERF_FORM = "DirectML's FastGelu computes the erf form, which is up to 4.7e-4 from the tanh form"
_OVERFLOWS = "DirectML's SkipSimplifiedLayerNormalization overflows in float16, at a deviation of about 400"
_LONG = "on the software device, WebGPU's attention is wrong from 32 queries on"
_ONE_PASS = "{}'s {} loses precision when the mean is large"
KERNELS: dict[str, dict[str, Kernel]] = {
    "directml": _ONNX_RUNTIME
    | {
        "fast-gelu": Kernel("FastGelu", CONTRIB, inexact={FLOAT32: _ERF_FORM}),
        "skip-rms-norm": Kernel("SkipSimplifiedLayerNormalization", CONTRIB, inexact={FLOAT16: _OVERFLOWS}),
        "bias-split-gelu": contrib("BiasSplitGelu"),
        "group-norm": contrib("GroupNorm"),
    },
    # Its BiasSplitGelu fails on many sizes, and it has no GroupNorm.
    "webgpu": _ONNX_RUNTIME
    | {
        name: replace(kernel, inexact=dict.fromkeys(kernel.types, _ONE_PASS.format("WebGPU", kernel.op_type)))
        for name, kernel in _ONNX_RUNTIME.items()
        if name in ("layer-norm", "skip-layer-norm")
    }
    | {"attention": replace(_ONNX_RUNTIME["attention"], inexact=dict.fromkeys([FLOAT16, FLOAT32], _LONG))},
    "cpu": _ONNX_RUNTIME,
    "onnx": {
        "gelu": standard("Gelu", 20),
        "fast-gelu": standard("Gelu", 20, approximate="tanh"),
        "quick-gelu": standard("Swish", 24),
        "group-norm": standard("GroupNormalization", 21),
        "layer-norm": standard("LayerNormalization", 17),
        "rms-norm": standard("RMSNormalization", 23),
        "attention": standard("Attention", 23),
        "rotary": standard("RotaryEmbedding", 23),
    },
}

# Before these versions, the CPU provider computes the variance as mean(x²) − mean(x)², in float32.
_ONE_PASS_BEFORE = {"layer-norm": "1.27", "skip-layer-norm": "1.30"}
NARROW = 128  # channels


def _on_installed_cpu(pattern: str) -> Kernel:
    """The `cpu` target's kernel, as the ONNX Runtime that is installed here has it."""
    import onnxruntime

    kernel, fixed, installed = KERNELS["cpu"][pattern], _ONE_PASS_BEFORE[pattern], onnxruntime.__version__
    if Version(installed) >= Version(fixed):
        return kernel
    fault = _ONE_PASS.format(f"in ONNX Runtime {installed}, the CPU", kernel.op_type)
    return replace(kernel, inexact=dict.fromkeys(kernel.types, fault))


@dataclass(frozen=True)
class Target:
    name: str
    allow_inexact: bool
    channels_last: bool

    def kernel(self, pattern: str) -> Kernel:
        if pattern not in KERNELS[self.name]:
            raise Refused("target", f"target {self.name} has no operator for {pattern}")
        if self.name == "cpu" and pattern in _ONE_PASS_BEFORE:
            return _on_installed_cpu(pattern)
        return KERNELS[self.name][pattern]

    def require_gain(self, pattern: str, width: int) -> None:
        """The version that made the CPU's skip norm exact made it slow. A narrow one costs little either way."""
        if self.name != "cpu" or pattern != "skip-layer-norm" or width <= NARROW:
            return
        import onnxruntime

        if Version(version := onnxruntime.__version__) >= Version(_ONE_PASS_BEFORE[pattern]):
            raise Refused("target-pays", f"in ONNX Runtime {version}, the CPU's skip norm is slower than its parts")

    def admit(self, kernel: Kernel, dtype: int, opset: int) -> None:
        TARGET_OPSET.require(opset >= kernel.since, kernel.op_type, kernel.since, opset)
        if dtype not in kernel.types:
            TARGET_TYPE.require(False, self.name, kernel.op_type, TensorProto.DataType.Name(dtype).lower())
        TARGET_EXACT.require(self.allow_inexact or dtype not in kernel.inexact, kernel.inexact.get(dtype))
