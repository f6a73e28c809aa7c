//! Each fault gets an error that names it.

use std::fs;
use std::num::NonZeroUsize;

use comm::Rank;
use convoy_llm::{Checkpoint, LoadOptions, Message, Plan};
use hub::Hub;
use serde_json::json;
use test_support::made_up_model::{MadeUpModel, Recipe};

use crate::Setup;

fn assert_fails(setup: &Setup, model: &MadeUpModel, expected: &str) {
    let outcome = setup.run(model.path(), |session, tokenizer| {
        session.logits(&tokenizer.encode_chat(&[Message::user("hello")])?).map(drop)
    });
    let error = outcome.expect_err(expected);
    assert!(error.contains(expected), "{error:?} lacks {expected:?}");
}

#[test]
fn a_configuration_that_cannot_be_run() {
    for (key, value, expected) in [
        ("architectures", json!(["GPT2LMHeadModel"]), "unsupported architecture GPT2LMHeadModel"),
        ("hidden_act", json!("gelu"), "unsupported activation gelu"),
        ("attention_bias", json!(true), "there is no tensor model.layers.0.self_attn.q_proj.bias"),
        ("quantization_config", json!({}), "unsupported quantization_config"),
        (
            "rope_scaling",
            json!({ "rope_type": "dynamic" }),
            "unsupported RoPE scaling dynamic: only linear, ",
        ),
        ("rope_scaling", json!({ "type": "linear", "factor": 0 }), "(0) must be positive"),
        (
            "num_attention_heads",
            json!(0),
            "config.json: num_attention_heads has a wrong type or value",
        ),
        ("num_key_value_heads", json!(4), "num_key_value_heads (4) must divide"),
        ("head_dim", json!(7), "must be even"),
        ("num_hidden_layers", json!(u32::MAX), "there is no tensor model.layers.5."),
        ("hidden_size", json!(u32::MAX), "has the shape [286, 44], but config.json implies"),
    ] {
        let model = MadeUpModel::new(Recipe::default());
        model.set("config.json", key, value);
        assert_fails(&Setup::on(2), &model, expected);
    }
}

#[test]
fn a_tensor_that_is_not_read_is_refused_unless_it_is_harmless() {
    for (name, is_harmless) in [
        ("model.layers.2.self_attn.o_proj.bias", false),
        ("model.layers.5.input_layernorm.weight", false),
        ("model.layers.2.self_attn.rotary_emb.inv_freq", true),
        ("lm_head.weight", true),
        ("model.vision_tower.encoder.layers.0.mlp.fc1.weight", true),
    ] {
        let recipe = Recipe { tied: true, ..Recipe::default() };
        let mut model = MadeUpModel::new(recipe);
        model.tensors.insert(name.into(), vec![vec![1.0; 44]]);
        model.write_weights(recipe);
        match Checkpoint::open(&Hub::from_env(), model.path()) {
            Ok(_) => assert!(is_harmless, "{name}"),
            Err(error) => assert!(
                !is_harmless && error.to_string().contains(&format!("unsupported tensor {name},")),
                "{error}"
            ),
        }
    }
}

#[test]
fn a_missing_file() {
    for (shards, file) in [
        (1, "config.json"),
        (1, "model.safetensors"),
        (1, "tokenizer.json"),
        (2, "part-1.safetensors"),
    ] {
        let model = MadeUpModel::new(Recipe { shards, ..Recipe::default() });
        fs::remove_file(model.file(file)).unwrap();
        assert_fails(&Setup::on(2), &model, &format!("has no {file}"));
    }
}

#[test]
fn a_cut_off_text_file() {
    for file in ["config.json", "tokenizer.json", "tokenizer_config.json"] {
        let model = MadeUpModel::new(Recipe::default());
        fs::write(model.file(file), &fs::read(model.file(file)).unwrap()[..40]).unwrap();
        assert_fails(&Setup::on(2), &model, &format!("{file}: the JSON is damaged or cut off"));
    }
}

#[test]
fn damaged_weights() {
    let model = MadeUpModel::new(Recipe::default());
    let whole = fs::read(model.file("model.safetensors")).unwrap();
    let overwritten =
        |at: usize, with: &[u8]| [&whole[..at], with, &whole[at + with.len()..]].concat();
    for (bytes, expected) in [
        (&whole[..0], "the file is empty"),
        (&whole[..5], "the file is cut off"),
        (&whole[..500], "the file is cut off"),
        (&whole[..whole.len() - 1], "the file is cut off"),
        (b"version https://git-lfs.github.com/spec/v1", "this is a Git LFS pointer"),
        (b"\n<!DOCTYPE html>", "this is a web page"),
        (b"GGUF\x03\0\0\0", "this is a GGUF file"),
        (&overwritten(0, &[0xff; 8]), "this is not a safetensors file"),
        (&overwritten(8, b"?"), "the safetensors header is damaged"),
        (&overwritten(whole.len() - 2, &[0xff; 2]), "the tensor model.norm.weight holds a NaN"),
        (&overwritten(whole.len() - 200, &[0xff; 2]), "the tensor model.layers.4.self_attn.v_proj"),
    ] {
        fs::write(model.file("model.safetensors"), bytes).unwrap();
        assert_fails(&Setup::on(2), &model, &format!("model.safetensors: {expected}"));
    }
}

#[test]
fn a_missing_or_broken_chat_template() {
    let model = MadeUpModel::new(Recipe::default());
    model.set("tokenizer_config.json", "chat_template", json!("{{ raise_exception('no way') }}"));
    assert_fails(&Setup::on(1), &model, "the chat template fails: invalid operation: no way");
    model.set("tokenizer_config.json", "chat_template", json!(null));
    assert_fails(&Setup::on(1), &model, "the model has no chat template");
}

#[test]
fn options_and_prompts_that_do_not_fit() {
    let model = MadeUpModel::new(Recipe::default());
    let context = |tokens| Setup::on(2).with(|options| options.context = NonZeroUsize::new(tokens));
    let split = |shares: &[f64]| Setup::on(2).with(|options| options.split = Some(shares.to_vec()));
    let in_groups_of =
        |size: usize| Setup::on(6).with(|options| options.tensor_parallel = size.try_into().ok());
    assert_fails(&in_groups_of(1), &model, "6 ranks are too many for a model of 5 layers");
    assert_fails(&in_groups_of(7), &model, "tensor_parallel: 7 is more than the job's 6 rank(s)");
    assert_fails(&context(301), &model, "301 is more than the model's 300");
    assert_fails(&context(22), &model, "the prompt has 23 tokens, but the context holds only 22");
    assert_fails(&split(&[1.0, 1.0, 1.0]), &model, "3 shares do not fit 2 rank(s)");
    assert_fails(&split(&[50.0, 1.0]), &model, "rank 1 would get none of the 5 layers");
    for (prompt, expected) in
        [(&[][..], "the prompt is empty"), (&[1, 286], "token 286 is outside")]
    {
        let outcome = Setup::on(2).run(model.path(), |session, _| session.logits(prompt).map(drop));
        assert!(outcome.unwrap_err().starts_with(expected));
    }
}

#[test]
fn memory_decides_what_fits() {
    let model = MadeUpModel::new(Recipe::default());
    let plan = |ranks, memory| {
        let setup = Setup::on(ranks).with(|options| {
            (options.memory, options.sequences) = (Some(memory), NonZeroUsize::new(8));
        });
        setup.run(model.path(), |session, _| {
            let plan = session.plan();
            let used =
                (0..ranks).map(Rank).map(|rank| plan.weight_bytes(rank) + plan.cache_bytes(rank));
            assert!(used.max().unwrap() <= memory);
            Ok(plan.sequences())
        })
    };
    assert_eq!([plan(1, 9_000_000), plan(1, 1_300_000), plan(3, 400_000)], [8, 2, 1].map(Ok));
    let error = plan(2, 400_000).unwrap_err();
    assert!(error.ends_with("3 ranks would do, each with 0.4 MB of its own"), "{error}");
    assert!(plan(2, 100_000).unwrap_err().contains("no number of such ranks would do"));
}

#[test]
fn ranks_must_agree_on_the_model_but_not_on_its_files() {
    let plan = |on_rank_two: Recipe, context| {
        let models = [Recipe::default(), on_rank_two].map(MadeUpModel::new);
        let outcome = comm::threads::Job::new(3.try_into().unwrap()).unbuffered().run(|comm| {
            let odd_one = comm.rank().0 / 2;
            let mut options = LoadOptions::default();
            options.context = NonZeroUsize::new(context * odd_one);
            Plan::new(comm, &Checkpoint::open(&Hub::from_env(), models[odd_one].path())?, &options)
                .map(drop)
        });
        outcome.map_err(|failure| failure.cause)
    };
    plan(Recipe { shards: 4, ..Recipe::default() }, 0).unwrap();
    let other_weights = plan(Recipe { seed: 9, ..Recipe::default() }, 0).unwrap_err();
    assert!(other_weights.starts_with("rank 2 and rank 0 have different models"));
    assert!(plan(Recipe::default(), 9).unwrap_err().contains("different options"));
}
