"""From a failing case to its reproducer and back: shrinks it, saves it, and reads it again."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from onnx import ModelProto

from fusecheck.generators import Case
from fusecheck.generators.mutation.seeds import SEEDS

from ..base.errors import BadInput
from ..judge.finding import Counterexample, Finding, Kind
from ..judge.request import NO_PROBES, ONE_CASE
from ..model import model_files
from ..model.model import Feed
from ..reproducers import writer
from ..reproducers.formats import (
    CASE_FILE,
    FORMAT,
    REGION_FILE,
    CaseManifest,
    Expected,
    RegionManifest,
    Tested,
    read_feed,
    read_manifest,
)
from ..reproducers.stand_ins import confirmed_on_stand_ins
from ..triage.buckets import Bucket
from .report import Provenance
from .search.mutant_filter import valid_case
from .search.shrink import blamed_pass, plainest_case
from .settings import Settings, anchored
from .situation import situation
from .trial import TrialResult, on_whole_case, rewritten_by, try_case
from .workers.worker_state import WorkerState


@dataclass(frozen=True)
class SavedCase:
    """A reproducer as a case for any subject. A region has no manifest, and its case is the original nodes."""

    folder: Path
    case: Case
    runtime: str  # that saw the fault, if it took one
    manifest: CaseManifest | None = None

    @property
    def is_region(self) -> bool:
        return self.manifest is None

    @property
    def key(self) -> str:
        return self.manifest.key if self.manifest else ""

    @property
    def subject(self) -> str:
        return self.manifest.subject.name if self.manifest else ""

    @property
    def was_missed(self) -> bool:
        return bool(self.manifest and self.manifest.kind == Kind.MISSED)


def shrink(
    state: WorkerState, settings: Settings, pattern: str, failed: TrialResult, finding: Finding
) -> tuple[Case, Finding]:
    """The plainest case that fails in the same way, and its finding."""
    case = valid_case(state, settings.pattern(pattern), failed.recipe)
    assert case
    if finding.fatal:  # it was shrunk when it first happened
        for traits, known in state.fatal[settings.subject_name, case.pattern]:
            if known == replace(finding, assumed=False) and traits.items() <= case.traits.items():
                plainest = replace(failed.recipe, pins=traits, wildness=0, derived=True).case(settings.pattern(pattern))
                return plainest or case, on_whole_case(finding, plainest or case)
    narrow, last, budget = _narrowed(settings, finding), finding, NO_PROBES

    def fails(candidate: Case, without: Sequence[str] = ()) -> bool:
        nonlocal last
        for other in try_case(state, narrow, candidate, without, budget).judgement.findings:
            if (other.kind, other.cause, other.origin) == (finding.kind, finding.cause, finding.origin):
                last = last if without else other
                return True
        return False

    if not fails(case):
        budget = ONE_CASE
        if not fails(case):
            return case, on_whole_case(replace(finding, repeats=False), case)
    case = plainest_case(state, settings, failed.recipe, case, fails)
    if (inspector := state.subject(settings).inspector).rules:
        rivals = [place for place, name in enumerate(inspector.rules) if name in inspector.rivals(case.pattern)]
        fired = rewritten_by(state.subject(settings), case).trace.fired
        blamed = blamed_pass(fired, lambda without: not without or fails(case, without)) if fired[1:] else ""
        return case, replace(last, blamed_pass=blamed or next(iter(fired), ""), rivals=rivals)
    # No pass is to blame for what only a device gets wrong, and each try there may cost a restart.
    if finding.kind in (Kind.MISSED, Kind.INTERFACE) or finding.known or finding.runtime not in ("", "cpu"):
        return case, last
    blamed = blamed_pass(state.subject(settings).passes, lambda without: not without or fails(case, without))
    return case, replace(last, blamed_pass=blamed)


def _narrowed(settings: Settings, finding: Finding) -> Settings:
    return replace(settings, runtimes=(finding.runtime,) if finding.runtime else ())


def on_stand_ins(state: WorkerState, settings: Settings, case: Case, finding: Finding) -> Finding | None:
    """The same fault of the subject on made-up weights, for a case that was cut from a user's model."""

    def rejudge(example: Counterexample) -> Iterable[Finding]:
        stand_in = replace(case, model=example.before.proto, feeds=list(example.feeds) or case.feeds)
        return try_case(state, _narrowed(settings, finding), stand_in).judgement.findings

    assert finding.counterexample
    original = replace(finding, counterexample=replace(finding.counterexample, after=None))
    found = confirmed_on_stand_ins(original, rejudge)
    return found and replace(found, blamed_pass=finding.blamed_pass)


def save(
    out: Path, bucket: Bucket, case: Case, provenance: Provenance, settings: Settings, private: writer.Private | None
) -> Path:
    subject, folder = anchored(settings.subject_name), out / bucket.key
    if (folder / CASE_FILE).exists() and _subject_of(folder) != subject:
        folder = out / f"{bucket.key}-{hashlib.sha256(subject.encode()).hexdigest()[:4]}"

    def manifest(finding: Finding) -> CaseManifest:
        assert finding.counterexample
        expected = Expected(
            pattern=case.pattern,
            near_miss=case.near_miss,
            type=case.dtype,
            sites=case.sites,
            fused_as=sorted(case.fused_as),
            may_remain=dict(case.may_remain),
            irrationals=list(case.irrationals),
        )
        return CaseManifest(
            format=FORMAT,
            key=bucket.key,
            kind=finding.kind,
            pattern=bucket.pattern,
            cause=bucket.cause,
            message=finding.message,
            runtime=finding.runtime,
            traits=bucket.traits,
            culprit=finding.blamed_pass,
            created=provenance.created,
            subject=Tested(subject, provenance.subject.version),
            versions=provenance.versions,
            devices=provenance.devices,
            limits=settings.limits,
            inputs=[f"inputs-{number}.npz" for number, _ in enumerate(finding.counterexample.feeds, 1)],
            expected=expected,
        )

    return writer.save(folder, bucket.finding, manifest, situation(bucket.traits, bucket.pattern), private)


def _subject_of(folder: Path) -> str:
    with suppress(BadInput):
        return read_manifest(folder / CASE_FILE, CaseManifest).subject.name
    return ""


def load(folder: Path) -> SavedCase:
    if (folder / REGION_FILE).exists():
        return _load_region(folder)
    manifest = read_manifest(folder / CASE_FILE, CaseManifest)
    model, feeds = _model_and_feeds(folder, "before.onnx", [Path(name).name for name in manifest.inputs])
    expected = manifest.expected
    case = Case(
        expected.pattern,
        model,
        feeds,
        expected.near_miss,
        manifest.traits,
        expected.type,
        expected.sites,
        frozenset(expected.fused_as),
        Counter(expected.may_remain),
        tuple(expected.irrationals),
    )
    return SavedCase(folder, case, manifest.runtime, manifest)


def _load_region(folder: Path) -> SavedCase:
    """It holds a user's numbers, so it is a seed."""
    manifest = read_manifest(folder / REGION_FILE, RegionManifest)
    inputs = [*sorted(file.name for file in folder.glob("inputs-*.npz")), "inputs.npz"]
    model, feeds = _model_and_feeds(folder, "before.onnx" if manifest.command == "check" else "model.onnx", inputs)
    dtype = next((array.dtype.name for array in feeds[0].values() if array.dtype.kind == "f"), "float32")
    return SavedCase(
        folder, Case(SEEDS, model, feeds, "", {"seed": folder.name}, dtype, is_mutant=True), manifest.runtime
    )


def _model_and_feeds(folder: Path, name: str, inputs: Sequence[str]) -> tuple[ModelProto, list[Feed]]:
    model = model_files.load(folder / name)
    try:
        feeds = [model.accepted(read_feed(folder / each)) for each in inputs]
        if not (feeds and model.outputs and all(feed.keys() >= model.required.keys() for feed in feeds)):
            raise ValueError("its model or its inputs are empty, or do not belong together")
    except ValueError as error:
        raise BadInput(f"the reproducer {folder} is damaged: {error}") from error
    return model.with_weights(), feeds


def try_saved(state: WorkerState, settings: Settings, saved: SavedCase, must_fuse: bool) -> TrialResult:
    claims = settings.claims | {saved.case.pattern} if must_fuse else settings.claims
    return try_case(state, replace(settings, claims=claims), saved.case)
