"""A small file whose functions would inline to a huge graph is refused before ONNX sees it."""

import onnx
import pytest
from onnx import AttributeProto, helper

from fusecheck.fusions import fuse
from fusecheck.fusions.ir.inlined_size import beyond_limits
from fusecheck.fusions.utilities import Editor
from fusecheck.verification.judge.finding import Kind
from fusecheck.verification.subjects.subject import Subject
from fusecheck.verification.testing import assert_equivalent
from support import GELU, fusecheck, model

HEADER = '<domain: "custom", opset_import: ["" : 17, "custom" : 1]>'
TWICE = "t = custom.F{0}(x) y = custom.F{0}(t)"
IN_BRANCHES = (
    "c = Constant<value = bool {{1}}>() y = If(c) <then_branch = a () => (float[2, 8] t) {{t = custom.F{0}(x)}},"
    "else_branch = b () => (float[2, 8] u) {{u = custom.F{0}(x)}}>"
)
TOO_MANY = "1,000,000 nodes, once its functions are inlined"


def chain(levels, body=TWICE, last="y = Neg(x)"):
    bodies = [*(body.format(level + 1) for level in range(levels)), last]
    functions = (f"{HEADER} F{level} (x) => (y) {{{text}}}" for level, text in enumerate(bodies))
    return model("y = custom.F0(x)", functions="\n".join(functions))


def in_the_standard_domain(proto):
    """Each call uses its other name."""
    for function in proto.functions:
        function.domain = ""
    for node in (node for body in (proto.graph, *proto.functions) for node in body.node):
        node.domain = "ai.onnx"
    return proto


def passing_a_graph(levels):
    """No function calls another. One uses its graph attribute twice, and is given a call of itself as that graph."""
    choice = helper.make_node("If", ["c"], ["y"])
    for name in "then_branch", "else_branch":
        choice.attribute.add(name=name, ref_attr_name="body", type=AttributeProto.GRAPH)
    proto = model("y = Neg(x)")
    proto.functions.append(helper.make_function("custom", "Either", ["c"], ["y"], [choice], [], ["body"]))
    node = proto.graph.node.pop()
    for _ in range(levels):
        node = helper.make_node("Either", ["c"], ["y"], domain="custom", body=helper.make_graph([node], "g", [], []))
    proto.graph.node.append(node)
    return proto


@pytest.mark.parametrize(
    ("proto", "words"),
    [
        (chain(24), TOO_MANY),
        (chain(24, IN_BRANCHES), TOO_MANY),
        (in_the_standard_domain(chain(24)), TOO_MANY),
        (passing_a_graph(22), TOO_MANY),
        (chain(64, "y = custom.F{0}(x)"), "nested more than 64 deep"),
        (chain(2, last="y = custom.F0(x)"), "call themselves"),
    ],
    ids=["twice", "in branches", "by another name", "as an attribute", "deep", "recursive"],
)
def test_every_way_in_refuses_it(proto, words, folder, capsys):
    assert words in beyond_limits(proto)
    onnx.save(proto, "m.onnx")
    onnx.save(model(GELU), "a.onnx")
    for command in ("fuse", "m.onnx", "-o", "f.onnx"), ("check", "a.onnx", "m.onnx"), ("audit", "m.onnx"):
        assert fusecheck(*command) == 2
        assert words in capsys.readouterr().err
    for function in fuse, Editor:
        with pytest.raises(ValueError, match=words):
            function(proto)
    with pytest.raises(AssertionError, match=f"could not judge.*{words}"):
        assert_equivalent(model(GELU), proto)
    result = Subject("", lambda _: proto).rewrite(model(GELU))
    assert (result.kind, words in result.statement) == (Kind.INVALID, True)


def test_what_stays_within_the_limits_is_taken():
    assert [*map(beyond_limits, (chain(18), chain(63, "y = custom.F{0}(x)"), passing_a_graph(10)))] == [""] * 3
    assert_equivalent(chain(3), model("y = Identity(x)"))
