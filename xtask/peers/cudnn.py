"""Times a ResNet and some convolutions in cuDNN, through PyTorch, on resident tensors.

usage: cudnn.py cuda|cpu SECONDS NAME=BATCH,SIDE,WIDTH,BLOCKS... LAYER...

A layer is NAME=N,C,H,W,K,R,S,STRIDE,PAD,DILATION,GROUPS. Each timing is printed at once,
as a line of JSON. It is the best of both memory formats, autotuned, and of running
eagerly and as a CUDA graph. `cpu` is only there to try this script without a GPU.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

NO_PEER = 3
BURST = 20

try:
    import torch  # type: ignore[import-not-found,unused-ignore]
except ImportError:
    print("this Python has no PyTorch", file=sys.stderr)
    sys.exit(NO_PEER)

DEVICE, SECONDS = sys.argv[1], float(sys.argv[2])
IS_CUDA = DEVICE == "cuda"
if IS_CUDA and not torch.cuda.is_available():
    print("this PyTorch finds no CUDA device", file=sys.stderr)
    sys.exit(NO_PEER)

Work = Callable[[], object]


def median_seconds(work: Work, burst: int) -> float:
    times: list[float] = []
    while len(times) <= 5 or sum(times[1:]) < SECONDS:
        start = time.perf_counter()
        for _ in range(burst):
            work()
        if IS_CUDA:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) / burst


def best_seconds(work: Work, burst: int) -> float:
    # This also autotunes, which must not happen during a capture.
    eager = median_seconds(work, burst)
    if not IS_CUDA:
        return eager
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(burst):
            work()
    return min(eager, median_seconds(graph.replay, 1) / burst)


def random(layout: Any, *shape: int) -> Any:
    """With the variance that keeps a filter's outputs as large as its inputs."""
    values = (
        torch.randn(*shape, device=DEVICE) / (shape[1] * shape[2] * shape[3]) ** 0.5
    )
    return values.contiguous(memory_format=layout)


def layer(sizes: list[int], layout: Any) -> Work:
    n, c, h, w, k, r, s, stride, pad, dilation, groups = sizes
    images, filters = random(layout, n, c, h, w), random(layout, k, c // groups, r, s)
    return partial(torch.conv2d, images, filters, None, stride, pad, dilation, groups)


def resnet(sizes: list[int], layout: Any) -> Work:
    """With its batch norms folded into the filters, as Convoy has them."""
    batch, side, width, *stages = sizes

    def unit(filters: int, channels: int, taps: int, stride: int = 1) -> Any:
        weights = random(layout, filters, channels, taps, taps)
        bias = torch.rand(filters, device=DEVICE)
        return lambda x: torch.conv2d(x, weights, bias, stride, taps // 2)

    stem, channels, blocks = unit(width, 3, 7, 2), width, []
    for stage, count in enumerate(stages):
        inner = width << stage
        for index in range(count):
            stride = 2 if stage > 0 and index == 0 else 1
            shortcut = unit(4 * inner, channels, 1, stride) if index == 0 else None
            first, second = unit(inner, channels, 1), unit(inner, inner, 3, stride)
            blocks.append((shortcut, first, second, unit(4 * inner, inner, 1)))
            channels = 4 * inner
    classifier, images = unit(1000, channels, 1), random(layout, batch, 3, side, side)

    def forward() -> object:
        x = torch.nn.functional.max_pool2d(stem(images).relu_(), 3, 2, 1)
        for shortcut, first, second, third in blocks:
            residual = shortcut(x) if shortcut else x
            x = third(second(first(x).relu_()).relu_()).add_(residual).relu_()
        return classifier(x.mean((2, 3), keepdim=True))

    return forward


torch.set_grad_enabled(False)
torch.backends.cudnn.benchmark = True
LAYOUTS = (torch.contiguous_format, torch.channels_last)
JOBS = [(layer, BURST, it) for it in sys.argv[4:]] + [(resnet, 1, sys.argv[3])]
for precision in ("f32", "tf32"):
    torch.backends.cudnn.allow_tf32 = precision == "tf32"
    for build, burst, argument in JOBS:
        name, numbers = argument.split("=")
        sizes = [int(number) for number in numbers.split(",")]
        seconds = min(best_seconds(build(sizes, it), burst) for it in LAYOUTS)
        line = {"name": name, "precision": precision, "seconds": seconds}
        print(json.dumps(line), flush=True)
version = torch.backends.cudnn.version()
print(f"PyTorch {torch.__version__} on {DEVICE}, cuDNN {version}", file=sys.stderr)
