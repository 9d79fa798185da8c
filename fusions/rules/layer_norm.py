"""LayerNormalization over the trailing axes."""

from ..algebra import Expr, mean, sqrt
from ..guards import Guard
from ..matching import Formula, Site
from ..rewriting import Operand, Replacement, Rule, number
from ..weights import channel_sizes, known_shape, spread

TRAILING_AXES = Guard("trailing-axes", "the mean is over axes {}, and the operator normalizes the last ones")


@Formula
def STANDARDIZED(x: Expr, gamma: Expr, beta: Expr, epsilon: Expr) -> Expr:
    return (x - mean(x)) / sqrt(mean((x - mean(x)) ** 2) + epsilon) * gamma + beta


def emit_norm(site: Site, new: Replacement) -> Operand:
    """A norm that takes the input, a scale, and a bias if the formula has one."""
    TRAILING_AXES.require(site.axes == tuple(range(-len(site.axes), 0)), list(site.axes))
    weights = [site.weights[name] for name in ("gamma", "beta") if name in site.weights]
    sizes = channel_sizes(new, known_shape(site.x), site.axes, *weights)
    vectors = [spread(new, weight, site.axes, sizes, sizes) for weight in weights]
    return new.fused(new.typed(site.x), *vectors, axis=-len(site.axes), epsilon=number(site, "epsilon"))


layer_norm = Rule("layer-norm", frozenset(["Sqrt"]), STANDARDIZED.around, emit_norm)
