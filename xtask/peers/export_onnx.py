"""Exports image and text models to ONNX, with random weights and norms.

usage: export_onnx.py FOLDER families|timed

`families` has a small model of each family from timm, torchvision or transformers, by each of
PyTorch's two exporters. `timed` has the five that the benchmark runs. A file that is there stays.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
import transformers

TIMED = [
    "resnet50",
    "mobilenetv3_large_100",
    "efficientnet_b0",
    "convnext_tiny",
    "vit_base_patch16_224",
]
TIMM: dict[str, dict[str, int]] = {
    "resnet18": {},
    "mobilenetv2_050": {},
    "mobilenetv3_small_100": {},
    "tf_efficientnet_b0": {},
    "convnext_atto": {},
    "convnextv2_atto": {},
    "densenet121": {},
    "inception_v3": {},
    "vgg11_bn": {},
    "vit_tiny_patch16_224": {"depth": 2},
    "vit_small_patch14_dinov2": {"depth": 2, "img_size": 224},
}
TORCHVISION = ["shufflenet_v2_x0_5", "squeezenet1_1"]
ENCODER = {"hidden_size": 96, "num_hidden_layers": 2, "num_attention_heads": 3}
TRANSFORMERS: dict[str, dict[str, Any]] = {
    "ResNet": {"depths": [1, 1, 2, 1], "hidden_sizes": [32, 64, 128, 256]},
    "MobileNetV2": {"depth_multiplier": 0.5},
    "EfficientNet": {
        "width_coefficient": 1.0,
        "depth_coefficient": 1.0,
        "hidden_dim": 1280,
    },
    "ConvNext": {"depths": [1, 1, 2, 1], "hidden_sizes": [24, 48, 96, 192]},
    "ViT": ENCODER,
    "Dinov2": ENCODER | {"image_size": 518},
}
TEXT = ["Bert", "Roberta", "DistilBert"]


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, inner: torch.nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> Any:
        return (self.inner(x) if mask is None else self.inner(x, mask))[0]


def of_transformers(family: str, head: str, **sizes: Any) -> torch.nn.Module:
    config = getattr(transformers, f"{family}Config")(num_labels=100, **sizes)
    return FirstOutput(getattr(transformers, family + head)(config))


def randomise(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
    """Fresh norms and layer scales change nothing, and would hide a fault in folding them."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.squeeze().dim() == 1:
                is_bias = name.endswith("bias")
                parameter.uniform_(*((-0.2, 0.2) if is_bias else (0.5, 1.0)))
        # The norms' statistics become those of real activations.
        model.train()(*inputs)
    model.eval()


def export(path: Path, make: Callable[[], torch.nn.Module], is_text: bool) -> None:
    if path.exists():
        return
    torch.manual_seed(0)
    tokens = torch.randint(5, 1000, (2, 16)), torch.ones(2, 16, dtype=torch.long)
    inputs = tokens if is_text else (torch.randn(2, 3, 224, 224),)
    names = ["input_ids", "attention_mask"] if is_text else ["images"]
    axes = {0: "batch", 1: "tokens"} if is_text else {0: "batch"}
    model = make()
    randomise(model, inputs)
    if path.stem.endswith("dynamo"):
        how: dict[str, Any] = {"dynamic_shapes": [axes] * len(inputs), "verbose": False}
    else:
        how = {"dynamo": False, "dynamic_axes": dict.fromkeys(names, axes)}
    torch.onnx.export(model, inputs, path, input_names=names, **how)


folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
if sys.argv[2] == "timed":
    for name in TIMED:
        export(folder / f"{name}.onnx", partial(timm.create_model, name), False)
    sys.exit()

makers: dict[str, Callable[[], torch.nn.Module]] = {}
for name, sizes in TIMM.items():
    makers[name] = partial(timm.create_model, name, **sizes)
for name in TORCHVISION:
    makers[name] = partial(torchvision.models.get_model, name)
for name, sizes in TRANSFORMERS.items():
    makers[name] = partial(of_transformers, name, "ForImageClassification", **sizes)
for name in TEXT:
    makers[name] = partial(of_transformers, name, "Model", **ENCODER)
for exporter in ["torchscript", "dynamo"]:
    for name, make in makers.items():
        export(folder / f"{name}-{exporter}.onnx", make, name in TEXT)
