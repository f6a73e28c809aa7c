"""Compares Convoy's logits with transformers', on what `made_up_families.py` has written.

usage: check_families.py LOGITS FOLDER CONVOY BACKEND

LOGITS is the example of that name in the crate `llm`. Each model is also scored on the CPU and on
BACKEND. It fails if anything differs too much.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

# As a share of the length of a position's logits.
TOLERANCE = 2e-3
# The converter leaves a Mistral's window out.
WITHOUT_GGUF = ["mistral-window"]

program, folder, convoy, backend = sys.argv[1], Path(sys.argv[2]), *sys.argv[3:]
tokens, failures = list(map(str, json.loads((folder / "tokens.json").read_text()))), 0
text = folder / "tokens.txt"
text.write_text(" ".join(tokens * 2))


def perplexity(model: Path, device: str) -> float:
    flags = [
        "--model",
        str(model),
        "--backend",
        device,
        "--ctx",
        "400",
        "--json",
        "--quiet",
    ]
    flags += ["--micro-batch", "40"]
    output = subprocess.check_output([convoy, "perplexity", *flags, text])
    return float(json.loads(output)["perplexity"])


for answer in sorted(folder.glob("*.npy")):
    name, expected = answer.stem, np.load(answer)
    for model in [name] if name in WITHOUT_GGUF else [name, f"{name}.gguf"]:
        command = [program, str(folder / model), *tokens]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            failures += 1
            print(f"{model:<24} FAILED: {done.stderr.strip()}")
            continue
        ours = np.array([json.loads(line) for line in done.stdout.splitlines()])
        errors = np.linalg.norm(ours - expected, axis=1)
        errors /= np.linalg.norm(expected, axis=1)
        is_good = errors.max() < TOLERANCE
        failures += not is_good
        print(
            f"{model:<24} median error {np.median(errors):.1e}, worst {errors.max():.1e}"
            f"  {'ok' if is_good else 'DIFFERENT'}",
            flush=True,
        )
    off = perplexity(folder / name, backend) / perplexity(folder / name, "cpu") - 1
    failures += not abs(off) < TOLERANCE
    print(f"{name:<24} perplexity on {backend} {off:+.3%}", flush=True)
sys.exit(f"{failures} check(s) failed" if failures else 0)
