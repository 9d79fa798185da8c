"""fusecheck fuzz"""

import secrets
import signal
import threading
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from hypothesis.database import DirectoryBasedExampleDatabase

from fusecheck.generators.families import FAMILIES
from fusecheck.generators.mutation.seeds import SEEDS
from fusecheck.generators.patterns import PATTERNS

from ...base.errors import BadInput
from ...campaign.fuzz import fuzz
from ...campaign.search.seeds import files_in
from ...model.model_files import files_of, load
from ...reports import progress
from ..campaign_setup import finish, running, settings_from
from ..limits import STOP_SIGNALS, signals_interrupt
from . import fuzz_kernels


def run(options: Namespace) -> int:
    stop = threading.Event()

    def finish_early(*_: object) -> None:
        """The cases under way are still judged and reported. A second Ctrl-C does not wait for them."""
        stop.set()
        for number in STOP_SIGNALS:
            signal.signal(number, signal.default_int_handler)

    seed = secrets.randbits(31) if options.seed is None else options.seed
    if options.kernels:
        with signals_interrupt(finish_early):
            return fuzz_kernels.run(options, seed, stop.is_set)
    database = DirectoryBasedExampleDatabase(Path(".hypothesis", "examples"))
    files, named = files_in(options.sources), [*options.pattern, SEEDS] if options.sources else options.pattern
    settings = settings_from(options, named or [*PATTERNS, *FAMILIES], _with_data_files(files.values()))
    with running(options, settings, progress.dashboard, [*files.values()]) as campaign, signals_interrupt(finish_early):
        report = fuzz(campaign, options.time, seed, database, stop.is_set, files)
    return finish(options, report)


def _with_data_files(models: Iterable[Path]) -> Iterator[Path]:
    for path in models:
        yield path
        with suppress(BadInput):  # the run says why it gives no seed
            yield from files_of(load(path, lean=True))
