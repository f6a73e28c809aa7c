"""Writes four layers of Qwen3.5-4B's sizes, with random weights, as GGUF in F16.

usage: made_up_qwen35.py LLAMA_CPP OUTPUT
"""

import sys
import tempfile
from pathlib import Path

import made_up_families
import transformers

SIZES = {
    "hidden_size": 2560,
    "intermediate_size": 9216,
    "num_hidden_layers": 4,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    # With 32 layers and all 248,320 tokens, the output layer has about this share.
    "vocab_size": 32000,
    "tie_word_embeddings": True,
}

llama_cpp, output = sys.argv[1:]
sys.path[:0] = [llama_cpp, f"{llama_cpp}/gguf-py"]
config = transformers.AutoConfig.for_model("qwen3_5_text", **SIZES)
with tempfile.TemporaryDirectory() as folder:
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    made_up_families.convert(Path(folder), Path(output), "MOSTLY_F16")
