"""The passes that each optimizer can switch off. Those that prepare the ground for others come last."""

GENERAL = ("identity", "deadend", "initializer", "subexpression")
# ONNX Runtime does not list its optimizers, and ignores a name that it does not know.
ORT = """
    NchwcTransformer NhwcTransformer ConvActivationFusion ConvAddActivationFusion GemmActivationFusion
    MatMulActivationFusion SkipLayerNormFusion BiasSkipLayerNormFusion EmbedLayerNormFusion AttentionFusion
    GroupQueryAttentionFusion BiasGeluFusion BiasSoftmaxFusion FastGeluFusion QuickGeluFusion SwiGluFusion GeluFusionL2
    GeluFusionL1 SimplifiedLayerNormFusion LayerNormFusionL2 LayerNormFusionL1 MatMulScaleFusion MatmulTransposeFusion
    MatMulIntegerToFloatFusion DynamicQuantizeMatMulFusion QDQFinalCleanupTransformer QDQSelectorActionTransformer
    QDQS8ToU8Transformer Avx2WeightS8ToU8Transformer ClipQuantRewrite ReluQuantRewrite DoubleQDQPairsRemover
    QDQPropagationTransformer WeightBiasQuantization GatherToSliceFusion GatherSliceToSplitFusion
    SliceConcatToSpaceToDepthFusion FuseReluClip Pad_Fusion ConvAddFusion ConvMulFusion ConvBNFusion GemmSumFusion
    GemmTransposeFusion MatMul_BatchNormalization_Fusion MatMulAddFusion NotWhereFusion DivMulFusion ReshapeFusion
    NoopElimination CastChainElimination CastElimination ExpandElimination UnsqueezeElimination EliminateSlice
    EliminateDropout PreShapeNodeElimination TransposeOptimizer TransposeOptimizer_CPUExecutionProvider
    FuseFp16InitializerToFp32NodeTransformer EliminateIdentity CommonSubexpressionElimination ConstantSharing
    ConstantFolding
"""


def of_ort() -> list[str]:
    return ORT.split()


def _general_last(passes: list[str]) -> list[str]:
    return sorted(passes, key=lambda name: any(word in name for word in GENERAL))


def of_onnxoptimizer() -> list[str]:
    from onnxoptimizer import get_fuse_and_elimination_passes

    return _general_last(get_fuse_and_elimination_passes())


def of_onnxsim() -> list[str]:
    from onnxsim.onnxsim_cpp2py_export import _list_optimizers

    return _general_last(_list_optimizers())


def of_onnxslim() -> list[str]:
    from onnxslim.core import OptimizationSettings
    from onnxslim.core.pattern.registry import DEFAULT_FUSION_PATTERNS

    return [*DEFAULT_FUSION_PATTERNS, *reversed(OptimizationSettings.keys())]
