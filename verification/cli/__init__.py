"""The command line. A command's module is imported only when it runs, which keeps --help quick."""

import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress

from ..base.errors import BadInput
from .options import parser

INTERRUPTED, CLOSED_PIPE = 130, 141  # as a shell reports those signals
RESET_LINE = "\r\x1b[K\x1b[?25h"  # erases a line of progress, and shows the cursor again
NO_MEMORY = "out of memory; use smaller sizes or fewer --workers, or free some memory"


def main(argv: Sequence[str] | None = None) -> int:
    """Run this process's command line, within its limits. Given `argv`, run that in this process, without limits."""
    options = (arguments := parser()).parse_args(argv)
    if options.version:
        from importlib.metadata import version

        print("fusecheck", version("fusecheck"))
        return 0
    if not options.command:
        arguments.error("choose a command; --help lists them")
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # a redirected stream on Windows cannot encode every tensor name
            stream.reconfigure(errors="backslashreplace")
    try:
        status = _run(options, supervised=argv is None)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        message, status = "", CLOSED_PIPE
    except (BadInput, OSError) as error:
        message, status = str(error), getattr(error, "exit_status", BadInput.exit_status)
    except MemoryError:
        message, status = NO_MEMORY, BadInput.exit_status
    except KeyboardInterrupt:
        message, status = "interrupted", INTERRUPTED
    except Exception as error:  # Python would exit with 1, which means findings
        message, status = _own_failure(error), BadInput.exit_status
    _last_words(message)
    return status


def _run(options: Namespace, supervised: bool) -> int:
    from importlib import import_module

    from .limits import allowance, signals_interrupt, start_working_process, supervise
    from .so_far import name_the_file, unpublish

    with signals_interrupt():
        _clear_up(options)
        if supervised and (allowed := allowance(options)):
            name_the_file()
            if working := start_working_process():
                try:
                    return supervise(working, allowed)
                except BaseException:
                    _clear_up(options, has_run=True)
                    if sys.stderr.isatty():
                        print(RESET_LINE, end="", file=sys.stderr)
                    raise
                finally:
                    unpublish()
        return int(import_module(f"{__package__}.commands.{options.command}").run(options))


def _clear_up(options: Namespace, has_run: bool = False) -> None:
    """Deal with what an earlier or a killed run has left."""
    import tempfile
    from pathlib import Path

    from ..base.scratch import clear_leftovers
    from .earlier_reports import withdraw
    from .so_far import published

    withdraw(options, published() if has_run else None)
    with suppress(FileNotFoundError):  # no temporary folder is usable, and not every command needs one
        clear_leftovers(Path(tempfile.gettempdir()))


def _own_failure(error: Exception) -> str:
    from ..privacy.quotes import words_only
    from ..runtimes.process import Raised
    from ..runtimes.worker import where_raised

    where = error.where if isinstance(error, Raised) else where_raised(error)
    what = f"{type(error).__name__}: {words_only(str(error))}"
    return f"internal error, which says nothing about your model; please report it. {what} ({where})"


def _last_words(message: str) -> None:
    """A stream that cannot be written is given up, or Python would fail on it again as it exits."""
    from ..base.text import printable

    for stream, text in (sys.stdout, ""), (sys.stderr, message and f"fusecheck: {printable(message)}\n"):
        try:
            print(text, end="", file=stream, flush=True)
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
