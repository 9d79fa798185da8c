"""A finding as a folder that stands on its own: it needs neither the generators nor, for its script, fusecheck."""

import hashlib
import io
import json
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from fusecheck.generators import Case

from ..base.errors import BadInput
from ..base.files import write, write_json
from ..campaign.report import Bucket, Provenance
from ..campaign.settings import Settings, anchored
from ..campaign.trial import Evidence
from ..compare.finding import Kind
from ..model import model_files
from .bug_report import bug_report, script

FORMAT = 1
MANIFEST = "finding.json"


@dataclass(frozen=True)
class Reproducer:
    case: Case
    kind: Kind
    cause: str
    runtime: str
    subject: str
    claimed: bool
    seconds: float
    gigabytes: float


def save(out: Path, finding: Bucket, evidence: Evidence, provenance: Provenance, settings: Settings) -> Path:
    case, subject = evidence.case, anchored(settings.subject_name)
    folder = out / finding.key
    if (folder / MANIFEST).exists() and _subject_of(folder) != subject:
        folder = out / f"{finding.key}-{hashlib.sha256(subject.encode()).hexdigest()[:4]}"
    inputs = [f"inputs-{number}.npz" for number in range(1, len(case.feeds) + 1)]
    manifest = {
        "format": FORMAT,
        **{
            name: value
            for name, value in asdict(finding).items()
            if name in ("key", "kind", "pattern", "cause", "message", "runtime", "traits", "culprit")
        },
        **asdict(provenance),
        "subject": {"name": subject, "version": provenance.subject.version},
        "limits": {"seconds": settings.limits.seconds, "gigabytes": settings.limits.gigabytes},
        "inputs": inputs,
        "expected": {
            "pattern": case.pattern,
            "near_miss": case.near_miss,
            "type": case.dtype,
            "sites": case.sites,
            "fused_as": sorted(case.fused_as),
            "may_remain": dict(case.may_remain),
            "irrationals": case.irrationals,
            "fragile": case.fragile,
        },
    }
    write(folder / "before.onnx", case.model.SerializeToString())
    if evidence.after is None:
        (folder / "after.onnx").unlink(missing_ok=True)
    else:
        write(folder / "after.onnx", evidence.after.SerializeToString())
    for name, feed in zip(inputs, case.feeds, strict=True):
        np.savez(archive := io.BytesIO(), allow_pickle=False, **feed)
        write(folder / name, archive.getvalue())
    write(folder / "reproduce.py", script(manifest, case, evidence.after))
    write(folder / "report.md", bug_report(manifest, case.model, evidence.after))
    write_json(folder / MANIFEST, manifest)  # last, so that a folder that has it is whole
    return folder


def _subject_of(folder: Path) -> str:
    try:
        return load(folder).subject
    except BadInput:
        return ""


def load(path: Path) -> Reproducer:
    folder = path.parent if path.is_file() else path
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] != FORMAT:
            raise BadInput(f"{folder / MANIFEST} has format {manifest['format']}, and this fusecheck reads {FORMAT}")
        feeds = []
        for name in manifest["inputs"]:
            with np.load(folder / Path(name).name) as archive:
                feeds.append(dict(archive))
        model, expected = model_files.load(folder / "before.onnx").with_weights(), manifest["expected"]
        if not feeds or not model.graph.output:
            raise ValueError("its model or its inputs are empty")
        case = Case(
            expected["pattern"],
            model,
            feeds,
            expected["near_miss"],
            manifest["traits"],
            expected["type"],
            expected["sites"],
            frozenset(expected["fused_as"]),
            Counter(expected["may_remain"]),
            tuple(expected["irrationals"]),
            expected["fragile"],
        )
        kind, subject = Kind(manifest["kind"]), manifest["subject"]["name"]
        return Reproducer(
            case, kind, manifest["cause"], manifest["runtime"], subject, kind == Kind.MISSED, **manifest["limits"]
        )
    except OSError as error:
        raise BadInput(f"{path} is not a reproducer: {error.strerror}: {error.filename}") from error
    except (ValueError, KeyError, TypeError, EOFError, DecodeError, zipfile.BadZipFile) as error:
        raise BadInput(f"the reproducer {path} is damaged: {type(error).__name__}: {error}") from error


def saved_in(out: Path) -> Iterator[Reproducer]:
    return (load(manifest) for manifest in sorted(out.glob(f"*/{MANIFEST}")))
