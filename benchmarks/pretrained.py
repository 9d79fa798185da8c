"""Public pretrained models, as ONNX files."""

import sys
from pathlib import Path

import no_telemetry  # noqa: F401

import torch
import transformers
from huggingface_hub import hf_hub_download, snapshot_download
from measuring import run


def minilm() -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


class Logits(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager")

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask, use_cache=False).logits


def exported_language_model(name: str, folder: Path) -> Path:
    path, ids, axes = folder / f"{Path(name).name}.onnx", torch.randint(1000, (2, 16)), {0: "batch", 1: "length"}
    if not path.exists():
        example, options = (ids, torch.ones_like(ids)), {"external_data": False, "verbose": False}
        torch.onnx.export(Logits(name).eval(), example, path, dynamic_shapes=(axes, axes), **options)
    return path


def resnet(folder: Path) -> Path:
    import timm

    path, model = folder / "resnet18.onnx", timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    torch.onnx.export(model, (torch.randn(1, 3, 224, 224),), path, external_data=False, verbose=False)
    return path


def whisper_encoder(folder: Path) -> Path:
    path, model = folder / "whisper.onnx", transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    torch.onnx.export(model.eval(), (torch.randn(1, 80, 3000),), path, external_data=False, verbose=False)
    return path


SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


class WithPast(torch.nn.Module):
    def __init__(self, model: transformers.PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, past):
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        logits = self.model(
            input_ids, attention_mask=attention_mask, position_ids=position_ids, past_key_values=cache
        ).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def exported_with_past(model: transformers.PreTrainedModel, path: Path) -> Path:
    config, ids = model.config, torch.randint(50, (2, 3))
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    names = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]
    past, tokens = [torch.randn(2, heads, 5, width, dtype=model.dtype) for _ in names], {0: "batch", 1: "length"}
    torch.onnx.export(
        WithPast(model).eval(),
        (ids, torch.ones(2, 8, dtype=torch.long), torch.arange(5, 8).repeat(2, 1), past),
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{name}" for name in names)],
        output_names=["logits", *(f"present.{name}" for name in names)],
        dynamic_shapes=(tokens, {0: "batch", 1: "total"}, tokens, [{0: "batch", 2: "past"}] * len(names)),
        opset_version=18,
        verbose=False,
    )
    return path


def smollm(folder: Path) -> Path:
    if not (path := folder / "smollm.onnx").exists():
        exported_with_past(transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32), path)
    return path


def genai_smollm(folder: Path, precision: str) -> Path:
    """As onnxruntime-genai's builder makes it for the CPU."""
    if not (path := folder / f"genai-{precision}" / "model.onnx").exists():
        options = (
            "-i",
            snapshot_download(SMOLLM, allow_patterns=["*.json", "*.txt", "model.safetensors"]),
            "-p",
            precision,
        )
        run(
            sys.executable,
            "-m",
            "onnxruntime_genai.models.builder",
            *options,
            "-e",
            "cpu",
            "-o",
            path.parent,
            folder=folder,
        )
    return path


def piper() -> Path:
    return Path(hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"))


def kokoro() -> Path:
    return Path(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
