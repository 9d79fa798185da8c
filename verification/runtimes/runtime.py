"""What the judge needs of a runtime."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Protocol

from ..model.model import Feed, Model
from ..privacy.quotes import without_values
from .known_faults import KnownFault


class Optimizing(NamedTuple):
    """The session optimizes as an application's does, but for the `disabled` optimizers. It can save what it made."""

    disabled: tuple[str, ...] = ()
    saved: str = ""
    external: bool = False  # saving weights apart lifts the limit of 2 GB, but repeats the initializers of subgraphs
    basic: bool = False  # it stops at what a provider is handed, and so runs on the CPU
    entries: tuple[tuple[str, str], ...] = ()  # of the session's configuration


class Job(NamedTuple):
    model: Model
    feeds: list[Feed]
    mode: str = ""
    optimizing: Optimizing | None = None
    in_place: bool = False  # the runtime maps a derived model's weights from their files, and may refuse their paths


class Failure(StrEnum):
    NO_KERNEL = "has no kernel"
    NO_OPERATOR = "has an operator that the runtime does not know"
    LOAD = "does not load"
    RUN = "fails to run"
    CRASH = "brings down the runtime"


class Placement(NamedTuple):
    on_device: bool
    node: str
    operator: str


@dataclass
class Execution:
    """What came of a job: outputs for each feed, or a failure and the runtime's reason."""

    failure: Failure | None = None
    reason: str = ""
    outputs: list[Feed] = field(default_factory=list)
    placement: list[Placement] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.reason = without_values(self.reason)


class Runtime(Protocol):
    name: str
    device: str
    version: str
    modes: tuple[str, ...]  # the ways in which it can run a model; a result must be right in each
    uncompiled: Mapping[str, str]  # the session entries of the first mode, where the last has none
    shares_sessions: bool  # whether `run_together` is faster than `run`, and can let one job disturb another
    known_faults: tuple[KnownFault, ...]  # of this version

    @property
    def fallback_faults(self) -> tuple[KnownFault, ...]:
        """Those of the CPU provider that it leaves some nodes to."""

    @property
    def operators(self) -> frozenset[str]:
        """Those for which it has kernels. There are none if the provider does not tell."""

    @property
    def always_compiles(self) -> bool:
        """Whether it joins nodes into a program of its own in every mode. Such a session cannot be saved."""

    @property
    def passes(self) -> list[str]:
        """The optimizers that a session can leave out, the most particular first."""

    def run(self, jobs: Sequence[Job]) -> list[Execution]: ...

    def run_together(self, jobs: Sequence[Job]) -> list[Execution]:
        """For jobs of one mode."""

    def holding(self, jobs: Sequence[Job]) -> AbstractContextManager[Callable[[Feed], list[Execution]]]:
        """Keep a session for each job open. The function runs them in turn, up to the first that fails."""

    def sharing_caches(self) -> "Runtime":
        """This runtime, with each present that can share its past's buffer bound to it."""

    def isolated(self) -> "Runtime":
        """This runtime, with a new device for each session. A kept one may reuse an earlier session's shader."""

    def rejects(self, model: Model) -> str:
        """Why the model is not worth trying, if a failure is likely and costly."""

    def known_failure(self, model: Model) -> str:
        """The documented cause, other than a kernel, for which this valid model does not load."""

    def known_whim(self, job: Job) -> str:
        """The documented cause for which this job comes out differently from run to run, whatever its kernels."""

    def ignored_inputs(self, job: Job, execution: Execution) -> set[str]:
        """The inputs that the runtime is known to ignore at times, and did ignore in this execution."""

    def arbiter(self) -> "Runtime | None":
        """The runtime that says whether a model which fails here is valid. None if it is this one."""

    def close(self) -> None: ...
