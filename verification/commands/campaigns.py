"""What certify and fuzz share: their options, their crew, and their reports."""

import math
import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from rich.console import RenderableType
from rich.live import Live

from ..campaign.crew import Crew, LocalCrew
from ..campaign.run import Run, exit_status
from ..campaign.settings import Settings, anchored, named_patterns
from ..errors import BadInput
from ..files import check_writable, write, write_json
from ..reports import certificates, terminal
from ..runtimes.runtime import canonical
from ..subjects.subject import Limits

LOG_SECONDS = 10


def settings_from(options: Namespace) -> Settings:
    settings = Settings.of(anchored(options.subject), named_patterns(options.pattern), options.claim)
    for path in filter(None, (options.json, options.junit, options.html, options.markdown)):
        check_writable(path)
    if options.out.exists() and not (options.out.is_dir() and os.access(options.out, os.W_OK)):
        raise BadInput(f"cannot write to {options.out}: it is not a writable folder")
    runtimes = tuple(dict.fromkeys(map(canonical, options.runtime)))
    return replace(settings, runtimes=runtimes, limits=Limits(options.timeout, options.memory))


@contextmanager
def running(options: Namespace, settings: Settings, view: Callable[[Run], RenderableType]) -> Iterator[Run]:
    """Shows `view` live on a terminal, and a line now and then in a log."""
    crew: Crew
    if options.scheduler:
        from ..campaign.cluster import Cluster

        crew = Cluster(options.scheduler)
    else:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        crew = LocalCrew(options.workers or cores)
    console, logged = terminal.console(stderr=True), -math.inf
    live = Live("Starting the subject and the runtimes", console=console, transient=True, auto_refresh=False)

    def watch(run: Run) -> None:
        nonlocal logged
        if run.seconds > logged + (0.25 if console.is_terminal else LOG_SECONDS):
            logged = run.seconds
            if console.is_terminal:
                live.update(view(run), refresh=True)
            else:
                console.print(terminal.status(run))

    with closing(crew), live:
        yield Run(settings, crew, options.out, watch)


def finish(options: Namespace, report: dict[str, Any]) -> int:
    report["passed"] = exit_status(report) == 0
    if options.json:
        write_json(options.json, report)
    for path, render in (
        (options.junit, certificates.junit),
        (options.html, certificates.html),
        (options.markdown, certificates.markdown),
    ):
        if path:
            write(path, render(report))
    terminal.show(report)
    return exit_status(report)
