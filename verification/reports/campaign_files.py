"""A campaign's report as JSON, as JUnit XML, as Markdown and as one HTML page."""

import hashlib
import math
from dataclasses import asdict, replace
from xml.etree import ElementTree

from ..base.text import printable, render
from ..campaign.kernels.report import KernelReport
from ..campaign.report import FLOAT64, FORMAT, Report
from ..campaign.situation import situation
from ..judge.decide.verdict import Verdict
from ..triage.buckets import Bucket
from . import drawing, reach, wording


def verdict_fields(verdict: Verdict) -> dict[str, object]:
    return {
        "passed": verdict.passed,
        "verdict": verdict.status,
        "verified_on": verdict.runtimes,
        "not_verified": [str(each) for each in verdict.unverified],
        "elements": verdict.elements,
    }


def document(report: Report) -> dict[str, object]:
    fields = asdict(replace(report, findings=[]))
    fields["findings"] = [*map(_finding_fields, report.findings)]
    for summary in fields["patterns"].values():
        summary["fixed_set"] = hashlib.sha256("\n".join(summary.pop("fixed_cases")).encode()).hexdigest()[:8]
    for listing in (listing for each in (*fields["rules"], *fields["seeds"]) for listing in each["code"]):
        del listing["source"]
    provenance = fields.pop("provenance")
    extent = {"incomplete": report.incomplete, "skipped": report.skipped, "left_out": report.left_out}
    return {"format": FORMAT, **verdict_fields(report.verdict), **extent, **provenance, **fields}


def _finding_fields(bucket: Bucket) -> dict[str, object]:
    return {
        "key": bucket.key,
        "kind": bucket.finding.kind,
        "pattern": bucket.pattern,
        "cause": bucket.cause,
        "message": bucket.message,
        "runtime": bucket.finding.runtime,
        "devices": bucket.devices,
        "known": bucket.known,
        "documented": bucket.finding.known,
        "reason": bucket.reason,
        "broad_key": bucket.broad_key,
        "traits": bucket.traits,
        "cases": bucket.cases,
        "fixed_cases": len(bucket.shown_in),
        "shown_in": bucket.shown_in,
        "seconds": bucket.seconds,
        "reproducer": bucket.reproducer,
        "culprit": bucket.finding.blamed_pass,
        "test": bucket.test,
    }


def html(report: Report) -> str:
    helpers = {"wording": wording, "drawing": drawing, "reach": reach, "situation": situation, "log10": math.log10}
    return render(__package__, "certificate.html.jinja", report=report, format=FORMAT, **helpers)


def markdown(report: Report) -> str:
    return render(__package__, "summary.md.jinja", report=report, wording=wording)


def junit(report: Report, strict: bool) -> str:
    """For each pattern, a test of the questions that need no device, and a test for each runtime."""
    about = report.provenance
    suite = ElementTree.Element("testsuite", name="fusecheck", time=str(report.seconds), timestamp=about.created)
    properties = ElementTree.SubElement(suite, "properties")
    facts = {"subject": about.subject.name, "seed": report.seed, "verdict": report.verdict.status, **about.versions}
    for name, value in [*facts.items(), *((device.runtime, device.device) for device in about.devices)]:
        ElementTree.SubElement(properties, "property", name=name, value=str(value))
    regressed = (entry.runtime for entry in report.regressions)
    runtimes = dict.fromkeys(["", *(device.runtime for device in about.devices), *report.unavailable, *regressed])
    for pattern in dict.fromkeys([*report.patterns, *(finding.pattern for finding in report.new_findings)]) or ["all"]:
        for runtime in runtimes:
            tag, text = _outcome(report, pattern, runtime, strict)
            if isinstance(report, KernelReport) and not (runtime or tag):  # there is no rewrite to judge
                continue
            test = ElementTree.SubElement(suite, "testcase", classname=f"fusecheck.{pattern}", name=runtime or FLOAT64)
            if tag:
                ElementTree.SubElement(test, tag, message=text.partition("\n")[0]).text = text
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(list(suite.iter(tag)))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{printable(ElementTree.tostring(root, "unicode"))}\n'


def _outcome(report: Report, pattern: str, runtime: str, strict: bool) -> tuple[str, str]:
    if failures := wording.failures(report, pattern, runtime):
        return "failure", "\n\n".join(failures)
    if unverified := [
        each for each in report.verdict.unverified if each.pattern in ("", pattern) and each.runtime == runtime
    ]:
        excused = not strict and all(each.accepted for each in unverified)
        tag = "error" if report.incomplete else "skipped" if excused else "failure"
        return tag, f"not verified: {'; '.join(each.reason for each in unverified)}"
    if pattern in report.skipped:
        return "skipped", "the subject leaves this pattern alone"
    if runtime and pattern in report.left_out:
        return "skipped", "left out: no runtime here has its kernels"
    summary = report.patterns.get(pattern)
    why = runtime and (report.unavailable.get(runtime) or (summary and summary.why_not_run(runtime)))
    return ("skipped", f"not run: {why}") if why else ("", "")
