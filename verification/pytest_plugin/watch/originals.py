"""Finds the flaws of a test's own graph. What a function makes of such a graph is not held against it."""

from contextlib import closing

from ...judge.cut.traces import Traces
from ...judge.finding import Finding
from ...judge.prepare import validity
from ...judge.prepare.inputs.made_up import made_up
from ...model.adapters import with_tensors_only
from ...model.index import Index
from ...model.model import Model
from ...model.toposort import Malformed, put_in_order
from ...runtimes.kernel_fallback import with_kernels
from ...runtimes.runtime import Failure, Job
from ..pairs import worker_state


def flaw(model: Model) -> str:
    """Why the model is invalid or cannot run. It is no flaw that the CPU lacks a kernel, or is older than the model."""
    try:
        put_in_order(model)
    except Malformed as error:
        return f"is invalid: {error}"
    if complaint := validity.checked(model):
        return f"is invalid: {complaint}"
    cpu, plain = worker_state().runtimes.get("cpu"), with_tensors_only(model)
    feeds = made_up(plain, with_kernels([cpu], vetting=True), rounds=1)
    [run] = cpu.run([Job(plain, [plain.accepted(feeds[0])], cpu.modes[-1])])
    is_standard = not any("::" in name for name in model.operators)
    if run.failure in (None, Failure.NO_KERNEL) or (run.failure == Failure.NO_OPERATOR and is_standard):
        return ""
    return f"{run.failure}: {run.reason}"


def broken_promise(model: Model, finding: Finding) -> str:
    """A size that the original declares, and does not have on the finding's input. A rule may rely on declarations."""
    if not (finding.counterexample and (witness := finding.counterexample.witness)):
        return ""
    definitions = with_kernels([worker_state().runtimes.get("cpu")], vetting=True)
    with closing(Traces(Index(with_tensors_only(model)), definitions)) as traces:
        traces.add(witness)
        shapes = {name: shape for name, shape in traces.shapes[0].items() if name not in traces.invented}
    graph, sizes = model.proto.graph, dict[str, int]()
    for entry in (*graph.input, *graph.value_info, *graph.output):
        for dim, size in zip(entry.type.tensor_type.shape.dim, shapes.get(entry.name, ()), strict=False):
            if entry.name in model.inputs and dim.dim_param.isidentifier():
                sizes.setdefault(dim.dim_param, size)
            elif 0 <= (dim.dim_value if dim.HasField("dim_value") else sizes.get(dim.dim_param, -1)) != size:
                return f"declares a size {dim.dim_param or dim.dim_value} for {entry.name!r}, which is {size} there"
    return ""
