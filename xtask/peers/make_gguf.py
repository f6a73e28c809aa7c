"""make_gguf.py NAME OUTPUT: writes a SmolLM2 model of the hub as F16, for llama.cpp.

llama.cpp's own converter needs PyTorch, which is gigabytes to install.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def read_tensors(path: Path) -> Iterator[tuple[str, Floats]]:
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    for name, entry in json.loads(data[8:start]).items():
        if name == "__metadata__":
            continue
        if entry["dtype"] != "BF16":
            sys.exit(f"{path}: {name} is not BF16")
        begin, end = entry["data_offsets"]
        halves = np.frombuffer(data[start + begin : start + end], np.uint16)
        values = (halves.astype(np.uint32) << 16).view(np.float32)
        yield name, values.reshape(entry["shape"])


def pair_up(rows: Floats, head_dim: int) -> Floats:
    """transformers rotates the two halves of a head, and llama.cpp neighbouring rows."""
    head = np.arange(head_dim).reshape(2, -1).T.ravel()
    return rows[np.add.outer(np.arange(0, len(rows), head_dim), head).ravel()]


def main(name: str, output: str) -> None:
    wanted = [
        "config.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
    ]
    folder = Path(snapshot_download(name, allow_patterns=wanted))
    config = json.loads((folder / "config.json").read_bytes())
    head_dim = config["hidden_size"] // config["num_attention_heads"]

    writer = gguf.GGUFWriter(output, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(head_dim)

    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    bpe, special = (
        tokenizer["model"],
        {token["id"] for token in tokenizer["added_tokens"]},
    )
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get))
    kinds = [gguf.TokenType.NORMAL, gguf.TokenType.CONTROL]
    writer.add_token_types(
        [kinds[token in special] for token in range(len(bpe["vocab"]))]
    )
    writer.add_chat_template(settings["chat_template"])
    writer.add_token_merges(bpe["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for key, values in read_tensors(folder / "model.safetensors"):
        new_key = names.get_name(key, try_suffixes=[".weight"]) or key
        if key.endswith(("q_proj.weight", "k_proj.weight")):
            values = pair_up(values, head_dim)
        writer.add_tensor(
            new_key, values if values.ndim == 1 else values.astype(np.float16)
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
