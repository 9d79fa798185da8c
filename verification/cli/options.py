"""The commands and their options."""

import argparse

EXIT_STATUS = (
    "exit status: 0 passed, 1 findings, 2 bad usage or input, beyond a limit or an internal error, "
    "3 a required runtime is unavailable, 4 not verified"
)
INPUTS = "an .npz, .npy or .pb file, Polygraphy's .json or a test_data_set folder; repeat it for more (made up)"
SUBJECTS = (
    "builtin (default), ort, ort-directml, ort-webgpu, ort-transformers, ort-python, ort-quantization, onnxscript, "
    "onnxslim, onnxsim, onnxoptimizer, onnx-upgrade, onnx-downgrade, ort-float16, ort-int8, module:function, "
    "file.py:function, file.py:RULES for onnxscript rules, or a command with {input} and {output}"
)


def path(text: str) -> object:
    from pathlib import Path

    return Path(text)


def count(text: str) -> int:
    if int(text) < 0:
        raise ValueError
    return int(text)


def dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name:
        raise ValueError
    return name, count(size)


def interval(text: str) -> tuple[str, tuple[float, float]]:
    name, _, ends = text.rpartition("=")
    low, high = (int(end) if end.removeprefix("-").isdecimal() else float(end) for end in ends.split(":"))
    if not name:
        raise ValueError
    return name, (low, high)


def duration(text: str) -> float:
    unit = {"s": 1, "m": 60, "h": 3600}.get(text[-1:])
    return positive(text[:-1] if unit else text) * (unit or 1)


def fraction(text: str) -> float:
    return positive(text[:-1]) / 100 if text.endswith("%") else positive(text)


def positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError
    return float(text)


def parser() -> argparse.ArgumentParser:
    main = argparse.ArgumentParser(
        "fusecheck", description="Verify ONNX graph fusions, on real DirectML.", epilog=EXIT_STATUS
    )
    main.add_argument("--version", action="store_true", help="print the version")
    commands = main.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", epilog=EXIT_STATUS
        )

    certify = command("certify", "judge an optimizer, or a runtime's kernels, on a fixed set of generated graphs")
    fuzz = command("fuzz", "search for an optimizer's faults, or a runtime's, for a given time")
    fuse = command("fuse", "fuse a model, checking each site first")
    check = command("check", "judge any tool's rewrite of a model")
    audit = command("audit", "run one model as an application does, and find what makes its numbers wrong")
    replay = command("replay", "run saved findings again")
    setup = command("setup", "prepare a software device for a runtime, on Linux without a GPU")
    command("doctor", "say what can run here, and how to get the rest")

    setup.add_argument("runtime", metavar="RUNTIME", help="directml or webgpu")
    setup.add_argument("--system-packages", action="store_true", help="install those that are missing, with sudo")
    for gate in certify, fuzz, check:
        gate.add_argument("--strict", action="store_true", help="DirectML must be there, unless runtimes are named")
    for limited in check, audit, fuse:
        add = limited.add_argument
        add("--timeout", type=duration, default=3600.0, metavar="TIME", help="give up after this long (1h)")
        add("--memory", type=positive, metavar="GB", help="give up beyond this (90%% of the machine's)")
    certify.add_argument(
        "--examples",
        type=count,
        metavar="N",
        help="random variants of each pattern, besides the fixed cases (200; 0 with --kernels)",
    )
    certify.add_argument(
        "--baseline", type=path, metavar="FILE", help="fail only on what is worse than this file accepts"
    )
    certify.add_argument("--update-baseline", action="store_true", help="write that file from this run")
    fuzz.add_argument("--time", type=duration, required=True, help="such as 90s, 10m or 2h")
    for campaign in certify, fuzz:
        add = campaign.add_argument
        add("--kernels", action="store_true", help="test a runtime's kernels; a pattern is then an operator")
        add("--subject", default="builtin", metavar="S", help=SUBJECTS)
        add(
            "--from",
            dest="sources",
            type=path,
            action="extend",
            nargs="+",
            default=[],
            metavar="PATH",
            help="try the graphs around these models, or around those in these folders",
        )
        add(
            "--pattern",
            action="append",
            default=[],
            metavar="P",
            help="a pattern, a family, or a Python file that declares patterns (all patterns; in fuzz, families too)",
        )
        add(
            "--claim",
            action="append",
            default=[],
            metavar="P",
            help="fail if a valid variant of this pattern is not fused",
        )
        add("--seed", type=int, metavar="N", help="0 for certify, a new one each time for fuzz")
        add("--out", type=path, default="findings", metavar="DIR", help="where reproducers go (findings)")
        add("--workers", type=count, default=0, metavar="N", help="processes (one for each core)")
        add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster instead")
        add("--timeout", type=duration, default=10.0, metavar="TIME", help="the subject's limit for one model (10s)")
        add("--memory", type=positive, default=2.0, metavar="GB", help="the subject's memory limit (2)")
        add("--junit", type=path, metavar="F", help="write JUnit XML")
        add("--html", type=path, metavar="F", help="write a self-contained page")
        add("--markdown", type=path, metavar="F", help="write a summary for a CI page")

    fuse.add_argument("input", type=path, metavar="IN.onnx")
    fuse.add_argument("-o", "--output", type=path, required=True, metavar="OUT.onnx")
    fuse.add_argument(
        "--target",
        choices=["directml", "webgpu", "cpu", "onnx"],
        default="directml",
        help="what must run the result (directml)",
    )
    fuse.add_argument(
        "--allow-inexact", action="store_true", help="use kernels with a known deviation, such as DirectML's FastGelu"
    )
    fuse.add_argument("--channels-last", action="store_true", help="wrap each GroupNorm in Transposes")
    fuse.add_argument(
        "--share-weights", action="store_true", help="let the output read the input's data files, instead of a copy"
    )
    check.add_argument("before", type=path, metavar="BEFORE.onnx")
    check.add_argument("after", type=path, metavar="AFTER.onnx")
    check.add_argument(
        "--dropped", action="append", default=[], metavar="NAME", help="an input or output that AFTER may lack"
    )
    check.add_argument("--repair", type=path, metavar="OUT.onnx", help="write AFTER with its faulty regions put back")
    audit.add_argument("model", type=path, metavar="MODEL.onnx")
    audit.add_argument("--repair", type=path, metavar="OUT.onnx", help="write the model with its guilty nodes respelt")
    audit.add_argument("--strict", action="store_true", help="DirectML must be there, as it must by default")
    audit.add_argument(
        "--steps", type=count, default=0, metavar="N", help="call one session this often, feeding presents back"
    )
    audit.add_argument(
        "--share-cache",
        action=argparse.BooleanOptionalAction,
        help="keep each past and its present in one buffer (as genai_config.json beside the model says)",
    )
    for regional in check, audit:
        add = regional.add_argument
        add("--allow-lossy", action="store_true", help="allow what float16 or quantization loses")
        add(
            "--max-loss", type=fraction, metavar="FRACTION", help="the most that an output may then lose, up to 1 (0.1)"
        )
        add("--inputs", type=path, action="append", default=[], metavar="PATH", help=INPUTS)
        add("--dim", type=dimension, action="append", default=[], metavar="NAME=N", help="fix an open dimension")
        add("--own-sizes", action="store_true", help="run kernels only at the sizes of the inputs")
        add("--range", type=interval, action="append", default=[], metavar="NAME=LOW:HIGH", help="bound an input")
        add("--out", type=path, metavar="DIR", help="save the faulty nodes as a reproducer")
        add("--html", type=path, metavar="F", help="write a self-contained page")
        add("--loop-trips", type=count, default=100_000, metavar="N", help="the most for one Loop (100000)")
    replay.add_argument("folders", type=path, nargs="+", metavar="FOLDER", help="a reproducer, or a folder of them")
    replay.add_argument("--subject", metavar="S", help="the subject to run; needed if the finding names your own code")
    replay.add_argument("--runtime", action="append", default=[], metavar="R", help="in place of the finding's own")
    for judging, default in (
        (certify, "those available"),
        (fuzz, "those available"),
        (check, "those available"),
        (audit, "directml"),
        (fuse, "none"),
    ):
        summary = f"directml, webgpu, cpu or another provider, with @PYTHON for another environment's ({default})"
        judging.add_argument("--runtime", action="append", default=[], metavar="R", help=summary)
        judging.add_argument("--json", type=path, metavar="F", help="write the result as JSON")
    return main
