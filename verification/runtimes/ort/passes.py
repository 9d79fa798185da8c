"""The optimizers that a session can leave out. It ignores a name that it does not know."""

from collections.abc import Iterable

# A session's log names its transformers, but not the rules that one of them holds.
RULES = """
    ClipQuantRewrite ReluQuantRewrite FuseReluClip Pad_Fusion ConvAddFusion ConvMulFusion ConvBNFusion GemmSumFusion
    GemmTransposeFusion MatMul_BatchNormalization_Fusion NotWhereFusion DivMulFusion LabelEncoderFusion NoopElimination
    CastChainElimination CastElimination ExpandElimination UnsqueezeElimination EliminateSlice EliminateDropout
    PreShapeNodeElimination
"""
# These prepare the ground for others, so that leaving one out may hide a fault that is not its own.
GENERAL = """
    TransposeOptimizer TransposeOptimizer_CPUExecutionProvider FuseFp16InitializerToFp32NodeTransformer
    EliminateIdentity CommonSubexpressionElimination ConstantSharing ConstantFolding
"""


def with_rules(transformers: Iterable[str]) -> list[str]:
    """The most particular first. Those that a session applies last build on the earlier ones."""
    named = [name for name in transformers if "RuleBased" not in name and name not in GENERAL.split()]
    return [*reversed(named), *RULES.split(), *GENERAL.split()]
