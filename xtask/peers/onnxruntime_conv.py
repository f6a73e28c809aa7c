"""Times one convolution in ONNX Runtime as `convoy bench conv` does, and prints JSON.

usage: onnxruntime_conv.py THREADS N,C,H,W,K,R,S STRIDE PAD DILATION GROUPS

The filter is a constant, so that the session prepares it once. Input and output are bound in
advance, so that a run neither copies nor allocates them.
"""

import json
import statistics
import sys
import time

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]

SECONDS = 1.0
FEWEST_RUNS = 5

n, c, h, w, k, r, s = map(int, sys.argv[2].split(","))
stride, pad, dilation, groups = map(int, sys.argv[3:7])
random = np.random.default_rng(0)
images = random.uniform(-1, 1, (n, c, h, w)).astype(np.float32)
filters = random.uniform(-1, 1, (k, c // groups, r, s)).astype(np.float32)

node = onnx.helper.make_node(
    "Conv",
    ["x", "w"],
    ["y"],
    strides=[stride] * 2,
    pads=[pad] * 4,
    dilations=[dilation] * 2,
    group=groups,
)
graph = onnx.helper.make_graph(
    [node],
    "conv",
    [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, images.shape)],
    [onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
    [onnx.numpy_helper.from_array(filters, "w")],
)
model = onnx.helper.make_model_gen_version(
    graph, opset_imports=[onnx.helper.make_opsetid("", 17)]
)


def median_seconds(level: onnxruntime.GraphOptimizationLevel) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(sys.argv[1])
    options.graph_optimization_level = level
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    output = session.run(None, {"x": images})[0]
    binding = session.io_binding()
    binding.bind_cpu_input("x", images)
    binding.bind_ortvalue_output("y", onnxruntime.OrtValue.ortvalue_from_numpy(output))
    session.run_with_iobinding(binding)
    times: list[float] = []
    while len(times) < FEWEST_RUNS or sum(times) < SECONDS:
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


# The highest level converts to a blocked layout and back, which does not always pay.
levels = onnxruntime.GraphOptimizationLevel
blocked = median_seconds(levels.ORT_ENABLE_ALL)
plain = median_seconds(levels.ORT_ENABLE_EXTENDED)
print(json.dumps({"blocked_seconds": blocked, "plain_seconds": plain}))
