"""The worker process in which a subject runs."""

import gc
import logging
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache, partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnx
from onnx import ModelProto

from ..runtimes.worker import serve
from .branches import Arc, Listing, Meter, Trace, files_around, files_of, listings
from .crashes import described
from .loading import load_attribute
from .optimizers import OPTIMIZERS

YOUNG_OBJECTS = 20_000  # between collections, each of which may pass over every module


def words(command: str) -> list[str]:
    """Backslashes are part of a path on Windows, not escapes."""
    return shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)


def _run_command(command: list[str], model: ModelProto) -> ModelProto:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        source, result = Path(folder, "input.onnx"), Path(folder, "output.onnx")
        onnx.save(model, source)
        filled = [word.replace("{input}", str(source)).replace("{output}", str(result)) for word in command]
        out, errors = Path(folder, "stdout"), Path(folder, "stderr")
        # Pipes would stay open for as long as any server that the command starts.
        with out.open("wb") as stdout, errors.open("wb") as stderr:
            done = subprocess.run(filled, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, check=False)
        if done.returncode or not result.exists():
            last = _last_line(errors) or _last_line(out)
            ending = f"exited with status {done.returncode}" if done.returncode else "wrote no output"
            raise ChildProcessError(f"the command {ending}: {last}")
        return onnx.load(result)


def _last_line(log: Path) -> str:
    return "".join(log.read_text(errors="replace").strip().splitlines()[-1:])


@cache
def _resolved(name: str) -> Callable[..., object]:
    if name in OPTIMIZERS:
        if not find_spec(OPTIMIZERS[name].needs):
            raise ModuleNotFoundError(f"it is not installed; add it with: pip install {OPTIMIZERS[name].needs}")
        return OPTIMIZERS[name].rewrite
    if "{input}" in name or "{output}" in name:
        if "{input}" not in name or "{output}" not in name:
            raise ValueError("a command needs both {input} and {output}")
        program, *arguments = words(name)
        if not (found := shutil.which(program)):
            raise FileNotFoundError(f"there is no program {program!r}")
        return partial(_run_command, [found, *arguments])
    subject = load_attribute(name)
    if isinstance(subject, type) and hasattr(subject, "rule"):
        raise TypeError(f"it is a rule's class; name a variable that holds {subject.__name__}.rule()")
    if callable(subject):
        return subject  # type: ignore[no-any-return]
    from .rules import Rules, rules_in  # a function's process starts sooner without the generators

    if not (rules := rules_in(subject)):
        kind = f"a {type(subject).__name__}"
        raise TypeError(f"it is {kind}, and neither a function nor an onnxscript rule, a set or a list of rules")
    return Rules(rules)


def _rules(name: str) -> Any:
    """None unless the subject is made of rules."""
    return subject if type(subject := _resolved(name)).__module__ == f"{__package__}.rules" else None


@cache
def _meter(name: str) -> Meter:
    """Only a user's own Python code is measured."""
    if rules := _rules(name):
        return Meter(files_of(rules.functions))
    return Meter([] if name in OPTIMIZERS else files_around(_resolved(name)))


def version(name: str) -> tuple[str, tuple[str, ...], dict[str, str]]:
    """With the passes that can be switched off, and the name of each rule by that of its pattern."""
    if rules := _rules(name):
        names = {pattern: rule.name for pattern, rule in rules.by_name.items()}
        return f"onnxscript {metadata.version('onnxscript')}", tuple(names), names
    if name not in OPTIMIZERS:
        return "", (), {}
    package = __import__(OPTIMIZERS[name].module)  # imports the whole path, and returns its first part
    return f"{package.__name__} {package.__version__}", tuple(OPTIMIZERS[name].passes()), {}


def rewrite(name: str, model: bytes, without: list[str]) -> tuple[bytes | tuple[str, str], Trace]:
    with _meter(name).measuring() as arcs:
        result = _rewritten(name, model, without)
    fired, excused = (rules.fired, rules.excused) if (rules := _rules(name)) else ((), False)
    return result, Trace(tuple(fired), frozenset(arcs), excused)


def _rewritten(name: str, model: bytes, without: list[str]) -> bytes | tuple[str, str]:
    """The result, or an exception and its origin."""
    proto, tracing = ModelProto.FromString(model), _meter(name).tracing
    try:
        if rules := _rules(name):
            result = rules(proto, without, tracing)
        else:
            with tracing():
                result = _resolved(name)(proto, **({"without": without} if without else {}))
    except Exception as error:
        return described(error)
    if not isinstance(result, ModelProto):
        return f"TypeError: the subject returned {type(result).__name__}, not a ModelProto", ""
    return result.SerializeToString()


def examples(name: str, pattern: str) -> object:
    return _rules(name).examples(pattern)


def rivals(name: str, pattern: str) -> object:
    return _rules(name).rivals(pattern)


def reached(name: str, pattern: str, arcs: set[Arc]) -> list[Listing]:
    if rules := _rules(name):
        return listings(arcs, rules.by_name[pattern].functions if pattern in rules.by_name else [], rules.functions)
    return listings(arcs, [], [])


if __name__ == "__main__":
    logging.disable()
    gc.set_threshold(YOUNG_OBJECTS)
    serve(version, rewrite, examples, rivals, reached)
