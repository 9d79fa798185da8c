"""Writes a finding as a folder that stands on its own. Every command's reproducers are written here."""

import re
import shutil
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from ..base.dtypes import is_float
from ..base.files import replacing, write, write_json
from ..base.text import render
from ..judge.finding import Finding
from ..model.model import Array, Feed, Model
from ..model.noise import START
from ..privacy.outline import outlines
from ..runtimes.worker import BEYOND_NUMPY
from .formats import CASE_FILE, REGION_FILE, CaseManifest, Manifest
from .script import expectation, script

SHARED = "share"


@dataclass(frozen=True)
class Private:
    """The counterexample holds a user's numbers, read from `sources`. `stand_in` is the same fault without them."""

    stand_in: Finding | None
    sources: Sequence[Path] = ()


def save(
    folder: Path,
    finding: Finding,
    manifest: Callable[[Finding], Manifest],
    context: str = "",
    private: Private | None = None,
) -> Path:
    """Write the folder, and return it. It gets another name if it holds one of this run's own inputs.

    `context` is a sentence on where the model comes from. The bug report never shows or asks for what is `private`.
    """
    sources = private.sources if private else ()
    while any(folder.resolve() in source.resolve().parents for source in sources):
        folder = folder.with_name(f"{folder.name}-again")
    shutil.rmtree(folder / SHARED, ignore_errors=True)
    public = private.stand_in if private else finding
    shown = _without_paths(manifest(public or finding)) if private else manifest(finding)
    report = render(
        __package__,
        "report.md.jinja",
        finding=public or finding,
        manifest=shown,
        is_case=isinstance(shown, CaseManifest),
        context=context,
        models=_texts(public) if public else {},
        attach=SHARED if private else "",
    )
    if private and public:
        _write_folder(folder / SHARED, public, shown, report, ())
    _write_folder(folder, finding, manifest(finding), report, sources)
    return folder


def _without_paths(manifest: Manifest) -> Manifest:
    manifest = msgspec.structs.replace(manifest, runtime=re.sub("@.*", "@PYTHON", manifest.runtime))
    return manifest if isinstance(manifest, CaseManifest) else msgspec.structs.replace(manifest, models=[])


def _models(finding: Finding) -> dict[str, Model]:
    example = finding.counterexample
    assert example
    if finding.stage:
        return {"model": example.before}
    return {"before": example.before} | ({"after": example.after} if example.after else {})


def _texts(finding: Finding) -> dict[str, str]:
    """Of a finding whose numbers are made up."""
    return {name: outlines(model.proto, private=False)[0].text for name, model in _models(finding).items()}


def _write_folder(folder: Path, finding: Finding, manifest: Manifest, report: str, sources: Sequence[Path]) -> None:
    example, models = finding.counterexample, _models(finding)
    assert example
    (folder / "after.onnx").unlink(missing_ok=True)
    for name, model in models.items():
        write(folder / f"{name}.onnx", model.with_weights().SerializeToString(), sources)
    runs, subject = [], manifest.subject.name if isinstance(manifest, CaseManifest) else ""
    for number, given in enumerate(example.feeds, 1):
        is_numbered = isinstance(manifest, CaseManifest) or number < len(example.feeds)
        suffix = f"-{number}.npz" if is_numbered else ".npz"
        feed = {name: array for model in reversed(models.values()) for name, array in model.accepted(given).items()}
        expected, limits = expectation(finding, feed, subject)
        _write_arrays(folder / f"inputs{suffix}", feed, sources)
        _write_arrays(folder / f"expected{suffix}", expected, sources)
        runs.append((f"inputs{suffix}", f"expected{suffix}", limits))
    if example.witness is not None:
        own = {name: x for name, x in example.witness.items() if name != START}  # the user's model lacks that input
        _write_arrays(folder / "witness.npz", own, sources)
    write(folder / "reproduce.py", script(finding, subject, runs))
    write(folder / "report.md", report)
    # Last, so that a folder that has it is whole.
    write_json(folder / (CASE_FILE if subject else REGION_FILE), msgspec.to_builtins(manifest))


def _write_arrays(path: Path, arrays: Feed, sources: Sequence[Path]) -> None:
    """Write an .npz file. `numpy.savez` would take an array called `file` for its own argument."""
    with replacing(path, sources) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _in_numpys_types(array))


def _in_numpys_types(array: Array) -> Array:
    if any(name in array.dtype.name for name in BEYOND_NUMPY):
        return array.astype(np.float32 if is_float(array.dtype) else np.int8)
    return array.astype(str) if array.dtype.kind == "O" else array
