"""What `check` and `audit` share."""

import gc
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from ..base.errors import BadInput, BeyondLimit
from ..base.files import check_outputs
from ..judge.prepare.dropped import without
from ..judge.prepare.inputs import from_files
from ..judge.prepare.narrowing.ranges import stated_ranges
from ..judge.request import Request
from ..model.model import Model
from ..model.model_files import data_file_for, files_of, load
from ..reference.ops.control import TooLong
from ..reference.registry import OPERATORS
from ..reproducers.formats import REGION_FILE
from ..runtimes.pool import Runtimes
from .stages import following_stages

T = TypeVar("T")
YOUNG_OBJECTS = 50_000  # between collections. An evaluation makes many, and hardly any cycles


def check_repair(options: Namespace, model: Model, request: Request) -> None:
    """That what is made of the model can be written, before any work."""
    data = data_file_for(model.derived(model.proto), options.repair, False)
    check_outputs([options.repair, data, options.json, options.html], request.files)


def _each_once(entries: list[tuple[str, T]], option: str) -> dict[str, T]:
    names = [name for name, _ in entries]
    if twice := [name for name in names if names.count(name) > 1]:
        raise BadInput(f"{option} is given twice for {twice[0]!r}")
    return dict(entries)


@contextmanager
def requested(
    options: Namespace, what: str, *paths: Path, dropped: Sequence[str] = ()
) -> Iterator[tuple[list[Model], Request]]:
    """The models and the request. Bad input is refused before any runtime starts."""
    # Once it has freed a block this large, glibc reuses smaller ones instead of mapping each anew.
    np.empty(31 << 20, np.uint8)
    gc.set_threshold(YOUNG_OBJECTS)
    with closing(Runtimes()) as pool, following_stages(options.command == "check") as stages:
        models, dims = [load(path, options.loop_trips, lean=True) for path in paths], _each_once(options.dim, "--dim")
        whole, implied = models[0], list[str]()
        files = [*(file for model in models for file in files_of(model)), *from_files.input_files(options.inputs)]
        if dropped:
            models[0], implied = without(whole, models[1], dropped, OPERATORS)
        inputs = from_files.for_either(options.inputs, models[0], whole, dims)
        stated_ranges(models[0], ranges := _each_once(options.range, "--range"))
        check_outputs([options.json, options.html, options.out and options.out / REGION_FILE], files)
        runtimes, absent = pool.select(options.runtime, options.strict)
        request = Request(runtimes, bool(options.runtime), absent, inputs, dims, ranges)
        request = replace(request, progress=stages, follow=stages.follow, implied=implied, files=files)
        try:
            yield models, request.at_own_sizes() if options.own_sizes else request
        except TooLong as error:
            raise BeyondLimit(f"{what}: {error}; raise --loop-trips if it is meant to") from error
