"""Times an image model in ONNX Runtime as `convoy bench infer` does, and prints JSON.

usage: onnxruntime_model.py MODEL.onnx THREADS BATCH

ONNX Runtime is told the size of the batch, and folds and fuses all that it can.
"""

import json
import statistics
import sys
import time

import numpy as np
import onnxruntime  # type: ignore[import-untyped]

SECONDS = 3.0
FEWEST_RUNS = 5

threads, batch = map(int, sys.argv[2:4])
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
options.add_free_dimension_override_by_name("batch", batch)
session = onnxruntime.InferenceSession(
    sys.argv[1], options, providers=["CPUExecutionProvider"]
)
random = np.random.default_rng(0)
inputs = {"images": random.uniform(-1, 1, (batch, 3, 224, 224)).astype(np.float32)}
session.run(None, inputs)
times: list[float] = []
while len(times) < FEWEST_RUNS or sum(times) < SECONDS:
    start = time.perf_counter()
    session.run(None, inputs)
    times.append(time.perf_counter() - start)
print(json.dumps({"items_per_s": batch / statistics.median(times)}))
