"""What the scripts that time PyTorch share. Their first arguments are cuda|cpu SECONDS.

`cpu` is only there to try them without a GPU.
"""

import statistics
import sys
import time
from collections.abc import Callable

__all__ = ["DEVICE", "IS_CUDA", "Work", "best_seconds", "torch"]

NO_PEER = 3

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

torch.set_grad_enabled(False)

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
