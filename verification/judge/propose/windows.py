"""Says which of a campaign's cases are worth a sweep and free values, beyond what they owe."""

from collections.abc import Sequence

from ...model import traverse
from ...model.model import MEASURING, Model
from ..plan.sizes import FARTHEST_EDGE
from ..prepare.inputs.constants import folded
from ..prepare.inputs.dictionary import THRESHOLDS, WINDOWS, numbers_of


def moves_thresholds(changed: Sequence[Model]) -> bool:
    """Whether the result has a window that the original lacks, or other thresholds."""
    old, new = ({*numbers_of([model], THRESHOLDS)} - {0, 1} for model in changed)
    return old != new or not _windows(changed[1]) <= _windows(changed[0])


def _windows(model: Model) -> set[int]:
    """The integers that meet a size: in its arithmetic, as the ends of a Slice, or as the rows of a sliced table."""
    constants, sizes, numbers = folded(model), set[str](), list[int]()
    rows = {name: tensor.dims[0] for name, tensor in traverse.named_tensors(model.proto) if tensor.dims}
    for node in traverse.all_nodes(model.proto):
        operands = {name for name in node.input if name and name not in constants}
        if node.op_type in MEASURING or (operands and operands <= sizes):
            sizes.update(node.output)
        cuts = node.op_type in ("Slice", "Trilu")
        if (node.input[0] not in sizes) if cuts else (node.op_type in WINDOWS and operands & sizes):
            integers = (constants[n] for n in node.input if n in constants and constants[n].dtype.kind in "iu")
            numbers += [x for array in integers for x in array.ravel().tolist()]
        numbers += [a.i for a in node.attribute if "window" in a.name]
        if node.op_type == "Slice" and node.input[0] in rows and operands & sizes:
            numbers.append(rows[node.input[0]] - 1)
    return {abs(n) for n in numbers if 1 < abs(n) < FARTHEST_EDGE}
