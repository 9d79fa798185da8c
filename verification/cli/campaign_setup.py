"""What certify and fuzz share: their options, their workers, and their reports."""

import math
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from rich.console import RenderableType
from rich.live import Live

from fusecheck.generators.mutation.seeds import SEEDS

from ..base.cores import usable_cores
from ..base.errors import BadInput
from ..base.files import check_outputs, write, write_json
from ..campaign.campaign import Campaign
from ..campaign.kernels.campaign import KernelCampaign
from ..campaign.kernels.report import KernelReport
from ..campaign.report import Report
from ..campaign.settings import Settings, anchored, named_patterns
from ..campaign.workers.local import LocalProcesses, Workers
from ..model.model_files import files_of, load
from ..reports import campaign_files, campaign_terminal, kernels, progress
from ..reports.console import console
from ..runtimes.pool import backend_of, canonical
from ..subjects.loading import files_named_by
from ..subjects.subject import BUILTIN, Limits

LOG_SECONDS = 8


def settings_from(
    options: Namespace, defaults: Sequence[str], inputs: Iterable[Path], baseline: Path | None = None
) -> Settings:
    """The `defaults` run if no pattern is named. No output may be one of `inputs`, or the `baseline` to write."""
    reports = [baseline, options.json, options.junit, options.html, options.markdown]
    if options.kernels:
        foreign = {"--subject": options.subject != "builtin", "--from": options.sources, "--claim": options.claim}
        if given := [name for name, value in foreign.items() if value]:
            raise BadInput(f"{given[0]} is for testing an optimizer, and does not go with --kernels")
        check_outputs(reports, inputs)
        return Settings.of_kernels(options.pattern, options.runtime)
    if SEEDS in options.pattern:
        raise BadInput(f"{SEEDS} is no pattern; name your models with --from")
    runtimes = tuple(dict.fromkeys(map(canonical, options.runtime)))
    settings = Settings.of(
        _subject(options.subject, runtimes), named_patterns(options.pattern or defaults), options.claim or None
    )
    unnamed = not (options.pattern or options.claim)
    settings = replace(settings, default_patterns=unnamed).with_sources(options.sources)
    code = (file for name in (options.subject, *options.pattern) for file in files_named_by(name))
    models = _with_data_files(settings.sources.values())
    check_outputs(reports, chain(code, inputs, models))
    limits = Limits(options.timeout, options.memory)
    return replace(settings, runtimes=runtimes, limits=limits, strict=options.strict, samples_devices=not runtimes)


def _with_data_files(models: Iterable[Path]) -> Iterator[Path]:
    for path in models:
        yield path
        with suppress(BadInput):  # the run says why it gives no seed
            yield from files_of(load(path, lean=True))


def _subject(name: str, runtimes: Sequence[str]) -> str:
    """Our own fusions are made for the device that is named, if there is just one and it is a target."""
    devices = {f"{name}-{backend_of(runtime).name}" for runtime in runtimes} - {"builtin-cpu"}
    return devices.pop() if name == "builtin" and len(devices) == 1 and devices <= BUILTIN.keys() else anchored(name)


@contextmanager
def running(options: Namespace, settings: Settings, view: Callable[[Campaign], RenderableType]) -> Iterator[Campaign]:
    """Shows `view` live on a terminal, and a line now and then in a log."""
    workers: Workers
    if options.scheduler:
        from ..campaign.workers.dask_cluster import Cluster

        workers = Cluster(options.scheduler)
    else:
        workers = LocalProcesses(options.workers or usable_cores())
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
        yield (KernelCampaign if settings.tests_kernels else Campaign)(settings, workers, options.out, watch)


def finish(options: Namespace, report: Report) -> int:
    files: Any = kernels if isinstance(report, KernelReport) else campaign_files
    if options.json:
        write_json(options.json, files.document(report))
    if options.junit:
        write(options.junit, campaign_files.junit(report, options.strict))
    for path, render in (options.html, files.html), (options.markdown, files.markdown):
        if path:
            write(path, render(report))
    if isinstance(report, KernelReport):
        kernels.show(report)
    else:
        campaign_terminal.show(report)
    return report.verdict.exit_status(options.strict)
