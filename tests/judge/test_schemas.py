"""Varies each attribute, optional input and version of the operators that we define, and asks the CPU's kernel.

The plain forms are the node tests of the installed onnx, and our own for ONNX Runtime's operators.
"""

import copy
import re
import warnings
from collections import defaultdict
from functools import cache

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from fusecheck.verification.judge.run.compare.device_bound import compare_to_bound
from fusecheck.verification.model.model import Model
from fusecheck.verification.model.traverse import opset, qualified
from fusecheck.verification.reference.evaluator import Evaluation, EvaluationError
from fusecheck.verification.reference.modes import ErrorBounded
from fusecheck.verification.reference.operation import CannotJudge
from fusecheck.verification.reference.registry import OPERATORS
from fusecheck.verification.runtimes.runtime import Job
from kernel_forms import FORMS
from support import runtime

FIRST_OPSET, LAST_OPSET, FORMS_OF_EACH = 7, 26, 2
NUMBERS = {
    AttributeProto.INT: [0, 1, 2, -1],
    AttributeProto.FLOAT: [0.3, 2.0],
    AttributeProto.FLOATS: [[0.3], [0.2, 0.6]],
}
LISTS = [[0], [-1], [1, 0], [2, 2], [1, 2], [0, 1, 1, 0]]


@cache
def plain_forms():
    """For each operator, those with the most inputs."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [case for case in collect_testcases(None) if len(case.model.graph.node) == 1]
    cases = [case for case in cases if opset(case.model) <= LAST_OPSET]
    cases = [case for case in cases if "tf_crop" not in case.name]  # a form of Resize that we do not define
    forms = defaultdict(list)
    for case in cases:
        arrays = [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in case.data_sets[0][0]]
        if all(isinstance(x, np.ndarray | np.generic) and 0 < x.size < 5000 and x.dtype.isbuiltin == 1 for x in arrays):
            feed = {entry.name: np.asarray(x) for entry, x in zip(case.model.graph.input, arrays, strict=True)}
            forms[qualified(case.model.graph.node[0])].append((case.model, feed))
    for single, feed in (form for form in FORMS.values() if form[0].proto.graph.node[0].domain):
        forms[qualified(single.proto.graph.node[0])].append((single.proto, feed))

    def richness(form):
        return (
            any(x.dtype == np.float32 for x in form[1].values()),
            len(form[0].graph.node[0].input),
            sum(x.size for x in form[1].values()),
        )

    return {name: sorted(listed, key=richness)[-FORMS_OF_EACH:] for name, listed in forms.items() if name in OPERATORS}


@cache
def schemas():
    found = defaultdict(list)
    for schema in get_all_operator_schema():
        found[f"{schema.domain}::{schema.name}".removeprefix("::")].append(schema)
    return found


def values(attribute):
    if int(attribute.type) == AttributeProto.STRING:
        return re.findall(r"""["'`](\w+)["'`]""", attribute.description) + re.findall(
            r"\b[A-Z_]{5,}\b", attribute.description
        )
    return LISTS if int(attribute.type) == AttributeProto.INTS else NUMBERS.get(int(attribute.type), [])


def variations(proto, schema):
    base = copy.deepcopy(proto)
    node = base.graph.node[0]
    base.ir_version = min(base.ir_version, 10)
    if not node.domain:
        del base.opset_import[:]
        base.opset_import.add(version=max(schema.since_version, FIRST_OPSET))
    del node.input[schema.max_input :]
    kept = [copy.copy(attribute) for attribute in node.attribute if attribute.name in schema.attributes]
    del node.attribute[:]
    node.attribute.extend(kept)
    for entry in base.graph.output:
        entry.ClearField("type")
    yield base
    for slot in range(schema.min_input, len(node.input)):
        (other := copy.deepcopy(base)).graph.node[0].input[slot] = ""
        yield other
    for name, attribute in schema.attributes.items():
        for value in [None, *values(attribute)]:
            changed = (other := copy.deepcopy(base)).graph.node[0]
            del changed.attribute[:]
            changed.attribute.extend(each for each in kept if each.name != name)
            changed.attribute.extend([] if value is None else [helper.make_attribute(name, value)])
            yield other


def cpu_goes_against_the_text(node):
    """test_standard.py has the right values for these."""
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    dilated_same = given.get("auto_pad", b"").startswith(b"SAME") and max(given.get("dilations", [1])) > 1
    return (node.op_type == "RoiAlign" and given.get("mode") == b"max") or ("Pool" in node.op_type and dilated_same)


def has_an_open_order(node):
    """We do not define an unsorted TopK, and the judge takes it for opaque."""
    return node.op_type == "TopK" and any(each.name == "sorted" and not each.i for each in node.attribute)


def disagreements(name):
    """Also the number of forms that both took."""
    cpu, found, count = runtime("cpu"), [], 0
    for proto, feed in plain_forms()[name]:
        for schema in schemas()[name]:
            for model in map(Model, variations(proto, schema)):
                if cpu_goes_against_the_text(node := model.proto.graph.node[0]) or has_an_open_order(node):
                    continue
                try:
                    truth = Evaluation(model, feed, ErrorBounded())
                except (EvaluationError, CannotJudge):
                    continue
                [run] = cpu.run([Job(model, [model.accepted(feed)])])
                if not (run.failure or truth.unknown):
                    count += 1
                    if difference := compare_to_bound([(truth.outputs, None)], run.outputs).difference:
                        found.append(
                            f"{opset(model.proto)} {onnx.printer.to_text(model.proto.graph.node[0])}: {difference}"
                        )
    return found, count


def test_every_form_that_both_take_agrees():
    results = {name: disagreements(name) for name in plain_forms()}
    assert [name for name, (_, count) in results.items() if not count] == ["SplitToSequence"]  # it gives no tensor
    assert sum(count for _, count in results.values()) > 2000
    assert [text for found, _ in results.values() for text in found] == []
