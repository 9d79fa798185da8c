"""The two manifests that a reproducer's folder may hold, and how a folder is read back. See docs/formats.md."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
import numpy as np

from ..base.errors import BadInput
from ..judge.finding import Kind
from ..model.model import Feed
from ..subjects.subject import Limits

FORMAT = 1
CASE_FILE, REGION_FILE = "finding.json", "region.json"
FORMAT_1_MAX_LOSS = 0.5  # what a lossy region was held to, where its manifest names no limit


@dataclass(frozen=True)
class Device:
    runtime: str
    device: str
    onnxruntime: str


@dataclass(frozen=True)
class Tested:
    name: str
    version: str


class _Versioned(msgspec.Struct, kw_only=True):
    format: int


class Expected(msgspec.Struct, kw_only=True):
    """What the generator knew of a case."""

    pattern: str
    near_miss: str
    type: str
    sites: int
    fused_as: list[str]
    may_remain: dict[str, int]
    irrationals: list[float]


class CaseManifest(_Versioned, kw_only=True):
    """Of a generated case, which is replayed by giving it to the subject again."""

    key: str
    kind: Kind
    pattern: str
    cause: str
    message: str
    runtime: str
    traits: dict[str, str]
    culprit: str = ""
    created: str
    subject: Tested
    versions: dict[str, str]
    devices: list[Device]
    limits: Limits
    inputs: list[str]
    expected: Expected


class RegionManifest(_Versioned, kw_only=True):
    """Of a few nodes of a user's model, which are replayed by the `command` that found them."""

    command: Literal["check", "audit"]
    kind: str
    message: str
    runtime: str
    models: list[str]
    versions: dict[str, str]
    lossy: bool = False
    max_loss: float = FORMAT_1_MAX_LOSS
    divergence: dict[str, str | list[str]] | None = None
    remedy: str = ""
    device: str = ""


Manifest = CaseManifest | RegionManifest
M = TypeVar("M", CaseManifest, RegionManifest)


def read_manifest(path: Path, form: type[M]) -> M:
    try:
        content = path.read_text("utf-8-sig")
        if (found := msgspec.json.decode(content, type=_Versioned).format) != FORMAT:
            raise BadInput(f"{path} has format {found}, and this fusecheck reads {FORMAT}")
        return msgspec.json.decode(content, type=form)
    except OSError as error:
        raise BadInput(f"{path.parent} is not a reproducer: {error.strerror}: {path}") from error
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadInput(f"the reproducer {path} is damaged: {error}") from error


def read_feed(path: Path) -> Feed:
    try:
        with np.load(path) as archive:
            return dict(archive)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise BadInput(f"the reproducer {path} is damaged: {getattr(error, 'strerror', None) or error}") from error
