"""Breaks our fusions one piece at a time. The generated cases alone must notice."""

import gc
from collections import defaultdict
from functools import cache, partial
from unittest.mock import patch

import pytest
from onnx import TensorProto

from fusecheck.fusions import fuse
from fusecheck.fusions.guards import Guard
from fusecheck.fusions.rewrite import apply
from fusecheck.fusions.rewrite.rule import Replacement
from fusecheck.generators.patterns import PATTERNS
from fusecheck.generators.recipes import Recipe, core
from fusecheck.verification.campaign.settings import Settings
from fusecheck.verification.campaign.trial import try_case
from fusecheck.verification.judge.finding import Kind
from fusecheck.verification.subjects.subject import Subject
from support import WORKER_STATE

GUARDS = sorted({guard.name for guard in gc.get_objects() if type(guard) is Guard})
SEEN_ONLY_ON_DIRECTML = {"override-counts", "several-elements", "target-exact"}
MOST_TRIED = 60


def rewritten(target, model):
    return fuse(model, target).model


@cache
def survey():
    """The fixed cases at which each guard objects, and those for which each attribute is emitted."""
    objects, emits, require, replace = defaultdict(dict), defaultdict(dict), Guard.require, apply.replace

    def noting_guard(guard, condition, *details):
        if not condition:
            objects[guard.name][id(case), target] = case, target
        require(guard, condition, *details)

    def noting_replacement(new, *details):
        for node in new.nodes:
            for attribute in node.attribute:
                emits[new.pattern, node.op_type, attribute.name][id(case), target] = case, target
        return replace(new, *details)

    with patch.object(Guard, "require", noting_guard), patch.object(apply, "replace", noting_replacement):
        for pattern in PATTERNS.values():
            for pins in core(pattern):
                standard = [] if "near-miss" in pins else [("onnx", {"opset": "24"}), ("onnx", {})]
                for target, opset in [("directml", {}), *standard]:
                    if case := Recipe(opset | pins, derived=True).case(pattern):
                        rewritten(target, case.model)
    return objects, emits


def faults(case, target, runtime):
    subject = Subject("mutant", partial(rewritten, target), target=target)
    found = try_case(WORKER_STATE, Settings(subject, {}, (runtime,)), case).judgement.findings
    return [fault for fault in found if fault.kind != Kind.MISSED]


def switched_off(name):
    require = Guard.require
    return patch.object(Guard, "require", lambda guard, *details: guard.name == name or require(guard, *details))


def is_killed(mutation, cases, runtime="cpu"):
    spread = list(cases.values())[:: 1 + len(cases) // MOST_TRIED]
    for case, target in spread:
        with mutation():
            found = faults(case, target, runtime)
        if found:
            assert not faults(case, target, runtime), "the fault is there without the mutation too"
            return True
    return False


@pytest.mark.parametrize("name", GUARDS)
def test_every_guard_is_needed(name, request):
    runtime = request.getfixturevalue("directml") if name in SEEN_ONLY_ON_DIRECTML else "cpu"
    cases = survey()[0][name]
    assert cases, "no generated case reaches this guard: add a near miss, or remove the guard"
    assert is_killed(partial(switched_off, name), cases, runtime)


def perturbed(name, value):
    match value:
        case float():
            return value * 1.01
        case str():
            return "none"
        case [axis]:
            return [axis - 1 if axis else 1]
        case list():
            return [*value[:-2], value[-1], value[-2]]
    return {"to": TensorProto.INT32, "stash_type": TensorProto.FLOAT16}.get(name, value - 1 if value else 1)


def perturbing(pattern, op_type, name):
    op = Replacement.op

    def mutant(new, emitted, *operands, **attributes):
        if (new.pattern, emitted) == (pattern, op_type) and name in attributes:
            attributes[name] = perturbed(name, attributes[name])
        return op(new, emitted, *operands, **attributes)

    return patch.object(Replacement, "op", mutant)


def test_every_emitted_attribute_matters():
    emits = survey()[1]
    assert {("group-norm", "GroupNorm", "activation"), ("quick-gelu", "QuickGelu", "alpha")} <= emits.keys()
    assert [key for key, cases in emits.items() if not is_killed(partial(perturbing, *key), cases)] == []
