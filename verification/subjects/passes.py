"""The passes that each optimizer can switch off. Those that prepare the ground for others come last."""

from ..runtimes.ort.passes import with_rules
from ..runtimes.ort.provider import CPU, PROBE
from ..runtimes.worker import transformers

GENERAL = ("identity", "deadend", "initializer", "subexpression")


def of_ort() -> list[str]:
    return with_rules(transformers((CPU.provider, "", {}, CPU.memory), PROBE.SerializeToString()))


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
