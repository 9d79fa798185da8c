"""The command line. A command's module is imported only when it runs, which keeps --help quick."""

import io
import sys
from collections.abc import Sequence

from ..model.errors import BadInput
from .options import parser

INTERRUPTED = 130
NO_MEMORY = "out of memory; use smaller inputs or fewer --workers, or free some memory"


def main(argv: Sequence[str] | None = None) -> int:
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
    from importlib import import_module

    from ..model.text import printable
    from .limits import signals_interrupt

    try:
        with signals_interrupt():
            status: int = import_module(f"{__package__}.{options.command}").run(options)
        return status
    except BadInput as error:
        message, status = str(error), error.exit_status
    except MemoryError:
        message, status = NO_MEMORY, BadInput.exit_status
    except KeyboardInterrupt:
        message, status = "interrupted", INTERRUPTED
    print(f"fusecheck: {printable(message)}", file=sys.stderr)
    return status
