"""fusecheck fuzz"""

import secrets
import signal
import threading
from argparse import Namespace
from pathlib import Path

from hypothesis.database import DirectoryBasedExampleDatabase

from fusecheck.generators.families import FAMILIES
from fusecheck.generators.patterns import PATTERNS

from ...campaign.fuzz import fuzz
from ...reports import progress
from ...reproducers.folders import check_out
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
    check_out(options.out)
    database = DirectoryBasedExampleDatabase(Path(".hypothesis", "examples"))
    settings = settings_from(options, [*PATTERNS, *FAMILIES], ())
    with running(options, settings, progress.dashboard) as campaign, signals_interrupt(finish_early):
        report = fuzz(campaign, options.time, seed, database, stop.is_set)
    return finish(options, report)
