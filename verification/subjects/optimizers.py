"""Other people's optimizers, each as a function from model to model."""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from onnx import ModelProto

from . import passes


def ort(model: ModelProto, without: Any = ()) -> ModelProto:
    """What a default session makes of it."""
    import onnxruntime

    def load(level: Any, saved: str = "") -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level, options.optimized_model_filepath = level, saved
        options.intra_op_num_threads, options.log_severity_level, options.enable_mem_pattern = 1, 4, False
        providers = ["CPUExecutionProvider"]
        onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers, enable_fallback=False, disabled_optimizers=set(without)
        )

    levels = onnxruntime.GraphOptimizationLevel
    with tempfile.TemporaryDirectory() as folder:
        saved = str(Path(folder, "optimized.onnx"))
        try:
            load(levels.ORT_ENABLE_ALL, saved)
        except Exception as error:
            try:
                load(levels.ORT_DISABLE_ALL)
            except Exception:  # what it cannot load at all is beyond its optimizer
                return model
            raise error
        return onnx.load(saved)


def ort_transformers(model: ModelProto) -> ModelProto:
    """With its defaults, from file to file."""
    from onnxruntime.transformers.optimizer import optimize_model

    with tempfile.TemporaryDirectory() as folder:
        source, saved = str(Path(folder, "model.onnx")), str(Path(folder, "optimized.onnx"))
        onnx.save(model, source)
        optimize_model(source).save_model_to_file(saved)
        return onnx.load(saved)


def ort_python(model: ModelProto) -> ModelProto:
    """Its fusers and clean-ups, called one by one. Users call `optimize_model`, which guards some of them."""
    from onnxruntime.transformers import onnx_model_unet

    wrapper = onnx_model_unet.UnetOnnxModel(model)
    wrapper.utils.remove_identity_nodes()
    wrapper.utils.remove_cascaded_cast_nodes()
    wrapper.utils.remove_useless_cast_nodes()
    wrapper.fuse_layer_norm()
    wrapper.fuse_simplified_layer_norm()
    wrapper.fuse_gelu()
    wrapper.utils.remove_useless_reshape_nodes()
    onnx_model_unet.FusionGroupNorm(wrapper).apply()
    onnx_model_unet.FusionBiasSplitGelu(wrapper).apply()
    wrapper.fuse_skip_layer_norm()
    wrapper.fuse_bias_gelu(is_fastgelu=False)
    wrapper.prune_graph()
    wrapper.topological_sort()
    return with_contrib(wrapper.model)


def ort_quantization(model: ModelProto) -> ModelProto:
    """As its preprocessing for QNN applies them."""
    from onnxruntime.quantization.fusions import FusionGelu, FusionLayerNormalization
    from onnxruntime.quantization.onnx_model import ONNXModel

    wrapper = ONNXModel(model)
    changed = FusionGelu(wrapper).apply()
    if any(not entry.domain and entry.version >= 17 for entry in model.opset_import):
        changed |= FusionLayerNormalization(wrapper).apply()
    if changed:
        wrapper.topological_sort()
    return with_contrib(wrapper.model)


def with_contrib(model: ModelProto) -> ModelProto:
    """Their own drivers add this import when they save."""
    if b"com.microsoft" in model.SerializeToString() and all(
        entry.domain != "com.microsoft" for entry in model.opset_import
    ):
        model.opset_import.add(domain="com.microsoft", version=1)
    return model


def onnxscript(model: ModelProto) -> ModelProto:
    from onnxscript import ir
    from onnxscript.rewriter.ort_fusions import optimize_for_ort

    optimized: ModelProto = ir.to_proto(optimize_for_ort(ir.from_proto(model))[0])
    return optimized


def onnxslim(model: ModelProto, without: Any = ()) -> ModelProto:
    from onnxslim import slim

    slimmed: ModelProto = (
        slim(model, **dict.fromkeys(["skip_fusion_patterns", "skip_optimizations"], without))
        if without
        else slim(model)
    )
    return slimmed


def onnxsim(model: ModelProto, without: Any = None) -> ModelProto:
    from onnxsim import simplify

    simplified: ModelProto = simplify(model, skipped_optimizers=without)[0]
    return simplified


def onnxoptimizer(model: ModelProto, without: Any = ()) -> ModelProto:
    """Its fusions and eliminations, which are its default."""
    from onnxoptimizer import get_fuse_and_elimination_passes, optimize

    optimized: ModelProto = optimize(model, [name for name in get_fuse_and_elimination_passes() if name not in without])
    return optimized


def onnx_upgrade(model: ModelProto) -> ModelProto:
    return converted(model, 21)


def onnx_downgrade(model: ModelProto) -> ModelProto:
    return converted(model, 13)


def converted(model: ModelProto, opset: int) -> ModelProto:
    """It may refuse, since then nothing wrong is shipped."""
    from onnx import version_converter

    try:
        return version_converter.convert_version(model, opset)
    except (RuntimeError, version_converter.ConvertError):
        return model


def ort_float16(model: ModelProto) -> ModelProto:
    """Through the wrapper that `optimize_model` returns, which sorts the nodes as it saves them."""
    from onnxruntime.transformers.onnx_model import OnnxModel

    wrapper = OnnxModel(model)
    wrapper.convert_float_to_float16(keep_io_types=True)
    with tempfile.TemporaryDirectory() as folder:
        wrapper.save_model_to_file(saved := str(Path(folder, "half.onnx")))
        return onnx.load(saved)


def ort_int8(model: ModelProto) -> ModelProto:
    """Dynamic quantization, which needs no calibration. The CPU's ConvInteger takes only unsigned weights."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    with tempfile.TemporaryDirectory() as folder:
        source, saved = Path(folder, "model.onnx"), Path(folder, "quantized.onnx")
        onnx.save(model, source)
        quantize_dynamic(source, saved, weight_type=QuantType.QUInt8)
        return onnx.load(saved)


class Optimizer(NamedTuple):
    """`module` is imported ahead of the first model, and `needs` is what its extra installs."""

    rewrite: Callable[..., ModelProto]
    module: str
    needs: str
    target: str = ""
    passes: Callable[[], Iterable[str]] = tuple  # that `rewrite` can do `without`
    lossy: bool = False


OPTIMIZERS = {
    "ort": Optimizer(ort, "onnxruntime", "onnxruntime", "cpu", passes.of_ort),
    "ort-transformers": Optimizer(ort_transformers, "onnxruntime.transformers.optimizer", "torch"),
    "ort-python": Optimizer(ort_python, "onnxruntime.transformers.onnx_model_unet", "sympy"),
    "ort-quantization": Optimizer(ort_quantization, "onnxruntime.quantization.fusions", "sympy"),
    "onnxscript": Optimizer(onnxscript, "onnxscript.rewriter.ort_fusions", "onnxscript"),
    "onnxslim": Optimizer(onnxslim, "onnxslim", "onnxslim", "", passes.of_onnxslim),
    "onnxsim": Optimizer(onnxsim, "onnxsim", "onnxsim", "", passes.of_onnxsim),
    "onnxoptimizer": Optimizer(onnxoptimizer, "onnxoptimizer", "onnxoptimizer", "", passes.of_onnxoptimizer),
    "onnx-upgrade": Optimizer(onnx_upgrade, "onnx.version_converter", "onnx"),
    "onnx-downgrade": Optimizer(onnx_downgrade, "onnx.version_converter", "onnx"),
    "ort-float16": Optimizer(ort_float16, "onnxruntime.transformers.onnx_model", "sympy", lossy=True),
    "ort-int8": Optimizer(ort_int8, "onnxruntime.quantization", "sympy", lossy=True),
}
