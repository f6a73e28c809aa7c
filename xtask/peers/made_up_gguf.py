"""Writes models with random weights as GGUF, in F16.

usage: made_up_gguf.py wide|long OUTPUT VOCABULARY

As a program, it writes four layers of Llama-3-8B's sizes or eight of an eighth of its width,
with the tokenizer of another GGUF file.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np


@dataclass
class Recipe:
    architecture: str = "llama"
    layers: int = 2
    width: int = 256
    feed_forward: int = 512
    heads: int = 4
    kv_heads: int = 2
    head_dim: int = 64
    context: int = 8192
    tied: bool = False
    rope_factor: float = 0
    divides_rope: bool = False


def copy_tokenizer(writer: gguf.GGUFWriter, vocabulary: Path) -> int:
    fields = gguf.GGUFReader(vocabulary).fields
    for key, field in fields.items():
        if key.startswith("tokenizer."):
            inner = field.types[1] if len(field.types) > 1 else None
            writer.add_key_value(key, field.contents(), field.types[0], inner)
    return len(fields["tokenizer.ggml.tokens"].data)


def write(path: Path, recipe: Recipe, vocabulary: Path) -> None:
    writer = gguf.GGUFWriter(path, recipe.architecture)
    tokens = copy_tokenizer(writer, vocabulary)
    writer.add_block_count(recipe.layers)
    writer.add_context_length(recipe.context)
    writer.add_embedding_length(recipe.width)
    writer.add_feed_forward_length(recipe.feed_forward)
    writer.add_head_count(recipe.heads)
    writer.add_head_count_kv(recipe.kv_heads)
    writer.add_key_length(recipe.head_dim)
    writer.add_value_length(recipe.head_dim)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(500.0)
    if recipe.rope_factor:
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(recipe.rope_factor)
    random = np.random.default_rng(0)

    def vector(name: str, size: int, least: float = 0.5, most: float = 1.5) -> None:
        writer.add_tensor(name, random.uniform(least, most, size).astype(np.float32))

    def matrix(name: str, rows: int, columns: int, gain: float = 1.0) -> None:
        values = random.standard_normal((rows, columns), np.float32) * (
            gain / columns**0.5
        )
        writer.add_tensor(f"{name}.weight", values.astype(np.float16))

    # Logits that spread widely make the perplexity tell a wrong network from the right one.
    for name in ["token_embd"] if recipe.tied else ["token_embd", "output"]:
        matrix(name, tokens, recipe.width, 3.0)
    vector("output_norm.weight", recipe.width)
    if recipe.divides_rope:
        vector("rope_freqs.weight", recipe.head_dim // 2, 1, 8)
    queries, keys = recipe.heads * recipe.head_dim, recipe.kv_heads * recipe.head_dim
    for layer in (f"blk.{index}" for index in range(recipe.layers)):
        for part, rows in [("q", queries), ("k", keys), ("v", keys)]:
            matrix(f"{layer}.attn_{part}", rows, recipe.width)
            if recipe.architecture == "qwen2":
                vector(f"{layer}.attn_{part}.bias", rows, -1, 1)
            if recipe.architecture == "qwen3" and part != "v":
                vector(f"{layer}.attn_{part}_norm.weight", recipe.head_dim)
        matrix(f"{layer}.attn_output", recipe.width, queries)
        for part in ["gate", "up"]:
            matrix(f"{layer}.ffn_{part}", recipe.feed_forward, recipe.width)
        matrix(f"{layer}.ffn_down", recipe.width, recipe.feed_forward)
        for part in ["attn", "ffn"]:
            vector(f"{layer}.{part}_norm.weight", recipe.width)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    layers, eighths = {"wide": (4, 8), "long": (8, 1)}[sys.argv[1]]
    sizes = Recipe(
        layers=layers,
        width=512 * eighths,
        feed_forward=1792 * eighths,
        heads=4 * eighths,
        kv_heads=eighths,
        head_dim=128,
        context=65536,
    )
    write(Path(sys.argv[2]), sizes, Path(sys.argv[3]))
