"""Whether fusing pays: latency in a default CPU session with one thread. latency.py FOLDER [DECODER.onnx...]

FOLDER keeps the exported models between runs.
"""

import sys
from functools import partial
from pathlib import Path

import no_telemetry  # noqa: F401

import numpy as np
import onnxruntime
from measuring import FUSECHECK, best, header, row, run

ROUNDS = 15


def session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


def feed(loaded: onnxruntime.InferenceSession, batch: int, tokens: int, past: int, padding: int = 0) -> dict:
    """The last sample is padded on the left."""
    random, mask = np.random.default_rng(0), np.ones((batch, past + tokens), np.int64)
    mask[-1, :padding] = 0
    ids, positions = random.integers(0, 50, (batch, tokens)), np.maximum(mask.cumsum(1) - 1, 0)[:, past:]
    given = {"input_ids": ids, "attention_mask": mask, "position_ids": positions, "token_type_ids": 0 * ids}

    def cache(shape: list) -> np.ndarray:
        return random.standard_normal(
            (batch, shape[1], past, shape[3] if isinstance(shape[3], int) else 64), np.float32
        )

    return {
        entry.name: given[entry.name] if entry.name in given else cache(entry.shape) for entry in loaded.get_inputs()
    }


def compare(title: str, path: Path, folder: Path, *sizes: tuple[int, int, int], peer: Path | None = None) -> None:
    run(FUSECHECK, "fuse", path, "-o", fused := folder / f"{path.stem}.fused.onnx", "--target", "cpu")
    sessions = [*map(session, filter(None, (path, fused, peer)))]
    padded = feed(sessions[0], 2, 9, 0, padding=4)
    old, new = (each.run(None, padded)[0] for each in sessions[:2])
    for size in sizes:
        times = best(*(partial(each.run, None, feed(each, *size)) for each in sessions), rounds=ROUNDS)
        ratios = [f"{seconds / times[0]:.2f}×" for seconds in times[1:]]
        shape = f"{size[0]} × {size[1]}" + (f", past {size[2]:,}" if size[2] else "")
        gap = f"{np.abs(new - old).max() / np.abs(old).max():.0e}"
        row(title, shape, f"{times[0] * 1e3:.3g} ms", ratios[0], "".join(ratios[1:]), gap)


if __name__ == "__main__":
    import pretrained

    (folder := Path(sys.argv[1])).mkdir(exist_ok=True)
    header(("Model", "Tokens", "Original", "Fused", "genai's build", "Difference on a left-padded prompt"))
    for name in sys.argv[2:]:
        compare(Path(name).name, Path(name), folder, (1, 1, 2048), (1, 256, 0))
    genai = pretrained.genai_smollm(folder, "fp32")
    compare("SmolLM2-135M", pretrained.smollm(folder), folder, (1, 1, 1024), (1, 256, 0), peer=genai)
    compare("all-MiniLM-L6-v2", pretrained.minilm(), folder, (2, 128, 0))
    compare("distilgpt2", pretrained.exported_language_model("distilbert/distilgpt2", folder), folder, (2, 128, 0))
