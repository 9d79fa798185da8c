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
from ...campaign.kernels.campaign import KernelCampaign
from ...campaign.kernels.plans import fuzz_kernels
from ...reports import progress
from ...reproducers.folders import check_out
from ..campaign_setup import finish, running, settings_from
from ..limits import STOP_SIGNALS, signals_interrupt


def run(options: Namespace) -> int:
    stop = threading.Event()

    def finish_early(*_: object) -> None:
        """The cases under way are still judged and reported. A second Ctrl-C does not wait for them."""
        stop.set()
        for number in STOP_SIGNALS:
            signal.signal(number, signal.default_int_handler)

    seed = secrets.randbits(31) if options.seed is None else options.seed
    check_out(options.out)
    settings = settings_from(options, [*PATTERNS, *FAMILIES], ())
    view = progress.status if options.kernels else progress.dashboard
    with running(options, settings, view) as campaign, signals_interrupt(finish_early):
        if isinstance(campaign, KernelCampaign):
            report = fuzz_kernels(campaign, options.time, seed, stop.is_set)
        else:
            database = DirectoryBasedExampleDatabase(Path(".hypothesis", "examples"))
            report = fuzz(campaign, options.time, seed, database, stop.is_set)
    return finish(options, report)
