"""Workers on other machines, through Dask. Its scheduler reruns the tasks of a worker that is lost."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from ..errors import BadInput
from .crew import Crew, Survey, perform, survey
from .settings import Settings

T = TypeVar("T")
CONNECT_SECONDS = 10


class Cluster(Crew):
    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise BadInput("--scheduler needs Dask; add it with: pip install 'dask[distributed]'") from error
        try:
            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise BadInput(f"cannot reach a Dask scheduler at {address}: {error}") from error
        try:
            self._client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError as error:
            self._client.close()
            raise BadInput(f"the Dask scheduler at {address} has no workers") from error

    def submit(self, workers: Sequence[str], function: Callable[..., T], *arguments: Any) -> Future[T]:
        # Dask would look inside each argument for tasks and rebuild it, so they travel as one opaque call.
        task = _Task(function, arguments)
        future: Future[T] = self._client.get_executor(workers=list(workers), pure=False).submit(task)
        return future

    def surveys(self, settings: Settings) -> dict[str, Survey]:
        futures = {worker: self.submit([worker], survey, settings) for worker in self._client.nthreads()}
        found = {}
        for worker, future in futures.items():
            while worker not in found and self.has_any([worker]):
                try:
                    found[worker] = future.result(1)
                except TimeoutError:
                    continue
                except Exception as error:
                    raise BadInput(f"the Dask worker {worker} cannot run this version of fusecheck: {error}") from error
        if not found:
            raise BadInput("every Dask worker was lost before the run began")
        return found

    def has_any(self, workers: Sequence[str]) -> bool:
        try:
            return self._client.status == "running" and not self._client.nthreads().keys().isdisjoint(workers)
        except OSError:
            return False

    def close(self) -> None:
        self._client.close()


class _Task:
    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments, self.__name__ = function, arguments, function.__name__

    def __call__(self) -> Any:
        return perform(self.function, *self.arguments)
