"""What `onnx.reference` and the CPU's kernel do not check of an operator. They still compute it."""

from ..bounded_tensor import Tensor
from ..operation import Definitions, Operation, require


def _scatter_nd(_: Operation, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Both take updates of any shape where there are no indices."""
    require(indices.shape, "its indices have no axes")
    expected = (*indices.shape[:-1], *x.shape[indices.shape[-1] :])
    require(updates.shape == expected, f"its updates have the shape {updates.shape}, and not {expected}")
    raise NotImplementedError


DEFINITIONS: Definitions = {"ScatterND": _scatter_nd}
