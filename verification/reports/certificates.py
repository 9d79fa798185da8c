"""A campaign's report as JUnit XML, as Markdown and as one HTML page."""

import math
import re
from xml.etree import ElementTree

from jinja2 import Environment, PackageLoader, StrictUndefined

from . import drawing, wording
from .wording import Report


def fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


TEMPLATES = Environment(
    loader=PackageLoader(__package__, "templates"),
    autoescape=lambda name: str(name).endswith(".html.jinja"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.globals.update(wording=wording, drawing=drawing, log10=math.log10)
TEMPLATES.filters.update(
    repr=ascii,
    fenced=fenced,
    text=lambda value: re.sub(r"([\\`*_\[\]<>|&#~$!])", r"\\\1", " ".join(str(value).split())),
)


def html(report: Report) -> str:
    return TEMPLATES.get_template("certificate.html.jinja").render(report=report)


def markdown(report: Report) -> str:
    return TEMPLATES.get_template("summary.md.jinja").render(report=report)


def junit(report: Report) -> str:
    """For each pattern, a test of the questions that need no device, and a test for each runtime."""
    suite = ElementTree.Element("testsuite", name="fusecheck", time=str(report["seconds"]), timestamp=report["created"])
    properties = ElementTree.SubElement(suite, "properties")
    facts = {"subject": report["subject"]["name"], "seed": report["seed"], **report["versions"]}
    for name, value in [*facts.items(), *((device["runtime"], device["device"]) for device in report["devices"])]:
        ElementTree.SubElement(properties, "property", name=name, value=str(value))
    for pattern in dict.fromkeys([*report["patterns"], *(f["pattern"] for f in report["findings"] if not f["known"])]):
        summary = report["patterns"].get(pattern, {"executed": {}, "runs": [], "cases": 1, "unchanged": 0})
        for runtime in (
            "",
            *dict.fromkeys(
                [
                    *summary["executed"],
                    *report["unavailable"],
                    *(r["runtime"] for r in report["regressions"] if r["runtime"]),
                ]
            ),
        ):
            test = ElementTree.SubElement(
                suite, "testcase", classname=f"fusecheck.{pattern}", name=runtime or "float64"
            )
            if failures := wording.failures(report, pattern, runtime):
                ElementTree.SubElement(test, "failure", message=failures[0].partition("\n")[0]).text = "\n\n".join(
                    failures
                )
            elif lost := [device for device in report["lost"] if device.startswith(f"{runtime} ")]:
                ElementTree.SubElement(test, "error", message=f"lost every worker with {lost[0]}")
            elif runtime and (why := wording.why_not_run(report, summary, runtime)):
                ElementTree.SubElement(test, "skipped", message=f"not run: {why}")
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(list(suite.iter(tag)))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    text = ElementTree.tostring(root, "unicode")
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n'
        + re.sub("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "\ufffd", text)
        + "\n"
    )
