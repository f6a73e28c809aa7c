"""Prints what one token takes of a GGUF file's model, as JSON.

usage: gguf_work.py FILE

A prompt needs only the keys and values of its last layer, so the rest of that is left out.
"""

import json
import sys

import gguf

reader = gguf.GGUFReader(sys.argv[1])
family = reader.fields["general.architecture"].contents()


def setting(name: str, usual: int) -> int:
    field = reader.fields.get(f"{family}.{name}")
    return int(field.contents()) if field else usual


chosen = setting("expert_used_count", 1) / setting("expert_count", 1)
last = f"blk.{setting('block_count', 1) - 1}."
is_tied = all(tensor.name != "output.weight" for tensor in reader.tensors)
work = dict.fromkeys(["products", "attention", "weight_bytes", "cached_numbers"], 0.0)
for tensor in reader.tensors:
    name, share = tensor.name, chosen if "_exps." in tensor.name else 1
    if name != "token_embd.weight" or is_tied:
        work["weight_bytes"] += share * tensor.n_bytes
    if len(tensor.shape) < 2 or not name.startswith("blk."):
        continue
    is_cached = name.endswith((".attn_k.weight", ".attn_v.weight"))
    if is_cached or not name.startswith(last):
        work["products"] += share * tensor.n_elements
    if is_cached:
        work["cached_numbers"] += int(tensor.shape[1])
    if name.endswith(".attn_output.weight") and not name.startswith(last):
        work["attention"] += 2 * int(tensor.shape[0])
print(json.dumps(work))
