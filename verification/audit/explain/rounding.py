"""Says why the outputs of a model that passes are as far off as they are."""

from ..per_node import NodeAudit
from ..report import SessionResult
from ..session import ErrorUnit

NOTICEABLE = 0.01  # of an output's largest element
MOST_OF_IT = 0.5


def why_lawful(result: SessionResult, unit: ErrorUnit, nodes: NodeAudit | None) -> str:
    """What ideal kernels would lose. For a large error also the node that it comes from, if there is one."""
    name = max(result.errors, key=result.errors.__getitem__, default="")
    if not (error := result.errors.get(name)) or name not in unit.units:
        return ""
    words = f"each kernel is within its bound, and ideal ones would be off by {unit.ideal[name]:.2g}"
    if not nodes or not nodes.kept_all_errors or error < NOTICEABLE * unit.peaks[name]:
        return words

    def moved(places: list[int]) -> float:
        return nodes.moves(places).get(name, 0)

    places = list(nodes.results)
    while places[1:]:
        places = max(places[: len(places) // 2], places[len(places) // 2 :], key=moved)
    if (share := moved(places)) < MOST_OF_IT * error or share < 2 * (own := nodes.largest_error(places[0])):
        return words
    return f"{words}. {nodes.results[places[0]].node} is off by {own:.2g}, which the model amplifies to {share:.2g}"
