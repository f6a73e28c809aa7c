"""Times a copy within the GPU's memory, and a Llama's prefill in bf16, through PyTorch.

usage: torch_llama.py cuda|cpu SECONDS TOKENS LAYERS,WIDTH,INNER,HEADS,KV_HEADS,VOCABULARY

Each result is printed at once, as a line of JSON. The copy counts reads and writes. The
model has stacked projections, fused attention and norms, and logits for the last token
alone. It gets the best of running eagerly and as a CUDA graph.
"""

import json
import sys
from typing import Any

from torch_timing import DEVICE, IS_CUDA, Work, best_seconds, torch

functional = torch.nn.functional


def random(rows: int, columns: int) -> Any:
    values = torch.randn(rows, columns, device=DEVICE, dtype=torch.bfloat16)
    return values.div_(columns**0.5)


def copied_bytes_per_s() -> float:
    # Far more than any cache holds.
    size = 1 << (30 if IS_CUDA else 20)
    source = torch.zeros(size, dtype=torch.uint8, device=DEVICE)
    target = torch.empty_like(source)
    return 2 * size / best_seconds(lambda: target.copy_(source), 4)


def prefill(tokens: int, sizes: list[int]) -> Work:
    count, width, inner, heads, kv_heads, vocabulary = sizes
    head_dim, turned = width // heads, heads + kv_heads
    shapes = [((turned + kv_heads) * head_dim, width), (width, width)]
    shapes += [(2 * inner, width), (width, inner)]
    layers = [[random(*shape) for shape in shapes] for _ in range(count)]
    output, gains = random(vocabulary, width), random(1, width)[0].fill_(1)
    embedded, (cosines, sines) = (
        random(tokens, width),
        random(2 * tokens, head_dim).chunk(2),
    )

    def linear(x: Any, weights: Any) -> Any:
        return functional.linear(functional.rms_norm(x, [width], gains), weights)

    def forward() -> object:
        x = embedded
        for qkv, out, gate_up, down in layers:
            all_heads = linear(x, qkv).view(1, tokens, -1, head_dim).transpose(1, 2)
            qk, v = all_heads.split([turned, kv_heads], 1)
            qk = torch.addcmul(qk * cosines, qk.roll(head_dim // 2, 3), sines)
            attended = functional.scaled_dot_product_attention(
                *qk.split([heads, kv_heads], 1), v, is_causal=True, enable_gqa=True
            )
            x = x.addmm(attended.transpose(1, 2).reshape(tokens, width), out.T)
            gates, values = linear(x, gate_up).chunk(2, 1)
            x = x.addmm(functional.silu(gates) * values, down.T)
        return linear(x[-1:], output)

    return forward


print(json.dumps({"copied_bytes_per_s": copied_bytes_per_s()}), flush=True)
TOKENS, SIZES = int(sys.argv[3]), [int(size) for size in sys.argv[4].split(",")]
try:
    rate = TOKENS / best_seconds(prefill(TOKENS, SIZES), 1)
except torch.OutOfMemoryError:
    print("the model does not fit this GPU in bf16", file=sys.stderr)
else:
    print(json.dumps({"prompt_tokens_per_s": rate}))
    print(f"PyTorch {torch.__version__} on {DEVICE}", file=sys.stderr)
