"""A faulty region as a folder that stands on its own, with the input of the whole model that leads to it."""

import hashlib
import json
import zipfile
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import numpy as np

from ..judge.comparison import Outputs
from ..judge.faults import Kind
from ..judge.outcome import CheckReport
from ..model.errors import BadInput
from ..model.files import replacing, write, write_json
from ..model.model import Feed
from ..model.text import render
from ..reference.evaluator import Broken, Evaluation, Unknown
from ..reference.reading import Reading
from ..runtimes.ort.schemas import installed_version
from ..runtimes.pool import PROVIDERS
from .bug_report import tolerance

FORMAT = 1
MANIFEST = "region.json"


def save(out: Path, report: CheckReport) -> Path:
    assert report.exhibit
    exhibit, fault = report.exhibit, report.exhibit.fault
    models = {
        name: model.whole().SerializeToString()
        for name, model in (("before", exhibit.before), ("after", exhibit.after))
    }
    folder = out / f"check-{fault.kind}-{hashlib.sha256(b''.join(models.values())).hexdigest()[:6]}"
    feed = exhibit.before.accepted(exhibit.feed) | exhibit.after.accepted(exhibit.feed)
    outputs: list[Outputs] = [{}, {}]
    for side, model in enumerate((exhibit.before, exhibit.after)):
        with suppress(Broken, Unknown):
            outputs[side] = Evaluation(model, feed, Reading()).outputs
    truths = outputs[fault.kind == Kind.KERNEL]
    manifest = {
        "format": FORMAT,
        "kind": fault.kind,
        "message": fault.message,
        "runtime": fault.runtime,
        "lossy": report.lossy,
        "models": [report.before, report.after],
        "divergence": report.divergence and asdict(report.divergence),
        "versions": {"fusecheck": version("fusecheck"), "onnx": version("onnx"), "onnxruntime": installed_version()},
    }
    for name, content in models.items():
        write(folder / f"{name}.onnx", content)
    for name, arrays in (
        ("inputs", feed),
        ("witness", exhibit.witness),
        ("expected", {n: t.value for n, t in truths.items()}),
    ):
        _write_arrays(folder / f"{name}.npz", arrays)
    limits = {
        name: float(f"{tolerance(truth, outputs[1].get(name)):.2g}")
        for name, truth in truths.items()
        if truth.dtype.kind != "O"
    }
    provider = PROVIDERS.get(fault.runtime or "cpu", fault.runtime)
    write(
        folder / "reproduce.py", render(__package__, "region.py.jinja", fault=fault, provider=provider, limits=limits)
    )
    write(folder / "report.md", render(__package__, "region.md.jinja", manifest=manifest, exhibit=exhibit))
    write_json(folder / MANIFEST, manifest)  # last, so that a folder that has it is whole
    return folder


def _write_arrays(path: Path, arrays: Feed) -> None:
    """As numpy.savez does, which takes an array called `file` for its own argument."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array.astype(str) if array.dtype.kind == "O" else array)


def check_arguments(folder: Path) -> list[str]:
    """Those with which `check` judges the saved region again."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] != FORMAT:
            raise BadInput(f"{folder / MANIFEST} has format {manifest['format']}, and this fusecheck reads {FORMAT}")
        options = [f"--runtime={manifest['runtime'] or 'cpu'}", *["--allow-lossy"] * manifest["lossy"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BadInput(f"the reproducer {folder} is damaged: {type(error).__name__}: {error}") from error
    return [
        *options,
        f"--inputs={folder / 'inputs.npz'}",
        "--",
        str(folder / "before.onnx"),
        str(folder / "after.onnx"),
    ]
