"""Models as people ship them, with no inputs given: the verdict, time and memory. shipped.py FOLDER

FOLDER keeps the exported models between runs.
"""

import json
import sys
from pathlib import Path

import no_telemetry  # noqa: F401

import pretrained
from measuring import FUSECHECK, VERDICTS, cost, header, row, run


def judged(title: str, folder: Path, *arguments: object) -> None:
    spent = cost(FUSECHECK, *arguments, "--runtime", "cpu", "--json", path := folder / "report.json", statuses=VERDICTS)
    report = json.loads(path.read_bytes())
    verdict = "; ".join([report["verdict"], *(each["message"] for each in report["findings"]), *report["not_verified"]])
    if loss := report.get("losses", {}).get("logits"):
        verdict += f"; the logits lose {loss['relative']:.0%}, and {loss['top_changed']:.0%} of the top choices change"
    row(title, verdict, f"{spent.seconds:.0f} s", f"{spent.megabytes:,.0f} MB")


def slimmed(path: Path, folder: Path) -> Path:
    run(Path(sys.executable).with_name("onnxslim"), path, result := folder / f"{path.stem}.slim.onnx")
    return result


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(exist_ok=True)
    smollm, piper = pretrained.smollm(folder), pretrained.piper()
    header(("Command", "Verdict", "Time", "Memory"))
    judged("`check` of a Piper voice after onnxslim", folder, "check", piper, slim := slimmed(piper, folder))
    judged("`audit` of that result", folder, "audit", slim)
    run(FUSECHECK, "fuse", smollm, "-o", fused := folder / "smollm.fused.onnx", "--target", "cpu")
    judged("`check` of SmolLM2-135M after `fuse`", folder, "check", smollm, fused)
    judged("`check` of it after onnxslim", folder, "check", smollm, slimmed(smollm, folder))
    judged("`audit` of it", folder, "audit", smollm)
    builds = (pretrained.genai_smollm(folder, precision) for precision in ("fp32", "int4"))
    judged("`check` of genai's int4 build", folder, "check", *builds, "--allow-lossy", "--max-loss", 0.5)
