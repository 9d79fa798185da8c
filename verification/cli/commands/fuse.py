"""fusecheck fuse"""

from argparse import Namespace
from collections import Counter
from contextlib import closing
from dataclasses import asdict

from fusecheck.fusions.driver import Fusion, Result, fuse_in_place
from fusecheck.fusions.targets import Target

from ...base.errors import BadInput
from ...base.files import check_outputs, write_json
from ...base.text import counted
from ...judge.fuse_sites import SiteChecks
from ...judge.prepare.validity import checked
from ...model import model_files
from ...model.toposort import put_in_order
from ...privacy.data import EPSILON
from ...privacy.quotes import measured
from ...reports.console import say
from ...runtimes.known_faults import of_version
from ...runtimes.ort.faults import NORM_FAULTS
from ...runtimes.ort.schemas import installed_version
from ...runtimes.pool import Runtimes
from ...runtimes.runtime import Runtime
from ..stages import Stages, following_stages

FORMAT = 1


def run(options: Namespace) -> int:
    with closing(Runtimes()) as pool, following_stages() as stages:
        runtimes = pool.select(options.runtime)[0] if options.runtime else []
        result, checks, warnings = _fuse(options, runtimes, stages)
    _show(result, checks)
    for warning in warnings:
        say(f"Known fault: {warning}.")
    say(f"Wrote {options.output}. To compare the whole models, use fusecheck check.")
    for each in dict.fromkeys(checks.unverified):
        say(f"Not verified, and left alone: {each}.")
    return checks.exit_status


def _fuse(options: Namespace, runtimes: list[Runtime], stages: Stages) -> tuple[Result, SiteChecks, list[str]]:
    model = model_files.load(options.input)
    put_in_order(model)
    data, inputs = model_files.data_file_for(model, options.output, options.share_weights), model_files.files_of(model)
    # Naming the input as the output is the one way to ask for it to be replaced.
    in_place = model_files.replaces_itself(model, options.output)
    check_outputs([options.output, data, options.json], inputs[1:] if in_place else inputs)
    checks = SiteChecks(runtimes, options.target, lambda: model_files.load(options.input))
    target = Target(options.target, options.allow_inexact, options.channels_last)
    stages("Fusing, and checking each distinct site")
    try:
        result = fuse_in_place(model.proto, target, folder=model.folder, verify=checks)
    except (IndexError, KeyError, TypeError, ValueError) as error:
        if problem := checked(model_files.load(options.input)):
            raise BadInput(f"{options.input} is not a valid model: {problem}") from error
        raise
    stages("Writing the model")
    model_files.save(model, options.output, options.share_weights)
    warnings = _known_faults(result, options.target, runtimes)
    if options.json:
        report = {"format": FORMAT, "command": "fuse", "input": str(options.input), "output": str(options.output)}
        sites = {"fused": list(map(_fields, result.fused)), "refused": list(map(asdict, result.refused))}
        findings = [
            {"kind": f.kind, "pattern": name, "message": f.message, "known": f.known} for name, f in checks.findings
        ]
        judged = {"verified": checks.verified, "findings": findings, "known_faults": warnings}
        judged["not_verified"] = list(dict.fromkeys(map(str, checks.unverified)))
        write_json(options.json, {**report, "target": target.name, **sites, **judged})
    return result, checks, warnings


def _fields(fusion: Fusion) -> dict[str, object]:
    """A float attribute, such as a scale, is made of the model's own constants, which no report gives."""
    attributes = {n: None if isinstance(x, float) and n != EPSILON else x for n, x in fusion.attributes.items()}
    return asdict(fusion) | {"attributes": attributes, "constant_error": measured(fusion.constant_error)}


def _known_faults(result: Result, target: str, runtimes: list[Runtime]) -> list[str]:
    """Those of the installed CPU provider, if it is to run the fused operators. The rules know each target's."""
    emitted = {fusion.operator for fusion in result.fused}
    faults = [fault for fault in NORM_FAULTS if fault.operator.rpartition(":")[2] in emitted]
    if not faults or target == "cpu" or (target != "onnx" and all(runtime.name != "cpu" for runtime in runtimes)):
        return []
    version = installed_version()
    return [
        f"on the CPU provider of ONNX Runtime {version}, {fault.cause}; {fault.fixed_in} and later are right"
        for fault in of_version(faults, version)
    ]


def _show(result: Result, checks: SiteChecks) -> None:
    say("Fused:" if result.fused else "Nothing was fused.")
    for pattern in dict.fromkeys(fusion.pattern for fusion in result.fused):
        fusions = [fusion for fusion in result.fused if fusion.pattern == pattern]
        kinds = Counter(f"{f.operator} with Swish" if f.attributes.get("activation") else f.operator for f in fusions)
        say(f"  {len(fusions):5} {pattern:16} {', '.join(f'{count} {kind}' for kind, count in kinds.items())}")
        if (error := max(fusion.constant_error for fusion in fusions)) > 1e-7:
            say(f"{'':25}its constants were off by up to {error:.1e}, relatively, and are now exact")
        for caveat in {fusion.inexact for fusion in fusions} - {""}:
            say(f"{'':25}inexact: {caveat}")
    if result.refused:
        say("Left alone:")
    for refusal in result.refused:
        say(f"  {refusal.node}, as {refusal.pattern}: {refusal.reason} [{refusal.guard}]")
    for name, count in checks.verified.items():
        say(f"Checked {counted(count, 'distinct site')} {'in' if name == 'float64' else 'on'} {name}.")
