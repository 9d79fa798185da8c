"""Workers on other machines, through Dask. Its scheduler reruns the tasks of a worker that is lost."""

import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from ...base.errors import BadInput
from .worker_state import WorkerState

T = TypeVar("T")
CONNECT_SECONDS = 10


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise BadInput("--scheduler needs Dask; add it with: pip install 'dask[distributed]'") from error
        try:
            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise BadInput(f"cannot reach a Dask scheduler at {address}: {error}") from error
        self._key = f"fusecheck-{secrets.token_hex(8)}"
        try:
            self._client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError as error:
            self._client.close()
            raise BadInput(f"the Dask scheduler at {address} has no workers") from error

    def submit(self, among: Sequence[str], task: Callable[..., T], *arguments: Any) -> Future[T]:
        # Dask would look inside each argument for tasks and rebuild it, so they travel as one opaque call.
        call = _OpaqueCall(self._key, task, arguments)
        future: Future[T] = self._client.get_executor(workers=list(among), pure=False).submit(call)
        return future

    def on_each(self, task: Callable[..., T], *arguments: Any) -> dict[str, T]:
        futures = {worker: self.submit([worker], task, *arguments) for worker in self._client.nthreads()}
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

    def has_any(self, among: Sequence[str]) -> bool:
        try:
            return self._client.status == "running" and not self._client.nthreads().keys().isdisjoint(among)
        except OSError:
            return False

    def close(self) -> None:
        with suppress(OSError, RuntimeError):  # the scheduler may be gone
            self._client.run(_release, self._key, on_error="ignore")
        self._client.close()


class _OpaqueCall:
    """The Dask worker holds this run's workspace under `key`."""

    def __init__(self, key: str, task: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.key, self.task, self.arguments, self.__name__ = key, task, arguments, task.__name__

    def __call__(self) -> Any:
        from distributed import get_worker

        return vars(get_worker()).setdefault(self.key, WorkerState()).perform(self.task, *self.arguments)


def _release(key: str, dask_worker: object) -> None:
    if state := vars(dask_worker).pop(key, None):
        state.close()
