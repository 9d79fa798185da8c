"""fusecheck fuzz"""

import secrets
import signal
import threading
from argparse import Namespace
from pathlib import Path

from hypothesis.database import DirectoryBasedExampleDatabase

from ..campaign.fuzz import fuzz
from ..reports import terminal
from .campaigns import finish, running, settings_from


def run(options: Namespace) -> int:
    stop = threading.Event()

    def finish_early(*_: object) -> None:
        """The cases under way are still judged and reported. A second Ctrl-C does not wait for them."""
        stop.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    seed = secrets.randbits(31) if options.seed is None else options.seed
    database = DirectoryBasedExampleDatabase(Path(".hypothesis", "examples"))
    with running(options, settings_from(options), terminal.dashboard) as started:
        previous = {number: signal.signal(number, finish_early) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            report = fuzz(started, options.time, seed, database, stop.is_set)
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
    return finish(options, report)
