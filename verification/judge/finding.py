"""A fault, as every command reports it. Logic reads its fields; `message` is rendered from them, for people alone."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from ..model.model import Feed, Model
from ..runtimes.runtime import Failure

GIST_WORDS = 10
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


class Stage(StrEnum):
    """The part of a default session that `audit` blames, or the model that it was given."""

    MODEL = "model"
    REWRITE = "rewrite"
    KERNEL = "kernel"
    COMPILED = "compiled"


class Measure(StrEnum):
    """What `Difference.error` measures."""

    ELEMENT = "element"
    LOSS = "loss"
    SHIFT = "shift"
    GAIN = "gain"
    NOISE = "noise"
    SHAPE = "shape"
    TEXT = "text"


@dataclass(frozen=True)
class Difference:
    """How a tensor is off: by `error`, where `bound` is allowed. `found` and `expected` are elements, or shapes."""

    tensor: str
    measure: Measure
    error: float = math.inf
    bound: float = 0.0
    index: tuple[int, ...] = ()
    found: float | tuple[int, ...] = 0.0
    expected: float | tuple[int, ...] = 0.0
    in_own_types: bool = False  # it comes from the result's own rounding, and would not show in float64
    is_output: bool = True  # of the model, and not only of a region

    @property
    def how(self) -> str:
        if self.measure == Measure.TEXT:
            return "holds other values"
        if isinstance(self.found, tuple) and isinstance(self.expected, tuple):
            return f"has shape {list(self.found)}, not {list(self.expected)}"
        if self.measure == Measure.LOSS:
            limit = f"beyond the limit of {self.bound * 100:g}%; set another with --max-loss or max_loss="
            part = f" in the channels {list(self.index)}" if self.index else ""
            return (
                f"loses {self.error:.1%} of its size{part}, {limit}"
                if math.isfinite(self.error)
                else "overflows its type"
            )
        if self.measure == Measure.SHIFT:
            return f"is shifted by {self.error:.3g} at {list(self.index)}, which no quantization explains"
        if self.measure == Measure.NOISE:
            return f"is off by {self.error:.0%} in channel {self.index[0]}; its quantization explains {self.bound:.0%}"
        if self.measure == Measure.GAIN:
            return f"is scaled by {self.error:.3g} in channel {self.index[0]}, which no quantization explains"
        place = f"at {list(self.index)}{' in its own types' if self.in_own_types else ''}"
        if not math.isfinite(self.error):
            return f"is {_named(self.found)} {place}, not {_named(self.expected)}"
        return f"differs by {self.error:.3g} {place}; rounding allows {self.bound:.2g}"

    def __str__(self) -> str:
        return f"{'Output' if self.is_output else 'The tensor'} {self.tensor!r} {self.how}."


@dataclass(frozen=True)
class Counterexample:
    """A small model, and `feeds` on which it shows a fault. `after` is its rewrite, if the fault needs one.

    Where it is a part of a larger model, `witness` is an input of that model which leads here.
    """

    before: Model
    after: Model | None
    feeds: Sequence[Feed]
    witness: Feed | None = None
    optimized: bool = False  # the fault needs the session's optimizer


@dataclass(frozen=True)
class Diagnosis:
    """What is wrong in one `node`, in `words`. Undoing it removed the difference. The same fault has the same `key`."""

    words: str
    node: str
    key: tuple[str, str]


@dataclass(frozen=True)
class Finding:
    """`cause` is short, and the same for every occurrence of one fault. The keys in baselines are made from it.

    `statement` says what happened, where a `difference` does not. It may quote a checker, a runtime or a subject.
    """

    kind: Kind
    cause: str = ""
    statement: str = ""
    difference: Difference | None = None
    effect: Mapping[str, float] = field(default_factory=dict)  # how far it moves each output of the whole model
    counterexample: Counterexample | None = field(default=None, compare=False)

    diagnosis: Diagnosis | None = None

    # Where it is.
    also_at: tuple[str, ...] = ()  # the further tensors at which the same fault shows
    operators: Sequence[str] = ()
    nodes: Sequence[str] = ()
    replacement: Sequence[str] = ()  # what the rewrite made of the nodes
    change: str = ""  # how the two differ, in words

    # What a runtime saw.
    runtime: str = ""
    session_mode: str = ""  # the only one in which it shows
    failure: Failure | None = None
    known_in: str = ""  # the operator, if `cause` is a documented fault of the runtime
    stage: Stage | None = None
    ratio: float | None = None  # of the error to its bound
    remedy: str = ""
    sites: tuple[frozenset[str], ...] = ()  # wherever it is, the tensors that the model's own guilty nodes compute

    # What a subject did.
    origin: str = ""  # the statement at which it raised
    fatal: bool = False  # it costs the subject its process every time
    assumed: bool = False  # the case was not tried, as it has the traits of a fatal one
    repeats: bool = True
    blamed_pass: str = ""  # without which it is gone
    rivals: Sequence[int] = ()  # the places of the rules that were left out, as they take the blamed one's sites

    @property
    def known(self) -> bool:
        return bool(self.known_in)

    @property
    def message(self) -> str:
        sentences = [self.statement, str(self.difference or "")]
        if self.known:
            sentences.append(f"It is a known fault on {self.runtime}: {self.cause}.")
        if self.difference and not (self.difference.is_output or self.stage):
            sentences += [_moved(name, gap) for name, gap in self.effect.items()][:1]
        if self.session_mode:
            sentences.append(f"Only with {self.session_mode}.")
        if not self.repeats:
            sentences.append("It did not happen on a second try.")
        return " ".join(filter(None, sentences))


def _named(element: float | tuple[int, ...]) -> str:
    """A finite element may be a user's weight or input, which no report gives."""
    return "a finite number" if isinstance(element, tuple) or math.isfinite(element) else f"{element:g}"


def _moved(output: str, gap: float) -> str:
    how = f"differs by {gap:.3g}" if math.isfinite(gap) else "has another shape, or is no number where it was one"
    return f"The output {output!r} then {how}."


def gist(complaint: str) -> str:
    """The first words of another tool's error, without its names and numbers, as the cause of a finding."""
    complaint = re.sub("|".join(PARTICULARS), "", complaint)
    words = re.sub(r"""'.*'|".*"|\(.*?\)|\[.*?\]""", "", complaint).split()
    return " ".join([word for word in words if re.fullmatch(r"[A-Za-z-]+[.,:]?", word)][:GIST_WORDS])


def rejected_operators(complaint: str) -> list[str]:
    """The operator that an error of ONNX's checker names last, which is the innermost, if it names any."""
    return re.findall(r"op_type:(\w+)", complaint)[-1:]


def differing(difference: Difference, kind: Kind = Kind.WRONG, runtime: str = "") -> Finding:
    return Finding(kind, "shape" if difference.measure == Measure.SHAPE else "numbers", "", difference, runtime=runtime)
