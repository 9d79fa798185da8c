"""fusecheck setup"""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial

from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from ...reports.console import console, say
from ...runtimes.directml.install import install, install_system_packages
from ...runtimes.pool import Runtimes
from ...runtimes.runtime import Runtime


def run(options: Namespace) -> int:
    with closing(Runtimes()) as pool:
        start = partial(pool.get, "directml")
        # On Windows it comes with the package.
        device = start() if sys.platform == "win32" else _build(start, options.system_packages)
    say(f"DirectML is ready: onnxruntime-directml {device.version} on {device.device}.")
    return 0


def _build(start: Callable[[], Runtime], system_packages: bool) -> Runtime:
    if system_packages:
        install_system_packages()
    log = console(stderr=True)
    with Progress(
        *Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn(), console=log
    ) as progress:

        def track(steps: Iterable[object], description: str, total: int) -> Iterable[object]:
            if not log.is_terminal:
                log.print(description)
            return progress.track(steps, total, description=description)

        return install(track, start)
