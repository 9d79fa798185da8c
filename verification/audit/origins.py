"""Which of the model's own nodes a node of the session's graph was made from."""

from collections import defaultdict
from collections.abc import Iterable

from ..model.index import Index


def results(index: Index, places: Iterable[int]) -> frozenset[str]:
    """The tensors that these nodes compute, which name them for good."""
    return frozenset(name for place in places for name in index.nodes[place].output if name)


class Origins:
    """A session keeps the names of the tensors around what it rewrites, so the nodes between those are the ones."""

    def __init__(self, model: Index, session: Index) -> None:
        self.model, self.session, self.following = model, session, defaultdict[str, list[str]](list)
        for node, names in zip(session.nodes, session.reads, strict=True):
            for name in names:
                self.following[name] += node.output

    def of(self, tensors: frozenset[str]) -> frozenset[str]:
        model, pending = self.model, sorted(tensors)
        for name in pending:
            if name not in model.producers:
                pending += [each for each in self.following[name] if each not in pending]
        places = model.cone(pending, self.session.producers.__contains__)[0]
        return results(model, (place for place in places if model.is_computing(model.nodes[place])))
