"""What can be wrong with a rewrite."""

import re
from dataclasses import dataclass
from enum import StrEnum

SYMPTOM_WORDS = 10
PARTICULARS = (
    r"Node \(.*Graph attribute inferencing failed:",
    r"Inference error\(s\):",
    r"==> Context:.*",
    r"\w+ (?=has inconsistent type)",
    r"(?<=recursion depth exceeded).*",
)


class Kind(StrEnum):
    WRONG = "wrong"
    INVALID = "invalid"
    INTERFACE = "interface"
    CRASH = "crash"
    TIMEOUT = "timeout"
    KERNEL = "kernel"
    MISSED = "missed"


@dataclass(frozen=True)
class Finding:
    """`symptom` is the message without its particulars."""

    kind: Kind
    message: str
    symptom: str = ""
    runtime: str = ""
    known_in: str = ""  # the operator, if this is a documented fault of the runtime's kernel for it
    origin: str = ""  # the statement at which the subject raised
    fatal: bool = False  # it costs the subject its process every time
    assumed: bool = False  # the case was not tried, as it has the traits of a fatal one

    @property
    def known(self) -> bool:
        return bool(self.known_in)


def symptom(message: str) -> str:
    """The first words of a message, without its names and numbers, or the subgraphs that it passed through."""
    message = re.sub("|".join(PARTICULARS), "", message)
    words = re.sub(r"""'.*'|".*"|\(.*?\)|\[.*?\]""", "", message).split()
    return " ".join([word for word in words if re.fullmatch(r"[A-Za-z-]+[.,:]?", word)][:SYMPTOM_WORDS])
