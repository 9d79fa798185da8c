"""A finding as a pytest function, to be pasted into the subject's own tests."""

import re
import textwrap
from contextlib import suppress
from pathlib import Path

import onnx
from onnx import ModelProto

from fusecheck.generators import Case

from ...base.text import printable, relative
from ...privacy.data import is_private
from ...privacy.outline import outlines
from ...reproducers.writer import SHARED
from ...triage.buckets import Bucket
from ..search.structure import structure

FILE = "regression.py"  # a name that pytest does not collect
LONGEST_TEXT = 3000
TEMPLATE = """\
import onnx

from fusecheck.verification.testing import assert_equivalent, rewritten


def test_{name}():
    before = {model}
    assert_equivalent(before, rewritten({subject!a}, before{without}))
"""


def pasted_test(bucket: Bucket, subject: str, case: Case) -> str:
    """For a neighbour of an example. A private model is spelt out only with its stand-ins."""
    if "seed" not in case.traits or bucket.finding.runtime not in ("", "cpu"):
        return ""
    folder = Path(bucket.reproducer)
    public = folder / SHARED / "before.onnx" if is_private(case) else folder / "before.onnx"
    text = _text(onnx.load(public)) if public.exists() else ""
    model = (
        f'onnx.parser.parse_model("""\n{text}\n    """)'
        if text
        else f"onnx.load({relative(str(folder / 'before.onnx'))!a})"
    )
    name = "_".join(re.findall("[a-z0-9]+", f"{bucket.pattern} {bucket.cause}".lower())[:8])
    without = f", without={[*bucket.finding.rivals]}" if bucket.finding.rivals else ""
    return TEMPLATE.format(name=name, without=without, model=model, subject=relative(subject))


def _text(model: ModelProto) -> str:
    """Empty unless it is short, and gives the same model when it is read."""
    text = outlines(model, private=False)[0].source
    if len(text) > LONGEST_TEXT or "\\" in text or '"""' in text or not (text.isascii() and printable(text) == text):
        return ""
    text = re.sub(r"<\n.*?\n>", lambda header: f"<{' '.join(header[0][1:-1].split())}>", text, flags=re.DOTALL)
    with suppress(onnx.parser.ParseError):
        if structure(onnx.parser.parse_model(text)) == structure(model):
            return textwrap.indent("\n".join(line.rstrip() for line in text.splitlines()), " " * 8)
    return ""
