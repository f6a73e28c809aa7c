"""Writes random images and filters as .npy files, an image at a time.

usage: make_conv_job.py N,C,H,W,K,R,S IMAGES.npy FILTERS.npy
"""

import sys

import numpy as np

n, c, h, w, k, r, s = map(int, sys.argv[1].split(","))
random = np.random.default_rng(0)
np.save(sys.argv[3], random.standard_normal((k, c, r, s), dtype=np.float32))
images = np.lib.format.open_memmap(sys.argv[2], "w+", np.float32, (n, c, h, w))
for image in images:
    random.standard_normal(dtype=np.float32, out=image)
images.flush()
