"""fusecheck fuse"""

import hashlib
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from onnx import ModelProto

from fusecheck.fusions.driver import Result, fuse_in_place
from fusecheck.fusions.targets import Target

from .. import inputs, models
from ..errors import BadInput
from ..files import check_writable, write_json
from ..judge import judge
from ..pair import Model, Pair
from ..runtimes.runtime import select
from ..validity import checked

FORMAT = 1


class SiteChecks:
    """Judges each distinct site before it is rewritten."""

    def __init__(self, runtimes: Sequence[str], target: str) -> None:
        self.runtimes, self.target = runtimes, target
        self.objections: dict[bytes, str | None] = {}
        self.findings: list[dict[str, object]] = []
        self.verified: Counter[str] = Counter()

    def __call__(self, pattern: str, before: ModelProto, after: ModelProto) -> str | None:
        key = hashlib.sha256(before.SerializeToString() + after.SerializeToString()).digest()
        if key not in self.objections:
            self.objections[key] = self._judge(pattern, Model(before), Model(after))
        return self.objections[key]

    def _judge(self, pattern: str, before: Model, after: Model) -> str | None:
        try:
            [verdict] = judge(
                [Pair(before, after, inputs.made_up(before, rounds=2), target=self.target)], self.runtimes
            )
        except BadInput as error:
            return f"the site could not be checked: {str(error).partition(';')[0]}"
        for fault in verdict.faults:
            self.findings.append(
                {"kind": str(fault.kind), "pattern": pattern, "message": fault.message, "known": fault.known}
            )
            if not fault.known:
                return f"{fault.kind}: {fault.message}"
        if verdict.unjudged:
            return f"the site could not be checked: {verdict.unjudged}"
        self.verified.update(["float64", *(name for name, m in verdict.measurements.items() if not m.not_run)])
        return None


def run(options: Namespace) -> int:
    model = models.load(options.input)
    models.put_in_order(model)
    for path in filter(None, (options.output, options.json)):
        check_writable(path)
    if options.json and options.json.resolve() in (options.input.resolve(), options.output.resolve()):
        raise BadInput(f"cannot write {options.json}: it is also a model of this command")
    checks = SiteChecks(select(options.runtime)[0] if options.runtime else [], options.target)
    target = Target(options.target, options.allow_inexact, options.channels_last)
    try:
        result = fuse_in_place(model.proto, target, folder=model.folder, verify=checks)
    except (IndexError, KeyError, TypeError, ValueError) as error:
        if problem := checked(models.load(options.input)):
            raise BadInput(f"{options.input} is not a valid model: {problem}") from error
        raise
    models.save(model, options.output)
    if options.json:
        report = {"format": FORMAT, "command": "fuse", "input": str(options.input), "output": str(options.output)}
        sites = {"fused": list(map(asdict, result.fused)), "refused": list(map(asdict, result.refused))}
        write_json(
            options.json,
            report | {"target": target.name, **sites, "verified": checks.verified, "findings": checks.findings},
        )
    _show(result, checks)
    print(f"Wrote {options.output}. To compare the whole models, use fusecheck check.")
    return int(any(not finding["known"] for finding in checks.findings))


def _show(result: Result, checks: SiteChecks) -> None:
    print("Fused:" if result.fused else "Nothing was fused.")
    for pattern in dict.fromkeys(fusion.pattern for fusion in result.fused):
        fusions = [fusion for fusion in result.fused if fusion.pattern == pattern]
        kinds = Counter(f.operator + " with Swish" * f.attributes.get("activation", 0) for f in fusions)
        print(f"  {len(fusions):5} {pattern:16} {', '.join(f'{count} {kind}' for kind, count in kinds.items())}")
        if (error := max(fusion.constant_error for fusion in fusions)) > 1e-7:
            print(f"{'':25}its constants were off by up to {error:.1e}, relatively, and are now exact")
        for caveat in {fusion.inexact for fusion in fusions} - {""}:
            print(f"{'':25}inexact: {caveat}")
    if result.refused:
        print("Left alone:")
    for refusal in result.refused:
        print(f"  {refusal.node}, as {refusal.pattern}: {refusal.reason} [{refusal.guard}]")
    for name, count in checks.verified.items():
        print(f"Checked {count} distinct site{'s' * (count != 1)} {'in' if name == 'float64' else 'on'} {name}.")
