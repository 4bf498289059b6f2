"""The models that are timed, as PyTorch modules and as ONNX files."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers as hf
from platformdirs import user_cache_path

Inputs = dict[str, torch.Tensor]


def text(batch: int, length: int) -> Inputs:
    ids = torch.randint(5, 1000, (batch, length), generator=torch.Generator().manual_seed(0))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def signal(name: str, *shape: int) -> Inputs:
    return {name: torch.randn(shape, generator=torch.Generator().manual_seed(0))}


def images(batch: int) -> Inputs:
    return signal("pixel_values", batch, 3, 224, 224)


@dataclass(frozen=True)
class Network:
    """Its batch is symbolic, and so is the length of a text."""

    name: str
    make: Callable[[], torch.nn.Module]

    def module(self) -> torch.nn.Module:
        torch.manual_seed(0)
        return self.make().eval().requires_grad_(False)

    def onnx_file(self, inputs: Inputs) -> Path:
        """Exporting takes longer than all the rest, so the file is kept."""
        path = user_cache_path("tenloom-benchmarks", ensure_exists=True) / f"{self.name}.onnx"
        if not path.exists():
            pair = {name: torch.cat([x, x]) for name, x in inputs.items()}  # One would be fixed.
            options = {"kwargs": pair, "dynamic_shapes": symbolic(inputs), "verbose": False}
            torch.onnx.export(self.module(), (), path, **options)
        return path


def symbolic(inputs: Inputs) -> dict[str, dict[int, str]]:
    return {
        name: {0: "batch", 1: "length"} if "input_ids" in inputs else {0: "batch"}
        for name in inputs
    }


def pretrained(name: str, kind: str = "AutoModel", **options: object) -> Network:
    return Network(
        name.partition("/")[2], lambda: getattr(hf, kind).from_pretrained(name, **options)
    )


def _mobilenet() -> torch.nn.Module:
    # The usual initial weights would shrink the activations to nothing.
    config = hf.MobileNetV2Config(num_labels=1000, initializer_range=0.17)
    return hf.MobileNetV2ForImageClassification(config)


MINILM = pretrained("sentence-transformers/all-MiniLM-L6-v2")
RESNET = pretrained("microsoft/resnet-50", "AutoModelForImageClassification")
VIT = pretrained("google/vit-base-patch16-224", "AutoModelForImageClassification")

# The compiler's rules were worked out on these.
TUNED_ON = [
    ("MiniLM, 1x24", MINILM, text(1, 24)),
    ("MiniLM, 16x96", MINILM, text(16, 96)),
    ("ResNet-50", RESNET, images(1)),
    ("MobileNetV2", Network("mobilenet-v2", _mobilenet), images(1)),
    ("ViT-B/16", VIT, images(1)),
    ("RegNetY-4GF", Network("regnet", lambda: hf.RegNetModel(hf.RegNetConfig())), images(1)),
    (
        "PoolFormer-S12",
        Network("poolformer", lambda: hf.PoolFormerModel(hf.PoolFormerConfig())),
        images(1),
    ),
]

# No kernel of these was looked at before they were timed.
UNSEEN = [
    ("MPNet, 2x48", pretrained("sentence-transformers/all-mpnet-base-v2"), text(2, 48)),
    (
        "OPT-125M, 1x64",
        Network("opt", lambda: hf.OPTModel(hf.OPTConfig(use_cache=False))),
        text(1, 64),
    ),
    ("DINOv2-S", pretrained("facebook/dinov2-small"), images(1)),
    (
        "ConvNeXt V2 nano",
        Network(
            "convnext-v2",
            lambda: hf.ConvNextV2Model(
                hf.ConvNextV2Config(hidden_sizes=[80, 160, 320, 640], depths=[2, 2, 8, 2])
            ),
        ),
        images(1),
    ),
    (
        "Audio spectrogram transformer, 2.5 s",
        Network("ast", lambda: hf.ASTModel(hf.ASTConfig(max_length=256, num_hidden_layers=6))),
        signal("input_values", 1, 256, 128),
    ),
]
