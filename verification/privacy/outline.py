"""The one way in which a model gets into a report: as an `Outline`, which holds none of a user's data."""

import re
from dataclasses import dataclass

import onnx
from onnx import AttributeProto, ModelProto, SparseTensorProto, TensorProto, helper

from ..base.text import printable
from .data import Datum, data_in, without_notes

MOST_LINES, LONGEST_LINE = 60, 400
HIDDEN = "…"


@dataclass(frozen=True)
class Outline:
    """A model to be read, and not to be run. Only `outlines` makes one."""

    proto: ModelProto

    @property
    def source(self) -> str:
        """In ONNX's text syntax, whole."""
        return onnx.printer.to_text(self.proto)

    @property
    def text(self) -> str:
        text = re.sub(r'\{\s*}|"' + HIDDEN + '"', "{...}", self.source)
        lines = printable(text).splitlines()
        lines = [line if len(line) < LONGEST_LINE else f"{line[:LONGEST_LINE]} ..." for line in lines]
        return "\n".join(lines if len(lines) <= MOST_LINES else [*lines[:MOST_LINES], "..."])


def outlines(
    before: ModelProto, after: ModelProto | None = None, *, private: bool = True
) -> tuple[Outline, Outline | None]:
    """Of a model and of its rewrite. Their data is left out, unless its numbers are known to be made up."""

    def outline(model: ModelProto, original: ModelProto | None) -> Outline:
        if private:
            model = without_notes(model)
            for datum in data_in(model, original):
                _erase(datum)
        return Outline(model)

    return outline(before, None), outline(after, before) if after else None


def _erase(datum: Datum) -> None:
    held = datum.holder
    if isinstance(held, AttributeProto):
        held.CopyFrom(helper.make_attribute(held.name, HIDDEN))
        return
    for tensor in (held.values, held.indices) if isinstance(held, SparseTensorProto) else (held,):
        tensor.CopyFrom(TensorProto(name=tensor.name or None, data_type=tensor.data_type, dims=tensor.dims))
