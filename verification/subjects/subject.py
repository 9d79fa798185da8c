"""The optimizer under test."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any

from onnx import ModelProto

from fusecheck.fusions import fuse
from fusecheck.fusions.ir.inlined_size import beyond_limits
from fusecheck.fusions.targets import KERNELS
from fusecheck.generators.mutation.seeds import Seed

from ..base.errors import BadInput, BeyondLimit
from ..base.scratch import require_room, scratch_folder
from ..judge.finding import Finding, Kind, gist
from ..model.model import Model
from ..privacy.quotes import words_only
from ..runtimes.ort.provider import CPU
from ..runtimes.pool import BACKENDS, Runtimes
from ..runtimes.process import START_SECONDS, Died, Process, Raised, TimedOut
from ..runtimes.runtime import Job
from ..runtimes.session_graph import optimized
from .branches import Arc, Listing, Trace
from .crashes import described
from .optimizers import OPTIMIZERS

BUILTIN = {
    "builtin": ("directml", False),
    "builtin-channels-last": ("directml", True),
    "builtin-cpu": ("cpu", False),
    "builtin-webgpu": ("webgpu", False),
    "builtin-onnx": ("onnx", False),
}
SESSIONS = {f"ort-{name}": name for name in BACKENDS if name != CPU.name}  # a default session of that runtime


@dataclass(frozen=True)
class Limits:
    """What a subject may spend on one model."""

    seconds: float = 10.0
    gigabytes: float = 2.0


@dataclass
class Inspector:
    """What the process that a subject runs in can tell of it. `rules` has each one's name by that of its pattern."""

    ask: Callable[..., Any] = lambda *_: []
    rules: dict[str, str] = field(default_factory=dict)
    trace: Trace = field(default_factory=Trace)  # of the last call
    _rivals: dict[str, list[str]] = field(default_factory=dict)

    def examples(self, pattern: str) -> list[Seed]:
        return list(self.ask("examples", pattern))

    def rivals(self, pattern: str) -> list[str]:
        """The rules that a pattern's cases are run without."""
        if pattern in self.rules and len(self.rules) > 1 and pattern not in self._rivals:
            self._rivals[pattern] = self.ask("rivals", pattern)
        return self._rivals.get(pattern, [])

    def listings(self, pattern: str, arcs: set[Arc]) -> list[Listing]:
        return list(self.ask("reached", pattern, arcs))


@dataclass(frozen=True)
class Subject:
    """`claims` are the patterns whose valid variants it must fuse."""

    name: str
    function: Callable[..., ModelProto | Finding]
    version: str = ""
    target: str = ""
    claims: frozenset[str] = frozenset()
    close: Callable[[], None] = lambda: None
    passes: tuple[str, ...] = ()  # that `function` can leave out, if they are given as a second argument
    lossy: bool = False  # it may lose any amount that its formats explain
    inspector: Inspector = field(default_factory=Inspector)

    def rewrite(self, model: ModelProto, without: Sequence[str] = (), private: bool = True) -> ModelProto | Finding:
        """Its result, or how it failed. An error may quote a `private` model, so only its words are kept."""
        result = self._repeated(model, without)
        if private and isinstance(result, Finding) and result.kind == Kind.CRASH:
            statement = words_only(result.statement)
            cause = " ".join(word for word in result.cause.split() if word in statement)
            return replace(result, cause=cause, statement=statement)
        return result

    def _repeated(self, model: ModelProto, without: Sequence[str]) -> ModelProto | Finding:
        """A busy machine can stall one try, so only what repeats is fatal."""
        result = self._try(model, without)
        if isinstance(result, Finding):
            require_room(result.statement)
        if isinstance(result, Finding) and result.fatal and (again := self._try(model, without)) != result:
            result = again if result.kind == Kind.TIMEOUT else result
            return replace(result, fatal=False) if isinstance(result, Finding) else result
        return result

    def _try(self, model: ModelProto, without: Sequence[str]) -> ModelProto | Finding:
        try:
            result = self.function(model, without) if without else self.function(model)
        except BeyondLimit:
            raise
        except TimedOut as error:
            return Finding(Kind.TIMEOUT, "", f"The subject gave {error}.", fatal=True)
        except Died as error:
            return Finding(Kind.CRASH, str(error).partition(":")[0], f"The subject failed: {error}", fatal=True)
        except Exception as error:
            return _crash(*described(error))
        if isinstance(result, ModelProto) and (excess := beyond_limits(result)):  # the checker would never return
            return Finding(Kind.INVALID, gist(excess), f"The result {excess}.")
        return result


def _crash(reason: str, origin: str) -> Finding:
    return Finding(Kind.CRASH, gist(reason), f"The subject failed: {reason}", origin=origin)


def _session(name: str, runtimes: Runtimes) -> Subject:
    """It runs in the runtime's own worker, which may be another Python."""
    runtime = runtimes.get(SESSIONS[name])

    def rewrite(proto: ModelProto) -> ModelProto | Finding:
        if runtime.rejects(model := Model(proto)):
            return proto
        with scratch_folder() as folder:
            if isinstance(result := optimized(runtime, model, folder), Model):
                return result.with_weights()
        # What it cannot load at all is beyond its optimizer.
        return proto if runtime.run([Job(model, [], runtime.modes[0])])[0].failure else _crash(result.reason, "")

    return Subject(name, rewrite, f"ONNX Runtime {runtime.version}", runtime.name, close=runtimes.close)


def is_ours(name: str) -> bool:
    """Whether this names a subject that comes with fusecheck, and not code to run."""
    return name in BUILTIN or name in SESSIONS or name in OPTIMIZERS


def start(name: str, limits: Limits) -> Subject:
    """The subject of this name. Anyone's code but our own runs in a worker, until the subject is closed."""
    if name in BUILTIN:
        target, channels_last = BUILTIN[name]
        # What the onnx target can fuse depends on each model's opset.
        claims = frozenset(["cleanup", "packed-qkv", *(KERNELS[target] if target != "onnx" else ())])

        def builtin(model: ModelProto) -> ModelProto:
            return fuse(model, target, allow_inexact=True, channels_last=channels_last).model

        return Subject(name, builtin, f"fusecheck {version('fusecheck')}", target, claims)
    if name in SESSIONS:
        return _session(name, Runtimes())
    if name not in OPTIMIZERS and ":" not in name and "{" not in name:
        forms = "module:function, file.py:function, file.py:RULES or a command with {input} and {output}"
        raise BadInput(f"unknown subject {name!r}; use {', '.join([*BUILTIN, *SESSIONS, *OPTIMIZERS])}, {forms}")
    # Without -P, a module in the working folder could stand in for an optimizer that is named.
    command, resources = [sys.executable, "-P", "-m", f"{__package__}.keeper"], ExitStack()
    environment = {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(resources.enter_context(scratch_folder()))}
    process = Process(command, environment.copy, limits.gigabytes * 2**30)
    resources.callback(process.close)

    def hosted(model: ModelProto, without: Sequence[str] = ()) -> ModelProto | Finding:
        if not process.is_running:  # importing is not held against the time for one model
            process.call("version", name, seconds=START_SECONDS)
        inspector.trace, arguments = Trace(), (name, model.SerializeToString(), list(without))
        result, inspector.trace = process.call("rewrite", *arguments, seconds=limits.seconds)
        return ModelProto.FromString(result) if isinstance(result, bytes) else _crash(*result)

    try:
        found, passes, rules = process.call("version", name, seconds=START_SECONDS)
    except (Died, Raised) as error:
        resources.close()
        raise BadInput(f"cannot use subject {name}: {' '.join(str(error).split())}") from error
    inspector = Inspector(lambda question, *more: process.call(question, name, *more, seconds=START_SECONDS), rules)
    subject = Subject(name, hosted, found, close=resources.close, passes=passes, inspector=inspector)
    return replace(subject, target=known.target, lossy=known.lossy) if (known := OPTIMIZERS.get(name)) else subject
