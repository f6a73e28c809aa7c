"""Has transformers save a small random model of each family, and llama.cpp's converter convert it.

usage: made_up_families.py LLAMA_CPP FOLDER

Each gets FOLDER/NAME/, FOLDER/NAME.gguf, and transformers' logits for `TOKENS` in FOLDER/NAME.npy.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

VOCABULARY = 320
# Longer than every window and every original context below.
TOKENS = [(at * at + 3 * at) % VOCABULARY for at in range(200)]

Settings = dict[str, Any]

# Each token is spelt as its number.
TOKENIZER: Settings = {
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {
        "type": "WordLevel",
        "vocab": {str(token): token for token in range(VOCABULARY)},
        "unk_token": "0",
    },
}

SIZES: Settings = {
    "vocab_size": VOCABULARY,
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 4,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
YARN: Settings = {
    "rope_type": "yarn",
    "rope_theta": 500.0,
    "factor": 16.0,
    "original_max_position_embeddings": 64,
}
MULTIPLIERS: Settings = {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.4,
    "attention_multiplier": 0.1,
    "logits_scaling": 2.0,
}
EXPERTS: Settings = {"num_local_experts": 6, "num_experts_per_tok": 2}
NARROW_EXPERTS: Settings = {
    "num_experts": 6,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 64,
}
QWEN_3_5: Settings = {
    "head_dim": 32,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
}
GEMMA_3: Settings = {
    "num_hidden_layers": 7,
    "head_dim": 32,
    "query_pre_attn_scalar": 32,
    "sliding_window": 40,
    "final_logit_softcapping": 4.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
GEMMA_4: Settings = {
    "num_hidden_layers": 6,
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"] * 2,
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 40,
    "final_logit_softcapping": 4.0,
    "vocab_size_per_layer_input": VOCABULARY,
}
MINISTRAL_3: Settings = {
    "head_dim": 32,
    "rope_parameters": YARN
    | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3},
}
LONG_ROPE: Settings = {
    "rope_type": "longrope",
    "rope_theta": 500.0,
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
    "long_factor": [1.0, 2.0, 4.0, 7.0, 11.0, 16.0],
}

# Each has transformers' model type, and what it sets beside `SIZES`.
FAMILIES: dict[str, tuple[str, Settings]] = {
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "mistral-window": ("mistral", {"sliding_window": 40}),
    "qwen2-yarn": ("qwen2", {"rope_parameters": YARN}),
    "mixtral": ("mixtral", EXPERTS),
    "qwen3-moe": ("qwen3_moe", NARROW_EXPERTS | {"norm_topk_prob": True}),
    "granite": ("granite", MULTIPLIERS),
    "granite-moe": ("granitemoe", MULTIPLIERS | EXPERTS),
    "qwen3.5": ("qwen3_5_text", QWEN_3_5),
    "qwen3.5-moe": (
        "qwen3_5_moe_text",
        QWEN_3_5 | NARROW_EXPERTS | {"shared_expert_intermediate_size": 32},
    ),
    "gemma3": ("gemma3_text", GEMMA_3),
    "gemma4": (
        "gemma4_text",
        GEMMA_4
        | {
            "hidden_size_per_layer_input": 32,
            "num_kv_shared_layers": 3,
            "use_double_wide_mlp": True,
        },
    ),
    "gemma4-moe": (
        "gemma4_text",
        GEMMA_4
        | {
            "hidden_size_per_layer_input": 0,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
            "enable_moe_block": True,
            "num_experts": 6,
            "top_k_experts": 3,
            "moe_intermediate_size": 64,
        },
    ),
    "gpt-oss": (
        "gpt_oss",
        EXPERTS
        | {
            "head_dim": 32,
            "sliding_window": 40,
            "rope_parameters": YARN | {"truncate": False},
        },
    ),
    "ministral3": ("ministral3", MINISTRAL_3),
    "smollm3": ("smollm3", {}),
    "phi3": (
        "phi3",
        {"original_max_position_embeddings": 64, "rope_parameters": LONG_ROPE},
    ),
}
# Each has its model type, the family of its text model, and a small vision tower.
TOWER: Settings = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
MULTIMODAL: dict[str, tuple[str, str, Settings]] = {
    "gemma3-vision": ("gemma3", "gemma3", TOWER),
    "gemma4-vision": ("gemma4", "gemma4", TOWER | {"num_key_value_heads": 2}),
    "mistral3": ("mistral3", "ministral3", TOWER | {"head_dim": 16}),
    "qwen3.5-vision": (
        "qwen3_5",
        "qwen3.5",
        {"depth": 1, "hidden_size": 32, "num_heads": 2, "out_hidden_size": 96},
    ),
}


def build(name: str) -> Any:
    if name in FAMILIES:
        kind, settings = FAMILIES[name]
        config = transformers.AutoConfig.for_model(kind, **(SIZES | settings))
        return transformers.AutoModelForCausalLM.from_config(config)
    kind, family, tower = MULTIMODAL[name]
    text = {"model_type": FAMILIES[family][0]} | SIZES | FAMILIES[family][1]
    if kind == "gemma3":
        # This class leaves the cap out, which no published Gemma 3 has.
        text["final_logit_softcapping"] = None
    config = transformers.AutoConfig.for_model(
        kind, text_config=text, vision_config=tower
    )
    return transformers.AutoModelForImageTextToText.from_config(config)


def randomise(model: Any) -> None:
    """Norms and biases too, as their usual ones and zeros would hide mistakes."""
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if tensor.ndim > 1 and not name.endswith("bias"):
            tensor.normal_(0, tensor.shape[-1] ** -0.5)
        elif name.endswith("A_log"):
            tensor.uniform_(-4, 0)
        else:
            tensor.add_(torch.empty_like(tensor).uniform_(-0.4, 0.4))
        # Gemma 4 has learnt the scale of its scores into these.
        if name.endswith("q_norm.weight") and "gemma4" in model.config.model_type:
            tensor.mul_(0.25)


def keep_cache_in_f16() -> None:
    """As Convoy does. Otherwise that rounding now and then makes it choose another expert."""
    exact = transformers.Cache.update

    def rounded(cache: Any, keys: Any, values: Any, *rest: Any, **named: Any) -> Any:
        return exact(cache, keys.half().float(), values.half().float(), *rest, **named)

    transformers.Cache.update = rounded


def convert(folder: Path, output: Path, precision: str = "ALL_F32") -> None:
    """The converter knows a tokenizer by its hash, so these files get none."""
    import conversion
    import gguf
    from conversion import base

    settings = base.ModelBase.load_hparams(folder, False)
    name = base.get_model_architecture(settings, base.ModelType.TEXT)
    kind = conversion.get_model_class(name)
    leave_out_tokenizer(base.TextModel)
    if hasattr(kind, "no_mtp"):
        kind.no_mtp = True
    model = kind(folder, gguf.LlamaFileType[precision], output)
    # With no tokens to count, llama.cpp needs to be told.
    model.gguf_writer.add_vocab_size(model.hparams["vocab_size"])
    model.write()


def leave_out_tokenizer(kind: Any) -> None:
    kind.set_vocab = lambda self: self._set_vocab_none()
    kind._create_vocab_sentencepiece = lambda _: [range(VOCABULARY)]
    for inner in kind.__subclasses__():
        leave_out_tokenizer(inner)


def main(llama_cpp: str, output: str) -> None:
    sys.path[:0] = [llama_cpp, f"{llama_cpp}/gguf-py"]
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    keep_cache_in_f16()
    Path(output).mkdir(exist_ok=True)
    (Path(output) / "tokens.json").write_text(json.dumps(TOKENS))
    for name in [*FAMILIES, *MULTIMODAL]:
        torch.manual_seed(0)
        model, folder = build(name).float().eval(), Path(output) / name
        randomise(model)
        model.save_pretrained(folder)
        np.save(f"{folder}.npy", model(torch.tensor([TOKENS])).logits[0].numpy())
        # Gemma's converter counts the tokens of this file.
        (folder / "tokenizer.model").touch()
        convert(folder, Path(f"{folder}.gguf"))
        (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER))


if __name__ == "__main__":
    main(*sys.argv[1:])
