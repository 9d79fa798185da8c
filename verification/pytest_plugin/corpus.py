"""The files of `--fusecheck-corpus`, which are named after their tests."""

import hashlib
import os
import re
import zlib
from pathlib import Path

from onnx import ModelProto

from ..model.model import Model
from ..model.model_files import load, save

LONGEST_STEM = 80  # Windows limits a whole path to 260 characters


def name_for(test: str) -> str:
    """A stem for the test with this id, which every file system accepts.

    The checksum keeps apart tests that differ only in their folder, in case, or in characters that are left out.
    """
    file, separator, inner = test.partition("::")
    words = re.findall(r"\w+", file.rpartition("/")[2].removesuffix(".py") + separator + inner, re.ASCII)
    stem = "-".join(words)[:LONGEST_STEM].rstrip("-")
    return f"{stem or 'test'}-{zlib.crc32(test.encode(errors='backslashreplace')):08x}"


def save_pair(folder: Path, before: ModelProto | str | Path, after: ModelProto | str | Path) -> None:
    """For `assert_equivalent`, which learns of its test only from the environment."""
    models = [Model(each) if isinstance(each, ModelProto) else load(Path(each)) for each in (before, after)]
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
    name = f"{name_for(test)}-{hashlib.sha256(models[0].proto.SerializeToString()).hexdigest()[:12]}"
    for side, model in zip(("before", "after"), models, strict=True):
        save(model, folder / f"{name}.{side}.onnx")
