"""fusecheck setup"""

from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial

from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from ...base.errors import BadInput, NoDevice
from ...reports.console import console, say
from ...runtimes.ort.backend import SetUp
from ...runtimes.pool import BACKENDS, Runtimes
from ...runtimes.runtime import Runtime


def run(options: Namespace) -> int:
    if not (backend := BACKENDS.get(options.runtime)):
        raise BadInput(f"unknown runtime {options.runtime!r}; use {', '.join(BACKENDS)}")
    with closing(Runtimes()) as pool:
        try:
            runtime = pool.get(backend.name)
        except NoDevice:
            if not backend.set_up:
                raise
            backend.set_up.require_system(options.system_packages)
            runtime = _installed(backend.set_up, partial(pool.get, backend.name))
    say(f"{backend.title} is ready: ONNX Runtime {runtime.version} on {runtime.device}.")
    return 0


def _installed(set_up: SetUp, start: Callable[[], Runtime]) -> Runtime:
    log = console(stderr=True)
    with Progress(
        *Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn(), console=log
    ) as progress:

        def track(steps: Iterable[object], description: str, total: int) -> Iterable[object]:
            if not log.is_terminal:
                log.print(description)
            return progress.track(steps, total, description=description)

        return set_up.install(track, start)
