"""Public pretrained models, as ONNX files."""

from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download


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
    example = ids, torch.ones_like(ids)
    torch.onnx.export(
        Logits(name).eval(), example, path, dynamic_shapes=(axes, axes), external_data=False, verbose=False
    )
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
