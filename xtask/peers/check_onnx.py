"""Checks `convoy infer` against ONNX Runtime.

usage: check_onnx.py CONVOY MODEL...

A MODEL is an .onnx file, or a Hugging Face name with onnx/model.onnx.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import onnxruntime  # type: ignore[import-untyped]

BOUND = 1e-4
# With a batch of 2, the last is not full.
ITEMS, TOKENS = 3, 21


def made_up(name: str, random: np.random.Generator) -> Any:
    if name == "images":
        return random.standard_normal((ITEMS, 3, 224, 224), np.float32)
    if name == "attention_mask":
        lengths = random.integers(5, TOKENS, (ITEMS, 1))
        return (np.arange(TOKENS) < lengths).astype(np.int64)
    return random.integers(0, 1000 if name == "input_ids" else 2, (ITEMS, TOKENS))


def error_of(model: str, folder: Path) -> float:
    """The largest difference, over ONNX Runtime's largest value."""
    is_file = model.endswith(".onnx")
    path = (
        model if is_file else huggingface_hub.hf_hub_download(model, "onnx/model.onnx")
    )
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    random = np.random.default_rng(0)
    inputs = {port.name: made_up(port.name, random) for port in session.get_inputs()}
    for name, array in inputs.items():
        np.save(folder / f"{name}.npy", array)
    command = [sys.argv[1], "infer", "--quiet", "--batch", "2", "--model", model]
    command += ["--input", *(f"{name}={folder / name}.npy" for name in inputs)]
    command += ["--output", str(folder / "output.npy")]
    if subprocess.run(command, check=False).returncode:
        return np.inf
    ours, theirs = np.load(folder / "output.npy"), session.run(None, inputs)[0]
    if ours.shape != theirs.shape:
        return np.inf
    return float(np.abs(ours - theirs).max() / np.abs(theirs).max())


failures = 0
for model in sys.argv[2:]:
    with tempfile.TemporaryDirectory() as scratch:
        error = error_of(model, Path(scratch))
    failures += not error <= BOUND
    verdict = "" if error <= BOUND else "  FAILS"
    print(f"{Path(model).name:<44}{error:>9.1e}{verdict}", flush=True)
sys.exit(f"{failures} model(s) differ by over {BOUND}" if failures else 0)
