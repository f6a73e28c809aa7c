"""Times one convolution in cuDNN, through PyTorch, and prints JSON.

usage: cudnn_conv.py f32|tf32 N,C,H,W,K,R,S STRIDE PAD DILATION GROUPS

`seconds` is from pinned NCHW host memory to the same. `resident_seconds` leaves the
tensors on the GPU. Each is the better of the two memory formats.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable

import torch  # type: ignore[import-not-found,unused-ignore]

SECONDS = 0.3
BURST = 20

n, c, h, w, k, r, s = map(int, sys.argv[2].split(","))
stride, pad, dilation, groups = map(int, sys.argv[3:7])
torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = sys.argv[1] == "tf32"


def median_seconds(run: Callable[[], object], burst: int) -> float:
    times: list[float] = []
    while len(times) <= 5 or sum(times[1:]) < SECONDS:
        start = time.perf_counter()
        for _ in range(burst):
            run()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) / burst


def measure(layout: torch.memory_format) -> tuple[float, float]:
    images = torch.rand(n, c, h, w).pin_memory()
    filters = torch.rand(k, c // groups, r, s).to("cuda", memory_format=layout)

    def convolve(x: torch.Tensor) -> torch.Tensor:
        return torch.conv2d(x, filters, None, stride, pad, dilation, groups)

    def upload() -> torch.Tensor:
        return images.to("cuda", non_blocking=True).to(memory_format=layout)

    resident = upload()
    results = torch.empty(convolve(resident).shape).pin_memory()
    return (
        median_seconds(lambda: results.copy_(convolve(upload()).contiguous()), 1),
        median_seconds(lambda: convolve(resident), BURST),
    )


through_host, resident = zip(
    measure(torch.contiguous_format), measure(torch.channels_last)
)
print(json.dumps({"seconds": min(through_host), "resident_seconds": min(resident)}))
