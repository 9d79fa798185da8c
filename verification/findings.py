"""What can be wrong with a rewrite."""

from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    WRONG = "wrong"
    INVALID = "invalid"
    INTERFACE = "interface"
    CRASH = "crash"
    TIMEOUT = "timeout"
    KERNEL = "kernel"
    MISSED = "missed"


@dataclass(frozen=True)
class Fault:
    """`symptom` is the message without its particulars. `known` marks a documented fault of a runtime,
    and `fatal` one that costs the subject its process every time.
    """

    kind: Kind
    message: str
    symptom: str = ""
    runtime: str = ""
    known: bool = False
    fatal: bool = False
