"""What certify and fuzz share: their options, their workers, and their reports."""

import math
import os
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from rich.console import RenderableType
from rich.live import Live

from fusecheck.generators.mutating.seeds import SEEDS

from ..campaign.campaign import Campaign
from ..campaign.report import Report
from ..campaign.settings import Settings, anchored, named_patterns
from ..campaign.workers import LocalProcesses, Workers
from ..model.errors import BadInput
from ..model.files import check_writable, write, write_json
from ..reports import certificates, progress, terminal
from ..reports.console import console
from ..runtimes.pool import canonical
from ..subjects.subject import Limits

LOG_SECONDS = 10


def settings_from(options: Namespace, patterns: Sequence[str]) -> Settings:
    if SEEDS in options.pattern:
        raise BadInput(f"{SEEDS} is no pattern; name your models with fuzz --from")
    settings = Settings.of(anchored(options.subject), named_patterns(patterns), options.claim)
    for path in filter(None, (options.json, options.junit, options.html, options.markdown)):
        check_writable(path)
    if options.out.exists() and not (options.out.is_dir() and os.access(options.out, os.W_OK)):
        raise BadInput(f"cannot write to {options.out}: it is not a writable folder")
    runtimes = tuple(dict.fromkeys(map(canonical, options.runtime)))
    return replace(settings, runtimes=runtimes, limits=Limits(options.timeout, options.memory))


@contextmanager
def running(options: Namespace, settings: Settings, view: Callable[[Campaign], RenderableType]) -> Iterator[Campaign]:
    """Shows `view` live on a terminal, and a line now and then in a log."""
    workers: Workers
    if options.scheduler:
        from ..campaign.cluster import Cluster

        workers = Cluster(options.scheduler)
    else:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        workers = LocalProcesses(options.workers or cores)
    log, logged = console(stderr=True), -math.inf
    live = Live("Starting the subject and the runtimes", console=log, transient=True, auto_refresh=False)

    def watch(campaign: Campaign) -> None:
        nonlocal logged
        if campaign.seconds > logged + (0.25 if log.is_terminal else LOG_SECONDS):
            logged = campaign.seconds
            if log.is_terminal:
                live.update(view(campaign), refresh=True)
            else:
                log.print(progress.status(campaign))

    with closing(workers), live:
        yield Campaign(settings, workers, options.out, watch)


def finish(options: Namespace, report: Report) -> int:
    if options.json:
        write_json(options.json, certificates.document(report))
    if options.junit:
        write(options.junit, certificates.junit(report, options.strict))
    for path, render in (options.html, certificates.html), (options.markdown, certificates.markdown):
        if path:
            write(path, render(report))
    terminal.show(report)
    return report.verdict.exit_status(options.strict)
