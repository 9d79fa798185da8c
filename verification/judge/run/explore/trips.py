"""A Loop that stops by itself owes a second trip. It also owes its limit, unless the other side has the same."""

from collections.abc import Sequence

from ....reference.kinds import NO_CAP, Cap

Caps = Sequence[tuple[str, Cap]]  # of one run, each with its node


class Trips:
    def __init__(self) -> None:
        self.may_go_on = False  # some Loop has stopped by itself
        self._most: dict[str, int] = {}
        self._is_reached: dict[tuple[int, str, int], bool] = {}  # by side, node and limit

    def add(self, old: Caps, new: Caps, owes_limits: bool) -> None:
        """A limit may follow from a size, and those at other sizes than the region's own are not owed."""
        for node, cap in (*old, *new):
            self.may_go_on |= not cap.has_stopped
            if cap.most > 1:
                self._most[node] = max(cap.done, self._most.get(node, 0))
        for side, (own, other) in enumerate([(old, new), (new, old)] if owes_limits else []):
            for turn, (node, cap) in enumerate(own):
                has_twin = turn < len(other) and other[turn][1].most == cap.most
                if cap.has_stopped or (0 < cap.most < NO_CAP and not has_twin):
                    key = side, node, cap.most
                    self._is_reached[key] = cap.has_stopped or self._is_reached.get(key, False)

    @property
    def shortfall(self) -> str:
        short = (node for (_, node, _), is_reached in self._is_reached.items() if not is_reached)
        reasons = [f"{node} never ran to its limit, which the other side lacks" for node in short]
        reasons += [f"{node} never took a second trip" for node, trips in self._most.items() if trips < 2]
        return next(iter(reasons), "")
