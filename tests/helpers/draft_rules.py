"""Rewrites as users write them. Those whose names say so lack a guard."""

import numpy as np
import onnx_ir as ir
from onnxscript.rewriter import pattern


def constant(value):
    return None if value.const_value is None or value.is_graph_input() else value.const_value.numpy()


def two_negations(op, x):
    return op.Neg(op.Neg(x))


def identity(op, x, **_):
    return op.Identity(x)


def is_never_huge(context, x):
    if x.shape is not None and len(x.shape) > 20:
        return False  # no case has so many axes
    return x.dtype != ir.DataType.STRING


def quantized_relu(op, x, scale, zero):
    return op.QuantizeLinear(op.Relu(x), scale, zero, _outputs=["y"])


def quantized(op, x, scale, zero, y):
    return op.QuantizeLinear(x, scale, zero, **y.producer().attributes)


def saturates_at(lowest):
    def check(context, x, scale, zero, y):
        steps, point = constant(scale), constant(zero)
        return steps is not None and point is not None and (steps > 0).all() and (point == lowest(point.dtype)).all()

    return check


def softmax(op, x):
    return op.Abs(op.Softmax(x, _outputs=["y"]))


def shifted(op, x, c):
    return op.Sub(x, c)


def added_under_one_name(op, x, c):
    return op.Add(x, op.initializer(ir.tensor(-constant(c), name=f"{x.name}_negated")))


def is_plain_shift(context, x, c):
    return constant(c) is not None and constant(c).dtype == np.float32


RIGHT = pattern.RewriteRule(two_negations, identity, is_never_huge, name="TwoNegations")
NEVER = pattern.RewriteRule(lambda op, x: op.Vendors(x, _domain="vendor"), identity, name="Never")
ANY_ZERO_POINT = pattern.RewriteRule(quantized_relu, quantized, saturates_at(lambda _: 0), name="ReluIntoQuant")
FORGETS_THE_AXIS = pattern.RewriteRule(softmax, lambda op, x, y: op.Softmax(x), name="AbsOfSoftmax")
ONE_NAME = pattern.RewriteRule(shifted, added_under_one_name, is_plain_shift, name="SubToAdd")
SHADOWED = pattern.RewriteRule(two_negations, lambda op, x: op.Abs(x), name="Shadowed")
MIXED = [RIGHT, NEVER]
IN_ORDER = pattern.RewriteRuleSet([RIGHT, SHADOWED], commute=True)
NO_RULE = 3


def is_close(value, number):
    return constant(value) is not None and constant(value).size == 1 and np.isclose(constant(value), number).all()


def concats(op, x):
    return op.Concat(op.Concat(x, _allow_other_inputs=True, _outputs=["a"]), _allow_other_inputs=True, _outputs=["b"])


def one_concat(op, x, a, b):
    return op.Concat(*a.producer().inputs, *b.producer().inputs[1:], **b.producer().attributes)


def has_one_axis(context, x, a, b):
    return a.producer().attributes["axis"].value == b.producer().attributes["axis"].value


def requantized(op, x, scale, zero, other_scale, other_zero):
    return op.QuantizeLinear(op.Flatten(op.DequantizeLinear(x, scale, zero)), other_scale, other_zero)


def are_equal(context, x, scale, zero, other_scale, other_zero):
    return [constant(scale), constant(zero)] == [constant(other_scale), constant(other_zero)]


FORWARDS_ITS_OWN_RESULT = pattern.RewriteRule(concats, one_concat, has_one_axis, name="Concats")
FREE_VARIABLE = pattern.RewriteRule(lambda op, x, y: op.Mul(op.Identity(x), y), lambda op, x, y: op.Mul(x, y))
NOT_LESS = pattern.RewriteRule(lambda op, x, y: op.Not(op.Less(x, y)), lambda op, x, y: op.GreaterOrEqual(x, y))
CONSTANT_FIRST = pattern.RewriteRule(lambda op, c, x: op.Div(c, x), identity, lambda _, c, x: is_close(c, 1))
COMPUTED_NUMBERS = pattern.RewriteRule(
    lambda op, x, a, b: op.Mul(op.Div(x, a), b),
    identity,
    lambda _, x, a, b: is_close(a, np.sqrt(2)) and is_close(b, np.sqrt(2 / np.pi)),
)
EQUAL_CONSTANTS = pattern.RewriteRule(requantized, identity, are_equal)
