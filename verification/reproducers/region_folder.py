"""A faulty region as a folder that stands on its own."""

import hashlib
import json
import zipfile
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from ..audit.report import AuditReport, Defect
from ..base.errors import BadInput
from ..base.files import replacing, write, write_json
from ..base.text import render
from ..compare.finding import Kind
from ..compare.tolerance import Outputs
from ..judge.judgement import CheckReport
from ..model.model import Feed, Model
from ..reference.evaluator import CannotJudge, Evaluation, EvaluationError
from ..reference.modes import ErrorBounded, Mode, NoOverflow
from ..runtimes.ort.schemas import installed_version
from ..runtimes.pool import PROVIDERS
from .bug_report import tolerance

FORMAT = 1
MANIFEST = "region.json"


def save(out: Path, report: CheckReport) -> Path:
    assert report.exhibit
    exhibit, fault = report.exhibit, report.exhibit.fault
    manifest = {
        "command": "check",
        "kind": fault.kind,
        "message": fault.message,
        "runtime": fault.runtime,
        "lossy": report.lossy,
        "models": [report.before, report.after],
        "divergence": report.divergence and asdict(report.divergence),
    }
    feed = exhibit.before.accepted(exhibit.feed) | exhibit.after.accepted(exhibit.feed)
    models, arrays = {"before": exhibit.before, "after": exhibit.after}, {"inputs": feed, "witness": exhibit.witness}
    old, new = (_outputs(model, feed, ErrorBounded()) for model in models.values())
    truths = new if fault.kind == Kind.KERNEL else old
    return _save(
        out, manifest, models, arrays, truths, new, optimized=False, compiled="graph fusion off." not in fault.message
    )


def save_defect(out: Path, report: AuditReport, defect: Defect) -> Path:
    sample = defect.sample
    manifest = {
        "command": "audit",
        "kind": defect.culprit.name.lower(),
        "message": defect.message,
        "runtime": defect.runtime,
        "models": [report.model],
        "remedy": defect.remedy,
        "device": f"ONNX Runtime {report.sessions[defect.runtime].version} on {report.sessions[defect.runtime].device}",
    }
    truths = _outputs(sample.model, sample.feed, NoOverflow())
    return _save(out, manifest, {"model": sample.model}, {"inputs": sample.feed}, truths, {}, sample.optimized, True)


def _outputs(model: Model, feed: Feed, reading: Mode) -> Outputs:
    with suppress(EvaluationError, CannotJudge):
        return Evaluation(model, feed, reading).outputs
    return {}


def _save(
    out: Path,
    manifest: dict[str, Any],
    models: dict[str, Model],
    arrays: dict[str, Feed],
    truths: Outputs,
    found: Outputs,
    optimized: bool,
    compiled: bool,
) -> Path:
    versions = {"fusecheck": version("fusecheck"), "onnx": version("onnx"), "onnxruntime": installed_version()}
    manifest = {"format": FORMAT, **manifest, "versions": versions}
    contents = {name: model.with_weights().SerializeToString() for name, model in models.items()}
    digest = hashlib.sha256(b"".join([*contents.values(), manifest["runtime"].encode()])).hexdigest()[:6]
    folder = out / f"{manifest['command']}-{manifest['kind']}-{digest}"
    for name, content in contents.items():
        write(folder / f"{name}.onnx", content)
    for name, named in (arrays | {"expected": {name: truth.value for name, truth in truths.items()}}).items():
        _write_arrays(folder / f"{name}.npz", named)
    limits = {name: float(f"{tolerance(t, found.get(name)):.2g}") for name, t in truths.items() if t.dtype.kind != "O"}
    provider = PROVIDERS.get(manifest["runtime"] or "cpu", manifest["runtime"])
    session = {"provider": provider, "optimized": optimized, "compiled": compiled}
    write(folder / "reproduce.py", render(__package__, "region.py.jinja", manifest=manifest, limits=limits, **session))
    write(folder / "report.md", render(__package__, "region.md.jinja", manifest=manifest, models=models))
    write_json(folder / MANIFEST, manifest)  # last, so that a folder that has it is whole
    return folder


def _write_arrays(path: Path, arrays: Feed) -> None:
    """As numpy.savez does, which takes an array called `file` for its own argument."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array.astype(str) if array.dtype.kind == "O" else array)


def command_for(folder: Path) -> list[str]:
    """The one that judges a saved region again."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] != FORMAT:
            raise BadInput(f"{folder / MANIFEST} has format {manifest['format']}, and this fusecheck reads {FORMAT}")
        files = {"check": ["before.onnx", "after.onnx"], "audit": ["model.onnx"]}[manifest["command"]]
        options = [f"--runtime={manifest['runtime'] or 'cpu'}", *["--allow-lossy"] * manifest.get("lossy", False)]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BadInput(f"the reproducer {folder} is damaged: {type(error).__name__}: {error}") from error
    return [manifest["command"], *options, f"--inputs={folder / 'inputs.npz'}", "--", *(str(folder / f) for f in files)]
