"""Times a ResNet and some convolutions in cuDNN, through PyTorch, on resident tensors.

usage: cudnn.py cuda|cpu SECONDS NAME=BATCH,SIDE,WIDTH,BLOCKS... LAYER...

A layer is NAME=N,C,H,W,K,R,S,STRIDE,PAD,DILATION,GROUPS. Each timing is printed at once,
as a line of JSON. It is the best of both memory formats, autotuned, and of running
eagerly and as a CUDA graph.
"""

import json
import sys
from functools import partial
from typing import Any

from torch_timing import DEVICE, Work, best_seconds, torch

BURST = 20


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
