"""fusecheck setup"""

import sys
from argparse import Namespace
from collections.abc import Iterable

from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from ..reports import terminal
from ..runtimes.install import install
from ..runtimes.runtime import runtime


def run(_: Namespace) -> int:
    if sys.platform == "win32":  # there it is a dependency
        device = runtime("directml")
    else:
        console = terminal.console(stderr=True)
        with Progress(
            *Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn(), console=console
        ) as progress:

            def track(steps: Iterable[object], description: str, total: int) -> Iterable[object]:
                if not console.is_terminal:
                    console.print(description)
                return progress.track(steps, total, description=description)

            device = install(track)
    terminal.console().print(f"DirectML is ready: onnxruntime-directml {device.version} on {device.device}.")
    return 0
