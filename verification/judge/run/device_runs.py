"""Collects pairs for the runtimes, so that many share a session, and runs them while the next are judged in float64."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from ...runtimes.runtime import Runtime
from ..pair import Pair
from .compare import device
from .compare.device import Measurement
from .compare.equivalence import Equivalence

FEWEST_AT_ONCE = 12  # fewer would not share enough sessions
MOST_ELEMENTS = 1 << 20  # that wait in memory
Recorder = Callable[[str, Measurement], None]  # it gets a pair's measurement on each runtime, in the caller's thread


class DeviceQueue:
    def __init__(self, runtimes: Sequence[Runtime]) -> None:
        self.runtimes = runtimes
        self._waiting: list[tuple[Pair, Equivalence, Recorder]] = []
        self._running: list[tuple[list[Recorder], Future[list[list[Measurement]]]]] = []
        self._elements, self._thread = 0, ThreadPoolExecutor(1)

    def add(self, pair: Pair, truth: Equivalence, record: Recorder) -> None:
        self._waiting.append((pair, truth, record))
        self._elements += sum(array.size for feed in pair.feeds for array in feed.values())
        self._elements += sum(tensor.value.size for outputs, _ in truth.truths for tensor in outputs.values())
        if self._elements > MOST_ELEMENTS:
            self.finish()

    def keep_busy(self) -> None:
        """Hand the runtimes what is waiting, if they are idle and it is enough."""
        if len(self._waiting) >= FEWEST_AT_ONCE and all(future.done() for _, future in self._running[-1:]):
            recorders, judged = self._take()
            self._running.append((recorders, self._thread.submit(self._measure, judged)))

    def finish(self) -> None:
        """Run all that is waiting, and record everything. The last runs are in this thread, which Ctrl-C reaches."""
        done = [(recorders, future.result()) for recorders, future in self._running]
        recorders, judged = self._take()
        self._running, self._elements = [], 0
        for batch, measured in *done, (recorders, self._measure(judged)):
            for runtime, measurements in zip(self.runtimes, measured, strict=True):
                for record, measurement in zip(batch, measurements, strict=True):
                    record(runtime.name, measurement)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _take(self) -> tuple[list[Recorder], list[tuple[Pair, Equivalence]]]:
        waiting, self._waiting = self._waiting, []
        return [record for *_, record in waiting], [(pair, truth) for pair, truth, _ in waiting]

    def _measure(self, judged: list[tuple[Pair, Equivalence]]) -> list[list[Measurement]]:
        """The originals have most of the nodes, and are run only for suspects."""
        return [device.measure(runtime, judged, lazy_original=True) if judged else [] for runtime in self.runtimes]
