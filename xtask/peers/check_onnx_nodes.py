"""Runs ONNX's own node tests, from its package, through `convoy infer`.

usage: check_onnx_nodes.py CONVOY [PATTERN]

A test must pass, unless Convoy refuses it for one of the limits that the manual states.
"""

import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

# A pattern in Convoy's refusal, and the limit that it stands for.
LIMITS = {
    "unsupported operator": "another operator",
    "is no tensor": "sequences and optionals",
    "the oldest that can be run": "an opset before 9",
    "strings are not|the data type": "strings, and numbers of 8 bits or fewer that are no bytes",
    "training is not": "training",
    r"\(Attention\).*(KV cache|number 4|window_size)": "Attention's cache, scores and windows",
    r"\(MaxPool\).*number 2": "MaxPool's indices",
    "tf_crop_and_resize": "Resize with cropping",
}

# It counts what `ceil_mode` overhangs as padding. PyTorch and ONNX Runtime do not, and
# transformers' EfficientNet depends on that.
DISPUTED = (
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)


def as_array(value: Any) -> Any:
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else value


def storable(value: Any) -> Any:
    """As an .npy file can hold it. Convoy refuses the model of any other before it reads that."""
    dtype = (
        value.dtype if isinstance(value, np.ndarray | np.generic) else np.dtype(object)
    )
    if "float" in dtype.name and dtype.name not in ["float16", "float64"]:
        return value.astype(np.float32)
    return value if dtype.kind in "fiub" else np.zeros(1)


def infer(model: onnx.ModelProto, inputs: dict[str, Any], folder: Path) -> str | None:
    """Convoy's refusal, if there is one."""
    if not inputs:
        inputs = {"unused": np.zeros(1, np.float32)}
        kind = onnx.TensorProto.FLOAT
        model.graph.input.append(
            onnx.helper.make_tensor_value_info("unused", kind, [1])
        )
    onnx.save(model, folder / "model.onnx")
    command = [sys.argv[1], "infer", "--backend", "cpu", "--threads", "1"]
    command += ["--model", str(folder / "model.onnx")]
    for at, (name, array) in enumerate(inputs.items()):
        np.save(folder / f"x{at}.npy", storable(array))
        command += ["--input", f"{name}={folder}/x{at}.npy"]
    for at in range(len(model.graph.output)):
        command += ["--output", f"{folder}/y{at}.npy"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    return run.stderr.strip() if run.returncode else None


def verdict(case: TestCase, folder: Path) -> str:
    assert case.model and case.data_sets
    model, (given, expected) = case.model, case.data_sets[0]
    inputs = {port.name: as_array(x) for port, x in zip(model.graph.input, given)}
    while refusal := infer(model, inputs, folder):
        # The tests pass weights and shapes as inputs, where a real model has constants.
        needed = re.search(r"its input (\S+) must be a constant", refusal)
        if not needed or needed[1] not in inputs:
            limits = (limit for it, limit in LIMITS.items() if re.search(it, refusal))
            return next((f"refused: {it}" for it in limits), f"FAILS: {refusal}")
        array = np.asarray(inputs.pop(needed[1]))
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, needed[1]))
    for at, theirs in enumerate(map(as_array, expected)):
        ours = np.load(folder / f"y{at}.npy")
        if theirs.dtype.kind in "iub":
            agrees = ours.dtype == theirs.dtype and np.array_equal(ours, theirs)
        else:
            # What is expected in 16 bits has been rounded to those, at each step.
            bounds = (case.rtol, 1e-6) if theirs.itemsize > 2 else (2e-2, 1e-2)
            agrees = ours.shape == theirs.shape and np.allclose(
                ours, theirs.astype(np.float32), *bounds, equal_nan=True
            )
        if not agrees and case.name == DISPUTED:
            return "differs, as ONNX Runtime does"
        if not agrees:
            return f"FAILS: output {at} differs"
    return "passes"


def run(case: TestCase) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        outcome = verdict(case, Path(scratch))
    if outcome.startswith("FAILS"):
        print(case.name, outcome, flush=True)
    return outcome.partition(":")[0] if outcome.startswith("FAILS") else outcome


with warnings.catch_warnings(action="ignore"):
    cases = collect_testcases(None)
# Those that are expanded spell an operator out in others, and are no tests of one node.
cases = [case for case in cases if "_expanded" not in case.name]
cases = [case for case in cases if all(re.search(it, case.name) for it in sys.argv[2:])]
with ThreadPoolExecutor(4) as pool:
    outcomes = Counter(pool.map(run, cases))
for outcome, count in outcomes.most_common():
    print(f"{count:>5}  {outcome}")
sys.exit(outcomes["FAILS"] > 0 or not outcomes["passes"])
