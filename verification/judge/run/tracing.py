"""Evaluates the original on its feeds, and on as many probes as the budget allows."""

import math
import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest

import numpy as np

from ...base.dtypes import is_float
from ...base.errors import BadInput
from ...model.model import Feed, Model, shapes_in_words
from ...reference.evaluator import EvaluationError
from ...reference.ops.control import TooLong
from ..cut.cut_points import CutPoints
from ..cut.traces import Traces
from ..plan.probes import Probe, probes
from ..prepare.inputs.dictionary import telling_numbers
from ..prepare.inputs.from_files import disagreement
from ..prepare.narrowing.assumptions import placed
from ..prepare.narrowing.covering import over_ranges
from ..request import Budget, Request

FEWEST_PROBES = 4  # however large the model is
PROBING_WORK = 4e7  # elements, over all of the original's tensors: a few seconds
OUTGROWN = 3  # times the work of a feed. Where sizes follow from the values, a probe is given up there
BESIDE_INPUTS = 1, 2e6  # both again, if the user's own inputs already show how far each float goes


class UnfitInput(BadInput):
    """The original cannot be evaluated on a feed."""


def trace_feeds(model: Model, feeds: Sequence[Feed], request: Request, traces: Traces, made_up: bool = False) -> None:
    """Of those that are `made_up`, only the first must fit."""
    for index, feed in enumerate(feeds):
        request.progress("Evaluating the model", index, len(feeds), shapes_in_words(feed))
        try:
            traces.add(feed)
        except EvaluationError as error:
            if made_up and index:
                continue
            given = (source for source, own in request.inputs if all(own.get(n) is x for n, x in feed.items()))
            source = next(given, "an input" if request.inputs else "a made-up input")
            raise UnfitInput(f"{source} does not fit {model.name}: {disagreement(model, feed) or error}") from error


def trace_probes(cut_points: CutPoints, changed: Sequence[str], request: Request) -> int:
    """Add probes to the traces, and count them. There are none unless some outputs have `changed`."""
    traces, old, new = cut_points.traces, cut_points.old, cut_points.new
    # Only a finding that is judged again, on the very inputs that showed it, has inputs and is not in detail.
    is_due = request.budget.first_probes and (request.budget.in_detail or not request.inputs)
    if not (is_due and changed):
        return 0
    feeds, start = len(traces.feeds), traces.work
    elements = [sum(array.size for array in feed.values()) + 1 for feed in traces.feeds]
    activations = sum(map(math.prod, traces.shapes[0].values())) * max(elements) / elements[0]
    assumptions = request.assumptions(old.model)
    parts = old.outline(changed), new.outline(changed)
    listed = probes(
        old.model, parts, traces.feeds[0], request.dims, request.max_loss is not None, request.budget.hides_rows
    )
    listed, random = _chosen(listed, request.budget, old.model), np.random.default_rng(0)
    covering = over_ranges(old.model, traces.feeds[0], assumptions, telling_numbers(parts) if request.ranges else ())
    if request.max_loss is not None:  # a narrower type loses all of a tiny value, so those are no evidence
        covering = islice(covering, 1)
    lost = old.model.overridable.keys() - new.model.inputs
    fewest, work = BESIDE_INPUTS if _are_bounded(old.model, request) else (FEWEST_PROBES, PROBING_WORK)
    for probe in filter(None, chain.from_iterable(zip_longest(covering, listed))):
        count, spent = len(traces.feeds) - feeds, traces.work - start + start / feeds
        if count >= fewest and spent >= work:
            break
        feed = placed(probe(), assumptions, random)
        if not lost.isdisjoint(feed):  # it overrides what the result lacks, which is a finding of its own
            continue
        growth = sum(array.size for array in feed.values()) / max(elements)
        if spent + activations * max(growth - 1, 0) < work or (count < fewest and growth <= 2):
            likely = max(fewest, count + 1, min(len(listed), int(count * work / spent)))
            request.progress("Evaluating the model on probes", count, likely, shapes_in_words(feed))
            with suppress(EvaluationError, TooLong):
                traces.add(feed, max(work, OUTGROWN * start / feeds))
    return len(traces.feeds) - feeds


def _are_bounded(model: Model, request: Request) -> bool:
    if not request.inputs or request.ranges:
        return False
    first, bounded = request.inputs[0][1], {each.name for each in request.assumptions(model)}
    return bounded.issuperset(
        name for name, x in first.items() if name in model.required and is_float(x.dtype) and x.size
    )


def _chosen(listed: list[Probe], budget: Budget, model: Model) -> list[Probe]:
    """The choice depends on the model alone, so that a case gets the same verdict in every run."""
    first, rest = listed[: budget.first_probes], listed[budget.first_probes :]
    if not (rest and budget.further_probes):
        return first
    start = zlib.crc32(model.proto.SerializeToString()) % len(rest)
    return first + (rest[start:] + rest[:start])[: budget.further_probes]
