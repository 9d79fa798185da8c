"""Optimizers with planted faults. Workers load them by name."""

import errno
import os
import sys
import time
from pathlib import Path

import onnx
from onnx import helper

from fusecheck.fusions import fuse
from fusecheck.fusions.rules.activations.gelu import gelu


def sound(model):
    return fuse(model, "cpu").model


def idle(model):
    return model


def tanh_for_erf(model):
    result = sound(model)
    for node in result.graph.node:
        if (node.op_type, node.domain) == ("Gelu", "com.microsoft"):
            node.op_type = "FastGelu"
    return result


def clamps_gelu(model):
    """Only an input beyond 5,000 shows it."""
    result = sound(model)
    types = {entry.name: entry.type.tensor_type.elem_type for entry in result.graph.input}
    for place, node in enumerate(result.graph.node):
        if node.op_type == "Gelu" and types.get(node.input[0]) == onnx.TensorProto.FLOAT:
            result.graph.initializer.append(helper.make_tensor("highest", onnx.TensorProto.FLOAT, [], [5000]))
            clamp = helper.make_node("Min", [node.input[0], "highest"], ["clamped"])
            node.input[0] = "clamped"
            result.graph.node.insert(place, clamp)
            break
    return result


def ignores_overrides(model):
    """It takes an overridable initializer for a constant, and leaves it among the inputs."""
    stored = {tensor.name for tensor in model.graph.initializer}
    frozen = onnx.ModelProto.FromString(model.SerializeToString())
    del frozen.graph.input[:]
    frozen.graph.input.extend(entry for entry in model.graph.input if entry.name not in stored)
    result = sound(frozen)
    kept = {tensor.name for tensor in result.graph.initializer}
    listed = {entry.name for entry in model.graph.input}
    result.graph.initializer.extend(t for t in model.graph.initializer if t.name in listed - kept)
    del result.graph.input[:]
    result.graph.input.extend(model.graph.input)
    return result


def unknown_operator(model):
    result = sound(model)
    for node in result.graph.node:
        if (node.op_type, node.domain) == ("Gelu", "com.microsoft"):
            node.domain = "vendor"
    result.opset_import.append(helper.make_opsetid("vendor", 1))
    return result


def unknown_operator_in_a_near_miss(model):
    """It leaves every valid variant as `sound` does."""
    result = sound(model)
    if len(model.graph.output) > 1:
        for node in result.graph.node:
            if node.op_type == "Erf":
                node.domain = "vendor"
        result.opset_import.append(helper.make_opsetid("vendor", 1))
    return result


def misspelt_operator(model):
    result = sound(model)
    for node in result.graph.node:
        if (node.op_type, node.domain) == ("Gelu", "com.microsoft"):
            node.op_type = "Gleu"
    return result


def unloadable_in_loops(model):
    return _unloadable(model) if _has_loop(model) else sound(model)


def unloadable_in_branches_too(model):
    return _unloadable(model) if _has_loop(model) or _has(model, "If") else sound(model)


def _unloadable(model):
    """The checker does not know the attributes of ONNX Runtime's operators, so only a runtime sees this."""
    result = sound(model)
    for graph in (attribute.g for node in result.graph.node for attribute in node.attribute):
        for node in (node for node in graph.node if node.domain == "com.microsoft"):
            node.attribute.append(helper.make_attribute("unheard_of", 1))
    return result


def raises_elsewhere_too(model):
    if model.opset_import[0].version == 13 and any(
        entry.type.tensor_type.elem_type == 10 for entry in model.graph.input
    ):
        raise KeyError("no halves")
    return raises(model)


def raises_in_branches_too(model):
    return _fail() if _has(model, "If") else raises(model)


def _fail():
    raise RuntimeError("a pass failed") from KeyError("no loops, please")


def dies_in_branches_too(model):
    return os._exit(7) if _has(model, "If") else dies(model)


def skips_loops(model):
    return model if _has_loop(model) else sound(model)


def _has_loop(model):
    return _has(model, "Loop")


def _has(model, op_type):
    return any(node.op_type == op_type for node in model.graph.node)


def raises(model):
    if _has_loop(model):
        _fail()
    return sound(model)


def finds_the_disk_full(model):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def only_gelu(model):
    return fuse(model, "cpu", rules=[gelu]).model


def dies(model):
    return os._exit(7) if _has_loop(model) else sound(model)


def hangs(model):
    return time.sleep(600) if _has_loop(model) else sound(model)


def _is_first_call():
    first = not Path("called").exists()
    Path("called").touch()
    return first


def stalls_once(model):
    return time.sleep(600) if _is_first_call() else sound(model)


def dies_once(model):
    return os._exit(7) if _is_first_call() else sound(model)


def hoards(model):
    hoard = []
    while _has_loop(model):
        hoard.append(b"x" * 2**24)
        time.sleep(0.01)
    return sound(model)


if __name__ == "__main__":
    onnx.save(tanh_for_erf(onnx.load(sys.argv[1])), sys.argv[2])
