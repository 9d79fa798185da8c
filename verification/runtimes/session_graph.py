"""What a runtime's default session makes of a model."""

from pathlib import Path

from ..base.scratch import require_room
from ..model import traverse
from ..model.external_data import data_files
from ..model.model import Model
from ..model.model_files import load
from ..model.toposort import put_in_order
from .runtime import Execution, Job, Optimizing, Runtime

MOST_INLINE = 1 << 27  # weights, which folding and widening may still multiply


def optimized(runtime: Runtime, model: Model, folder: Path) -> Model | Execution:
    """The graph before any compiling, with its weights in `folder`, or else the failure."""
    path, external = folder / "optimized.onnx", model.weight_count > MOST_INLINE
    # The saved graph would go on naming the model's own data files, which are not in `folder`.
    if not external and set(data_files(model.proto, model.folder)) - {model.path}:
        model = Model(model.with_weights(), most_trips=model.most_trips)
    [run] = runtime.run(
        [Job(model, [], runtime.modes[0], Optimizing((), str(path), external, runtime.always_compiles))]
    )
    if run.failure:
        require_room(run.reason, max(folder.iterdir(), key=lambda file: file.stat().st_size, default=None))
        return run
    result = load(path, model.most_trips, lean=True)
    for node in traverse.all_nodes(result.proto):
        if node.op_type in ("MemcpyFromHost", "MemcpyToHost"):  # the next session places its own
            node.op_type = "Identity"
    put_in_order(result)
    return result.derived(result.proto)
