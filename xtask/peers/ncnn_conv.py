"""Times one convolution on ncnn's Vulkan path, transfers included, and prints JSON.

usage: ncnn_conv.py C,H,W,K,R PAD

Everything is f32. `direct_seconds` is the better of its two paths without Winograd.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import ncnn  # type: ignore[import-untyped]
import numpy as np

SECONDS = 1.0
FEWEST_RUNS = 5

c, h, w, k, r = map(int, sys.argv[1].split(","))
random = np.random.default_rng(0)
image = random.uniform(-1, 1, (c, h, w)).astype(np.float32)
filters = random.uniform(-1, 1, (k, c, r, r)).astype(np.float32)
LAYERS = f"""7767517
2 2
Input x 0 1 x 0={w} 1={h} 2={c}
Convolution conv 1 1 x y 0={k} 1={r} 4={sys.argv[2]} 6={filters.size}
"""


def median_seconds(folder: Path, winograd: bool, gemm: bool) -> float:
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.opt.use_fp16_packed = False
    net.opt.use_fp16_storage = False
    net.opt.use_fp16_arithmetic = False
    net.opt.use_winograd_convolution = winograd
    net.opt.use_sgemm_convolution = gemm
    net.load_param(str(folder / "layers"))
    net.load_model(str(folder / "weights"))
    if not net.opt.use_vulkan_compute:
        sys.exit("ncnn found no Vulkan device")
    times: list[float] = []
    while len(times) <= FEWEST_RUNS or sum(times[1:]) < SECONDS:
        start = time.perf_counter()
        with net.create_extractor() as extractor:
            extractor.input("x", ncnn.Mat(image))
            status, _ = extractor.extract("y")
        times.append(time.perf_counter() - start)
        if status != 0:
            sys.exit(f"ncnn failed with {status}")
    return statistics.median(times[1:])


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    (folder / "layers").write_text(LAYERS)
    # Four zero bytes mark the weights as f32.
    (folder / "weights").write_bytes(bytes(4) + filters.tobytes())
    direct = min(median_seconds(folder, False, gemm) for gemm in (False, True))
    winograd = median_seconds(folder, True, True)
print(json.dumps({"direct_seconds": direct, "winograd_seconds": winograd}))
