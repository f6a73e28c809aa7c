//! Each family is right, and keeps its bits however it is run.

use std::num::NonZeroUsize;
use std::time::Duration;

use convoy_llm::Checkpoint;
use cpu_kernels::WeightFormat;
use hub::Hub;
use proptest::prelude::*;
use serde_json::{Value, json};
use test_support::made_up_model::{Dtype, MadeUpModel, RawTensor, Recipe, VOCABULARY};

use crate::Setup;
use crate::engine::{alone, request, together};
use crate::logits::{FLOAT_TOLERANCE, Q8_TOLERANCE, bits, logits_at, tokens, worst_error};
use crate::speculation::{assert_proposals_change_nothing, with_draft};
use crate::twin::{Tensors, Twin};

/// Each has its model type, and maybe a word for what sets it apart.
const FAMILIES: [&str; 15] = [
    "llama",
    "mistral",
    "mixtral",
    "qwen3_moe",
    "granite",
    "granitemoe",
    "qwen3_5_text",
    "qwen3_5_moe_text",
    "gemma3_text",
    "gemma4_text small",
    "gemma4_text mixture",
    "gpt_oss",
    "ministral3",
    "smollm3",
    "phi3",
];
/// Those whose layers do not all keep a whole sequence.
const FORGETFUL: [&str; 5] =
    ["mistral", "qwen3_5_text", "gemma3_text", "gemma4_text small", "gpt_oss"];

fn merged<const N: usize>(tables: [&Value; N]) -> Value {
    tables.into_iter().flat_map(|table| table.as_object().unwrap().clone()).collect()
}

fn config(family: &str) -> Value {
    let (sliding, full, linear) = ("sliding_attention", "full_attention", "linear_attention");
    let plain = json!({ "rope_type": "default", "rope_theta": 500 });
    let yarn = json!({ "rope_type": "yarn", "rope_theta": 50, "factor": 16, "original_max_position_embeddings": 40 });
    let rope = |base: &Value, more: Value| json!({ "rope_parameters": merged([base, &more]) });
    let experts = json!({ "num_local_experts": 5, "num_experts_per_tok": 2 });
    let narrow = json!({ "num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 40 });
    let granite = json!({
        "embedding_multiplier": 3, "residual_multiplier": 0.4, "attention_multiplier": 0.1, "logits_scaling": 2,
    });
    let qwen3_5 = json!({
        "layer_types": [linear, linear, full, linear, full], "linear_conv_kernel_dim": 4,
        "linear_num_key_heads": 2, "linear_key_head_dim": 9, "linear_num_value_heads": 6, "linear_value_head_dim": 11,
        "rope_parameters": merged([&plain, &json!({ "partial_rotary_factor": 0.5 })]),
    });
    let gemma = |of_full: Value| {
        json!({
            "layer_types": [sliding, sliding, full, sliding, full], "sliding_window": 21,
            "final_logit_softcapping": 2, "tie_word_embeddings": true,
            "rope_parameters": { sliding: { "rope_type": "default", "rope_theta": 30 }, full: merged([&plain, &of_full]) },
        })
    };
    let gemma4 = gemma(json!({ "rope_type": "proportional", "partial_rotary_factor": 0.25 }));
    let [first, second] = match family {
        "llama" => [rope(&yarn, json!({})), json!({ "attention_bias": true, "mlp_bias": true })],
        "mistral" => [json!({ "sliding_window": 21 }), json!({})],
        "mixtral" => [experts, json!({})],
        "qwen3_moe" => [narrow, json!({ "norm_topk_prob": false })],
        "granite" => [granite, json!({})],
        "granitemoe" => [granite, experts],
        "qwen3_5_text" => [qwen3_5, json!({})],
        "qwen3_5_moe_text" => {
            [qwen3_5, merged([&narrow, &json!({ "shared_expert_intermediate_size": 30 })])]
        }
        "gemma3_text" => [
            gemma(json!({ "rope_type": "linear", "factor": 8 })),
            json!({ "query_pre_attn_scalar": 20 }),
        ],
        "gemma4_text small" => [
            gemma4,
            json!({
                "global_head_dim": 16, "hidden_size_per_layer_input": 7, "num_kv_shared_layers": 2, "use_double_wide_mlp": true,
            }),
        ],
        "gemma4_text mixture" => [
            gemma4,
            json!({
                "global_head_dim": 16, "hidden_size_per_layer_input": 0, "attention_k_eq_v": true, "num_global_key_value_heads": 1,
                "enable_moe_block": true, "num_experts": 5, "top_k_experts": 2, "moe_intermediate_size": 40,
            }),
        ],
        "gpt_oss" => [
            merged([&experts, &rope(&yarn, json!({ "truncate": false }))]),
            json!({
                "layer_types": [sliding, full, sliding, full, sliding], "sliding_window": 21,
                "attention_bias": true, "swiglu_limit": 0.8, "hidden_size": 64, "intermediate_size": 96,
            }),
        ],
        "ministral3" => [
            rope(&yarn, json!({ "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.5 })),
            json!({}),
        ],
        "smollm3" => [json!({ "no_rope_layers": [1, 0, 1, 1, 0] }), json!({})],
        "phi3" => [
            json!({}),
            rope(
                &yarn,
                json!({
                    "rope_type": "longrope", "partial_rotary_factor": 0.5, "short_factor": [1, 1, 1], "long_factor": [1, 3, 9],
                }),
            ),
        ],
        other => panic!("there is no {other}"),
    };
    let sizes = json!({
        "model_type": family.split(' ').next(), "num_hidden_layers": 5, "hidden_size": 44, "intermediate_size": 70,
        "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 12, "vocab_size": VOCABULARY,
        "max_position_embeddings": 1500, "rms_norm_eps": 1e-3, "rope_parameters": plain, "tie_word_embeddings": false,
    });
    merged([&sizes, &first, &second])
}

fn in_f32(name: &str, shape: &[usize], values: &[f64]) -> RawTensor {
    let bytes = values.iter().flat_map(|&value| (value as f32).to_le_bytes()).collect();
    RawTensor { name: name.into(), dtype: Dtype::F32, shape: shape.into(), bytes }
}

fn saved(config: &Value, tensors: impl IntoIterator<Item = RawTensor>) -> MadeUpModel {
    let model = MadeUpModel::new(Recipe::default());
    model.replace_network(config, tensors);
    // So that every answer has its full length.
    model.set("tokenizer_config.json", "eos_token", Value::Null);
    model
}

fn all_in_f32(tensors: &Tensors) -> impl Iterator<Item = RawTensor> {
    tensors.iter().map(|(name, (shape, values))| in_f32(name, shape, values))
}

/// With all its tensors.
fn twin_of(family: &str) -> Twin {
    let twin = Twin::new(config(family));
    twin.logits(&[0]);
    twin
}

fn made_up(family: &str) -> MadeUpModel {
    saved(&config(family), all_in_f32(&twin_of(family).tensors.borrow()))
}

#[test]
fn every_family_agrees_with_its_plain_twin() {
    for family in FAMILIES {
        let error = worst_error(
            &Setup::on(1),
            made_up(family).path(),
            &twin_of(family).logits(&tokens(90)),
        );
        assert!(error < FLOAT_TOLERANCE, "{family} is off by {error}");
    }
}

#[test]
fn a_multimodal_checkpoint_runs_as_its_text_model() {
    for (family, old, new) in [
        ("gemma3_text", "", "language_model."),
        ("qwen3_5_text", "model.", "model.language_model."),
    ] {
        let twin = twin_of(family);
        let nested =
            |tensor: RawTensor| RawTensor { name: tensor.name.replacen(old, new, 1), ..tensor };
        let others = ["model.visual.blocks.0.norm1.weight", "mtp.fc.weight"]
            .map(|name| in_f32(name, &[1], &[0.0]));
        let config = json!({ "architectures": ["SomethingForConditionalGeneration"], "text_config": config(family) });
        let model = saved(&config, all_in_f32(&twin.tensors.borrow()).map(nested).chain(others));
        assert!(
            worst_error(&Setup::on(1), model.path(), &twin.logits(&tokens(40))) < FLOAT_TOLERANCE,
            "{family}"
        );
    }
}

/// `store` may give a matrix other values, and returns the tensors that stand for it.
fn error_when_stored(
    family: &str,
    method: &str,
    store: impl Fn(&str, &[usize], &mut [f64]) -> Option<[RawTensor; 2]>,
) -> f64 {
    // With every expert chosen, no rounding changes a choice.
    let more =
        json!({ "quantization_config": { "quant_method": method }, "num_experts_per_tok": 5 });
    let (config, mut stored) = (merged([&config(family), &more]), Vec::new());
    let twin = Twin::new(config.clone());
    twin.logits(&[0]);
    for (name, (shape, values)) in twin.tensors.borrow_mut().iter_mut() {
        let values = std::rc::Rc::make_mut(values);
        stored.extend(
            store(name, shape, values).map_or_else(|| vec![in_f32(name, shape, values)], Vec::from),
        );
    }
    worst_error(&Setup::in_groups(2, 2), saved(&config, stored).path(), &twin.logits(&tokens(40)))
}

fn byte_at(at: usize) -> u8 {
    (at.wrapping_mul(at + 77).wrapping_mul(2_654_435_761) >> 13) as u8
}

#[test]
fn fp8_is_read_with_a_scale_for_each_block_row_or_matrix() {
    let error = error_when_stored("qwen3_5_moe_text", "fp8", |name, shape, values| {
        let (stack @ ([] | [_]), &[rows, columns]) =
            shape.split_last_chunk().filter(|_| name.contains("proj"))?
        else {
            return None;
        };
        let (sides, grid) = match name {
            _ if name.contains("down") => ([1, columns], vec![rows, 1]),
            _ if name.contains("o_proj") => ([rows, columns], vec![]),
            _ => ([16, 32], vec![rows.div_ceil(16), columns.div_ceil(32)]),
        };
        let (grid, [bands, across]) =
            ([stack, &grid].concat(), [rows.div_ceil(sides[0]), columns.div_ceil(sides[1])]);
        let scales =
            Vec::from_iter((0..grid.iter().product()).map(|at: usize| (1 + at % 3) as f64 / 32.0));
        // Sizes below 4, and some that are subnormal.
        let bytes =
            Vec::from_iter((0..values.len()).map(|at| byte_at(at) & 0x80 | (byte_at(at + 9) % 72)));
        for (at, (value, byte)) in values.iter_mut().zip(&bytes).enumerate() {
            let (power, eighths, row) =
                (i32::from(byte >> 3 & 15), f64::from(byte & 7) / 8.0, at / columns);
            let size =
                if power == 0 { eighths / 64.0 } else { (1.0 + eighths) * 2_f64.powi(power - 7) };
            let scale = scales
                [(row / rows * bands + row % rows / sides[0]) * across + at % columns / sides[1]];
            *value = size * scale * if byte & 0x80 == 0 { 1.0 } else { -1.0 };
        }
        let codes =
            RawTensor { name: name.into(), dtype: Dtype::F8_E4M3, shape: shape.into(), bytes };
        Some([codes, in_f32(&format!("{name}_scale_inv"), &grid, &scales)])
    });
    assert!(error < Q8_TOLERANCE, "{error}");
}

#[test]
fn mxfp4_is_read_from_blocks_and_scales() {
    let error = error_when_stored("gpt_oss", "mxfp4", |name, shape, values| {
        let &[experts, inputs, outputs] = shape else { return None };
        let codes = Vec::from_iter((0..values.len() / 2).map(byte_at));
        let scales = Vec::from_iter((0..values.len() / 32).map(|at| 120 + byte_at(at) % 3));
        for (at, value) in values.iter_mut().enumerate() {
            let stored =
                (at / outputs / inputs * outputs + at % outputs) * inputs + at / outputs % inputs;
            let code = usize::from(codes[stored / 2] >> (stored % 2 * 4) & 15);
            let size = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code % 8]
                * 2_f64.powi(i32::from(scales[stored / 32]) - 127);
            *value = if code < 8 { size } else { -size };
        }
        let raw = |end, shape: &[usize], bytes| RawTensor {
            name: format!("{name}_{end}"),
            dtype: Dtype::U8,
            shape: shape.into(),
            bytes,
        };
        let blocks = [experts, outputs, inputs / 32, 16];
        Some([raw("blocks", &blocks, codes), raw("scales", &blocks[..3], scales)])
    });
    assert!(error < Q8_TOLERANCE, "{error}");
}

#[test]
fn every_family_keeps_its_bits_in_every_kind_of_layout() {
    for family in FAMILIES {
        let model = made_up(family);
        for (quantize, layouts) in
            [(None, [(2, 2), (5, 1)]), (Some(WeightFormat::Q8_0), [(3, 3), (6, 2)])]
        {
            let logits = |setup: Setup, micro_batch| {
                let setup = setup.with(|it| {
                    (it.quantize, it.micro_batch) = (quantize, NonZeroUsize::new(micro_batch));
                });
                bits(&logits_at(&setup, model.path(), &tokens(130), &[1, 129, 130]))
            };
            let expected = logits(Setup::on(1), 7);
            for (ranks, size) in layouts {
                let micro_batch = if size == 1 { 5 } else { 0 };
                assert!(
                    logits(Setup::in_groups(ranks, size), micro_batch) == expected,
                    "{family} on {ranks} in groups of {size}"
                );
            }
        }
    }
}

#[test]
fn a_window_has_a_cache_of_about_its_length() {
    let (model, whole) = (made_up("mistral"), made_up("mixtral"));
    let [sliding, full] = [model, whole].map(|model| {
        Setup::on(1)
            .run(model.path(), |session, _| Ok(session.plan().cache_bytes(comm::Rank::ROOT)))
            .unwrap()
    });
    // 8 pages for the sequence and as many for snapshots, where the context has 47.
    assert_eq!(sliding * 47, full * 16);
}

/// They part after `shared` tokens.
fn branch(shared: usize, len: usize, which: u32) -> Vec<u32> {
    let own = |(at, token): (usize, u32)| {
        if at < shared { token } else { (token + which) % VOCABULARY as u32 }
    };
    tokens(len).into_iter().enumerate().map(own).collect()
}

#[test]
fn snapshots_serve_the_next_turn_and_a_shared_start() {
    for family in FORGETFUL {
        let requests = [
            branch(400, 400, 0),
            // The same again, then without its last few tokens, and then three that part from it earlier.
            branch(400, 400, 0),
            branch(395, 450, 1),
            branch(200, 260, 2),
            branch(200, 260, 3),
            branch(200, 260, 4),
        ];
        let cached = Setup::on(2).run(made_up(family).path(), |session, tokenizer| {
            let each = requests.iter().map(|prompt| {
                together(session, tokenizer, &[request(prompt.clone(), 3, 0)])[0].cached_tokens
            });
            Ok(Vec::from_iter(each))
        });
        let [again, next] = if family == "qwen3_5_text" { [392, 392] } else { [399, 395] };
        assert_eq!(cached.unwrap(), [0, again, next, 0, 200, 200], "{family}");
    }
}

proptest! {
    #![proptest_config(test_support::seeded(25))]

    /// Prompts share starts of all lengths, and some are too long to run beside each other.
    #[test]
    fn windows_and_states_give_each_request_what_it_would_get_alone(
        family in prop::sample::select(&FORGETFUL),
        (ranks, group_size, sequences) in (1..=4usize, 1..=2usize, 1..5usize),
        micro_batch in prop::option::of(1..70usize),
        shapes in prop::collection::vec((prop::sample::select(&[0, 30, 64, 100, 131]), 1..260usize, 1..40usize), 1..8),
        draft in prop::option::of(any::<bool>()),
    ) {
        let (model, relative) = (made_up(family), made_up(family));
        relative.set("config.json", "rms_norm_eps", json!(0.01));
        let requests = Vec::from_iter((0..).zip(shapes).map(|(at, (shared, len, new))| request(branch(shared, len, at % 3), new, at.into())));
        let setup = Setup {
            draft: draft.map(|is_model| is_model.then(|| relative.path().into())),
            latency: Duration::from_micros(if draft.is_some() { 200 } else { 0 }),
            ..Setup::in_groups(ranks, group_size)
        };
        let setup = setup.with(|it| (it.sequences, it.micro_batch) = (NonZeroUsize::new(sequences), micro_batch.and_then(NonZeroUsize::new)));
        let completions = setup.run(model.path(), |session, tokenizer| Ok(together(session, tokenizer, &requests)));
        prop_assert_eq!(Vec::from_iter(completions.unwrap().into_iter().map(|it| it.tokens)), alone(&model, &requests));
    }
}

#[test]
fn wrong_proposals_are_taken_back_from_windows_and_states() {
    for family in FORGETFUL {
        let (model, relative, requests) =
            (made_up(family), made_up(family), [request(tokens(150), 120, 1)]);
        relative.set("config.json", "rms_norm_eps", json!(0.03));
        let expected = alone(&model, &requests);
        for ranks in [2, 4] {
            let setup = with_draft(Some(&relative), ranks);
            assert_proposals_change_nothing(setup, &model, &requests, &expected);
        }
    }
}

#[test]
fn settings_that_contradict_each_other_are_named() {
    for (family, key, value, expected) in [
        (
            "mixtral",
            "num_experts_per_tok",
            json!(6),
            "num_experts_per_tok (6) is more than the 5 experts",
        ),
        ("mixtral", "num_local_experts", json!(u32::MAX), "has the shape [5, 44]"),
        ("qwen3_moe", "num_experts", json!(0), "must be 2 or more"),
        (
            "qwen3_5_text",
            "linear_num_value_heads",
            json!(5),
            "(5) must be a multiple of the 2 heads",
        ),
        ("qwen3_5_text", "layer_types", json!(["mamba"]), "unsupported kind of layer mamba"),
        ("gemma3_text", "layer_types", json!(["full_attention"]), "layer_types has too few layers"),
        ("gemma3_text", "attn_logit_softcapping", json!(50), "unsupported attn_logit_softcapping"),
        (
            "gemma3_text",
            "use_bidirectional_attention",
            json!(true),
            "unsupported attention that looks ahead",
        ),
        (
            "gemma4_text small",
            "num_kv_shared_layers",
            json!(4),
            "leaves a kind of layer without keys",
        ),
        (
            "phi3",
            "rope_scaling",
            json!({ "long_factor": [1] }),
            "long_factor must have 6 positive numbers",
        ),
        (
            "llama",
            "model_type",
            json!("deepseek_v3"),
            "deepseek_v3: only Llama, Mistral, Mixtral, Qwen2, ",
        ),
    ] {
        let model = made_up(family);
        model.set("config.json", key, value);
        let error = Checkpoint::open(&Hub::from_env(), model.path()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error:?} lacks {expected:?}");
    }
}
