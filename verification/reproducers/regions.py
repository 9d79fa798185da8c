"""Saves the findings of `check` and `audit`, and says how to judge a saved one again."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

from ..audit.audit import audit
from ..base.errors import BadInput
from ..judge.finding import Counterexample, Finding
from ..judge.judge import judge
from ..judge.request import Request, Rewrite
from ..runtimes.ort.schemas import installed_version
from .formats import FORMAT, REGION_FILE, Device, RegionManifest, read_manifest
from .stand_ins import confirmed_on_stand_ins
from .writer import Private, save


def save_region(out: Path, finding: Finding, models: list[str], request: Request) -> Path:
    """Save it under `out`. The request's runtimes must still be running, to confirm the fault on stand-ins."""
    example, manifest = finding.counterexample, partial(manifest_of, models, request)
    assert example
    contents = (model.with_weights().SerializeToString() for model in (example.before, example.after) if model)
    digest = hashlib.sha256(b"".join([*contents, finding.runtime.encode()])).hexdigest()[:6]
    name = f"{manifest(finding).command}-{manifest(finding).kind}-{digest}"
    request.progress("Confirming the fault without your numbers", 0, 0)
    stand_in = confirmed_on_stand_ins(finding, partial(_rejudge, request, finding.runtime))
    return save(out / name, finding, manifest, private=Private(stand_in, request.files))


def _rejudge(request: Request, runtime: str, example: Counterexample) -> Iterable[Finding]:
    runtimes = [each for each in request.runtimes if each.name == runtime]
    inputs = [("a stand-in", feed) for feed in example.feeds]
    request = replace(request, runtimes=runtimes, kernels=request.runtimes, inputs=inputs, dims={}, ranges={})
    request = request.at_own_sizes()
    with suppress(BadInput):  # the stand-ins do not fit the nodes
        if example.after:
            return judge([Rewrite(example.before, example.after)], request)[0].findings
        return audit(example.before, request, advise=False).findings
    return ()


def divergence(finding: Finding) -> dict[str, str | list[str]] | None:
    """Where a rewrite first goes wrong in float64, as the stored formats give it."""
    if finding.runtime or not finding.counterexample:
        return None
    difference = finding.difference
    tensor = difference.tensor if difference else finding.counterexample.before.outputs[0]
    how = difference.how if difference else "cannot be computed"
    return {"tensor": tensor, "how": how, "before": list(finding.nodes), "after": list(finding.replacement)}


def manifest_of(models: list[str], request: Request, finding: Finding) -> RegionManifest:
    devices = (Device(r.name, r.device, r.version) for r in request.runtimes if r.name == finding.runtime)
    return manifest_on(next(devices, None), finding, models, request.max_loss)


def manifest_on(
    device: Device | None, finding: Finding, models: Iterable[str] = (), max_loss: float | None = None
) -> RegionManifest:
    return RegionManifest(
        format=FORMAT,
        command="audit" if finding.stage else "check",
        kind=finding.stage or finding.kind,
        message=finding.message,
        runtime=finding.runtime,
        models=[*models],
        versions={"fusecheck": version("fusecheck"), "onnx": version("onnx"), "onnxruntime": installed_version()},
        lossy=max_loss is not None,
        max_loss=max_loss or 0.0,
        divergence=divergence(finding),
        remedy=finding.remedy,
        device=f"ONNX Runtime {device.onnxruntime} on {device.device}" if device else "",
    )


def command_for(folder: Path) -> list[str]:
    """The arguments of fusecheck that judge a saved region again."""
    manifest = read_manifest(folder / REGION_FILE, RegionManifest)
    files = ["before.onnx", "after.onnx"] if manifest.command == "check" else ["model.onnx"]
    earlier = sorted(folder.glob("inputs-*.npz"), key=lambda file: (len(file.name), file.name))
    options = [f"--inputs={file}" for file in (*earlier, folder / "inputs.npz")]
    options.append("--own-sizes")  # its inputs are open on axes that the model's may not be
    if manifest.runtime:
        options.append(f"--runtime={manifest.runtime}")
    if manifest.lossy:
        options += ["--allow-lossy", f"--max-loss={min(manifest.max_loss, 1)}"]  # earlier releases took more
    return [manifest.command, *options, "--", *(str(folder / name) for name in files)]
