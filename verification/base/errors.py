"""Failures that are the user's to fix. The command line prints them as one message, without a traceback."""


class BadInput(Exception):
    """A file or an argument cannot be used."""

    exit_status = 2


class Unavailable(BadInput):
    """A requested runtime cannot run here."""

    exit_status = 3


class NoDevice(Unavailable):
    """It could, with a device that `fusecheck setup` may provide."""


class BeyondLimit(BadInput):
    """The work needs more time or memory than it is allowed."""


class Crashed(BadInput):
    """The process that did the work died, in native code or by the system's hand."""
