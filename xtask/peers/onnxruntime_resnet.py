"""Times a ResNet in ONNX Runtime as `convoy bench classify` does, and prints JSON.

usage: onnxruntime_resnet.py MODEL THREADS BATCH

MODEL is a Hugging Face name, of a bottleneck ResNet in the naming of transformers. The graph is
built for the one batch size, and ONNX Runtime folds and fuses all that it can.
"""

import json
import statistics
import sys
import time

import huggingface_hub
import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
import safetensors.numpy

SECONDS = 3.0
FEWEST_RUNS = 5

threads, batch = map(int, sys.argv[2:4])
weights = safetensors.numpy.load_file(
    huggingface_hub.hf_hub_download(sys.argv[1], "model.safetensors")
)
nodes: list[onnx.NodeProto] = []


def node(kind: str, inputs: list[str], **attributes: int | list[int]) -> str:
    output = f"value{len(nodes)}"
    nodes.append(onnx.helper.make_node(kind, inputs, [output]))
    nodes[-1].attribute.extend(
        onnx.helper.make_attribute(*a) for a in attributes.items()
    )
    return output


def unit(module: str, value: str, stride: int = 1) -> str:
    filters = f"{module}.convolution.weight"
    pads = [weights[filters].shape[2] // 2] * 4
    value = node("Conv", [value, filters], strides=[stride] * 2, pads=pads)
    parts = ["weight", "bias", "running_mean", "running_var"]
    norm = [f"{module}.normalization.{part}" for part in parts]
    return node("BatchNormalization", [value, *norm])


def bottleneck(module: str, value: str, stride: int) -> str:
    shortcut = value
    if f"{module}.shortcut.convolution.weight" in weights:
        shortcut = unit(f"{module}.shortcut", value, stride)
    value = node("Relu", [unit(f"{module}.layer.0", value)])
    value = node("Relu", [unit(f"{module}.layer.1", value, stride)])
    return node("Relu", [node("Add", [unit(f"{module}.layer.2", value), shortcut])])


value = node("Relu", [unit("resnet.embedder.embedder", "x", 2)])
value = node("MaxPool", [value], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
for stage in range(4):
    prefix = f"resnet.encoder.stages.{stage}.layers."
    depth = len({name.split(".")[5] for name in weights if name.startswith(prefix)})
    for block in range(depth):
        value = bottleneck(f"{prefix}{block}", value, 2 if stage and not block else 1)
value = node("Flatten", [node("GlobalAveragePool", [value])])
logits = node("Gemm", [value, "classifier.1.weight", "classifier.1.bias"], transB=1)

images = (
    np.random.default_rng(0).uniform(-1, 1, (batch, 3, 224, 224)).astype(np.float32)
)
used = {name for each in nodes for name in each.input} & weights.keys()
graph = onnx.helper.make_graph(
    nodes,
    "resnet",
    [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, images.shape)],
    [onnx.helper.make_tensor_value_info(logits, onnx.TensorProto.FLOAT, None)],
    [onnx.numpy_helper.from_array(weights[name], name) for name in used],
)
model = onnx.helper.make_model_gen_version(
    graph, opset_imports=[onnx.helper.make_opsetid("", 17)]
)

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
session = onnxruntime.InferenceSession(
    model.SerializeToString(), options, providers=["CPUExecutionProvider"]
)
session.run(None, {"x": images})
times: list[float] = []
while len(times) < FEWEST_RUNS or sum(times) < SECONDS:
    start = time.perf_counter()
    session.run(None, {"x": images})
    times.append(time.perf_counter() - start)
print(json.dumps({"images_per_s": batch / statistics.median(times)}))
