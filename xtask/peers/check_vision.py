"""Checks `convoy classify` against transformers, with real weights and on real photos.

usage: check_vision.py CONVOY FOLDER
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

MODELS = ["google/vit-base-patch16-224", "facebook/dinov2-small"]
# Decoding and resizing differ from Pillow's by rounding.
BOUNDS = {"cropped by transformers": 1e-4, "from the photos": 2e-2}


def error_of(arguments: list[Any], features: Any, shares: Any, folder: Path) -> float:
    """Of the features, over the largest of them, and of the likeliest classes' probabilities."""
    command = [sys.argv[1], "classify", "--json", "--quiet", *arguments]
    command += ["--features", folder / "features.npy"]
    lines = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    difference = np.abs(np.load(folder / "features.npy") - features)
    errors = [difference.max() / np.abs(features).max()]
    for line, own in zip(lines.splitlines(), shares):
        top = json.loads(line)["top"]
        errors.append(top[0]["index"] != own.argmax())
        errors += [abs(it["probability"] - own[it["index"]]) for it in top]
    return float(max(errors))


def errors_of(name: str, folder: Path) -> list[float]:
    paths = sorted(Path(sys.argv[2]).iterdir())
    photos = [Image.open(path).convert("RGB") for path in paths]
    config = transformers.AutoConfig.from_pretrained(name)
    model = getattr(transformers, config.architectures[0]).from_pretrained(name)
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    with torch.no_grad():
        pixels = processor(photos, return_tensors="pt").pixel_values
        features = model.base_model(pixels).last_hidden_state[:, 0]
        has_head = hasattr(model, "classifier")
        shares = model.classifier(features).softmax(-1).numpy() if has_head else []

    crops = processor(photos, do_rescale=False, do_normalize=False).pixel_values
    cropped = [folder / f"{at}.png" for at in range(len(crops))]
    for crop, path in zip(crops, cropped):
        Image.fromarray(np.asarray(crop, np.uint8).transpose(1, 2, 0)).save(path)
    ways: list[list[Any]] = [[*cropped, "--resize", str(pixels.shape[-1])], paths]
    return [
        error_of(["--model", name, *it], features.numpy(), shares, folder)
        for it in ways
    ]


for model_name in MODELS:
    with tempfile.TemporaryDirectory() as scratch:
        found = errors_of(model_name, Path(scratch))
    for error, (way, bound) in zip(found, BOUNDS.items()):
        print(f"{model_name + ', ' + way:<56}{error:>9.1e}", flush=True)
        if not error <= bound:
            sys.exit(f"that is over {bound}")
