"""LayerNormalization over the trailing axes."""

from collections.abc import Iterable
from functools import partial

from ...guards import Guard, Refused, mismatch
from ...ir.constant_folding import constant
from ...ir.graph import Node, Value
from ...match.polynomial import Expr, mean, sqrt
from ...match.scalar_matcher import Formula, Site
from ...rewrite.rule import Operand, Replacement, Rule, number
from ...rewrite.weights import channel_sizes, known_shape, spread

ROOTS = frozenset(["Sqrt", "Pow"])
TRAILING_AXES = Guard("trailing-axes", "the mean is over axes {}, and the operator normalizes the last ones")
SEVERAL_ELEMENTS = Guard("several-elements", "it normalizes single elements, for which DirectML gives NaN")


@Formula
def STANDARDIZED(x: Expr, gamma: Expr, beta: Expr, epsilon: Expr) -> Expr:
    return (x - mean(x)) / sqrt(mean((x - mean(x)) ** 2) + epsilon) * gamma + beta


def around_root(formula: Formula, root: Node) -> Iterable[Site | Refused]:
    """Most roots and powers in a model have nothing to do with a norm, and deserve no refusal."""
    total = root.inputs[0].made_by("Add")
    return formula.around(root) if total and any(_is_moment(operand, 3) for operand in total.inputs) else ()


def _is_moment(value: Value, depth: int) -> bool:
    node = value.made_by("ReduceMean", "Max", "Sub", "Cast")
    return bool(node and (node.op == "ReduceMean" or (depth and any(_is_moment(v, depth - 1) for v in node.inputs))))


def emit_norm(site: Site, new: Replacement) -> Operand:
    """A norm that takes the input, a scale, and a bias if the formula has one."""
    TRAILING_AXES.require(site.axes == tuple(range(-len(site.axes), 0)), list(site.axes))
    weights = [site.weights[name] for name in ("gamma", "beta") if name in site.weights]
    shape = known_shape(site.x)
    if len(shape) > len(site.axes):
        for weight in weights:
            # With a single token, a residual or a gate would fit too, but belongs to the next layer.
            if isinstance(weight, Value) and weight.shape == shape and constant(weight) is None:
                raise mismatch(f"{weight} has the input's shape and is not a constant, so it is no weight")
    sizes = channel_sizes(new, shape, site.axes, *weights)
    SEVERAL_ELEMENTS.require("beta" not in site.weights or set(sizes) != {1})
    vectors = [spread(new, weight, site.axes, sizes, sizes) for weight in weights]
    # Inside a function, ONNX Runtime crashes on its own two norms unless the default stash_type is spelled out.
    return new.fused(new.typed(site.x), *vectors, axis=-len(site.axes), epsilon=number(site, "epsilon"), stash_type=1)


layer_norm = Rule("layer-norm", ROOTS, partial(around_root, STANDARDIZED), emit_norm)
