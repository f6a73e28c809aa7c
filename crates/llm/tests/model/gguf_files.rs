//! Each architecture and format, and the tokenizers, from GGUF files.

use std::fs;
use std::path::PathBuf;

use convoy_llm::{Error, GenerateOptions, Generator, Message, Tokenizer};
use cpu_kernels::WeightFormat;
use serde_json::{Value, json};
use test_support::REAL_MODEL;
use test_support::gguf_file::{Contents, Tensor};
use test_support::made_up_model::{MadeUpModel, Recipe};
use test_support::stored_blocks::TYPES;

use crate::logits::{FLOAT_TOLERANCE, Q8_TOLERANCE, bits, logits_at, tokens, worst_error};
use crate::{Setup, reference};

fn save(model: &MadeUpModel, contents: &Contents) -> PathBuf {
    contents.save(model.path(), 1).swap_remove(0)
}

#[test]
fn every_architecture_agrees_with_plain_f64_from_either_kind_of_file() {
    for (family, tied, parts) in
        [("Llama", true, 1), ("Mistral", false, 3), ("Qwen2", false, 1), ("Qwen3", true, 2)]
    {
        let mut model = MadeUpModel::new(Recipe { family, tied, ..Recipe::default() });
        let expected = reference::logits(&model, &reference::plain_frequencies(), &tokens(40));
        let error = worst_error(&Setup::on(2), model.path(), &expected);
        assert!(error < FLOAT_TOLERANCE, "{family} is off by {error}");

        let folder = tempfile::TempDir::new().unwrap();
        model.as_gguf().save(folder.path(), parts);
        for quantize in [None, Some(WeightFormat::Q4_0)] {
            let setup = Setup::on(2).with(|options| options.quantize = quantize);
            let [first, second] = [model.path(), folder.path()]
                .map(|path| bits(&logits_at(&setup, path, &tokens(40), &[40])));
            assert!(first == second, "{family} in {quantize:?}");
        }
    }
}

#[test]
fn formats_can_be_mixed_at_will() {
    for run in [1, 4] {
        let mut model = MadeUpModel::new(Recipe { width: 256, ..Recipe::default() });
        let mut kinds =
            TYPES.iter().cycle().skip(3).flat_map(|kind| std::iter::repeat_n(kind.0, run));
        let contents = model.as_gguf_of(|_| kinds.next().unwrap());
        let expected = reference::logits(&model, &reference::plain_frequencies(), &tokens(40));
        let path = save(&model, &contents);
        let error = worst_error(&Setup::on(3), &path, &expected);
        assert!((FLOAT_TOLERANCE..Q8_TOLERANCE).contains(&error), "off by {error}");
        let widened = Setup::on(1).with(|options| options.quantize = Some(WeightFormat::F32));
        assert!(worst_error(&widened, &path, &expected) < FLOAT_TOLERANCE);
    }
}

#[test]
fn rope_is_scaled_by_a_factor_and_by_a_tensor() {
    let (mut model, divisors) =
        (MadeUpModel::new(Recipe::default()), [1.0_f32, 1.5, 3.0, 8.0, 8.0]);
    let mut contents = model.as_gguf();
    contents.metadata["llama.rope.scaling.factor"] = json!(2.0);
    let bytes = divisors.map(f32::to_le_bytes).concat();
    contents.tensors.push(Tensor {
        name: "rope_freqs.weight".into(),
        shape: vec![5],
        kind: 0,
        bytes,
    });
    let scaled = reference::plain_frequencies().into_iter().zip(divisors);
    let frequencies = Vec::from_iter(scaled.map(|(plain, by)| plain / 2.0 / f64::from(by)));
    let expected = reference::logits(&model, &frequencies, &tokens(40));
    assert!(worst_error(&Setup::on(1), &save(&model, &contents), &expected) < FLOAT_TOLERANCE);
}

#[test]
fn a_chat_is_the_same_from_either_kind_of_file() {
    let mut model = MadeUpModel::new(Recipe::default());
    let contents = model.as_gguf();
    let [first, second] = [save(&model, &contents), model.path().into()].map(|path| {
        let outcome = Setup::on(1).run(path, |session, tokenizer| {
            let mut options = GenerateOptions::default();
            (options.seed, options.max_tokens) = (Some(1), 30);
            let prompt = tokenizer.encode_chat(&[Message::user("naïve </s> 🦀")])?;
            let answer = Generator::new(tokenizer, &options)?
                .complete(session, &prompt, |_| Ok::<_, Error>(()))?;
            Ok((prompt, tokenizer.encode_plain("a </s>")?, answer.tokens))
        });
        outcome.unwrap()
    });
    assert_eq!(first, second);
    assert!(!first.1.contains(&2));
}

fn tokenizer_of(metadata: Value) -> Tokenizer {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, Contents { metadata, tensors: Vec::new() }.bytes()).unwrap();
    Tokenizer::open(&hub::Hub::from_env(), &file).unwrap()
}

#[test]
fn sentence_piece_joins_by_score() {
    let tokenizer = tokenizer_of(json!({
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": ["<unk>", "<s>", "</s>", "▁", "a", "b", "ab", "▁a", "bb", "<0x21>", "[X]"],
        "tokenizer.ggml.scores": [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -2.0, -3.0, 1.0, 0.0, 0.0],
        "tokenizer.ggml.token_type": [2, 3, 3, 1, 1, 1, 1, 1, 1, 6, 4],
    }));
    assert_eq!(tokenizer.encode("ab abb!</s>a").unwrap(), [1, 3, 6, 7, 8, 9, 2, 7]);
    assert_eq!(tokenizer.encode_plain("[X]<s>").unwrap(), [10, 3, 0, 0, 0]);
    assert!(tokenizer.encode_plain("").unwrap().is_empty());
}

#[test]
fn byte_pairs_give_the_ids_of_the_real_tokenizer() {
    let hub = hub::Hub::from_env();
    let path = hub.model(REAL_MODEL).unwrap().require("tokenizer.json").unwrap();
    let json: Value = pretrained::read_json(&path).unwrap();
    let mut tokens = Vec::from_iter(json["model"]["vocab"].as_object().unwrap());
    tokens.sort_by_key(|(_, id)| id.as_u64());
    let specials = json["added_tokens"].as_array().unwrap().len();
    let ours = tokenizer_of(json!({
        "tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.token_type": Vec::from_iter((0..tokens.len()).map(|id| if id < specials { 3 } else { 1 })),
        "tokenizer.ggml.tokens": Vec::from_iter(tokens.iter().map(|(text, _)| text)),
        "tokenizer.ggml.merges": json["model"]["merges"],
    }));
    let theirs = Tokenizer::open(&hub, REAL_MODEL).unwrap();
    let text =
        [include_str!("gguf_files.rs"), "I'll pay  1234 €\u{a0}\u{ad} for\t\t你好<|im_end|> \r\n "]
            .concat();
    assert_eq!(ours.encode(&text).unwrap(), theirs.encode(&text).unwrap());
    assert_eq!(ours.encode_plain(&text).unwrap(), theirs.encode_plain(&text).unwrap());
}

#[test]
fn what_cannot_be_run_is_named() {
    let mut model = MadeUpModel::new(Recipe::default());
    let good = model.as_gguf();
    let changed = |change: &dyn Fn(&mut Contents)| {
        let mut contents = good.clone();
        change(&mut contents);
        contents.bytes()
    };
    let set = |changes: Value| {
        changed(&|contents| {
            contents.metadata.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        })
    };
    let extra =
        Tensor { name: "blk.0.attn_norm.bias".into(), shape: vec![1], kind: 0, bytes: vec![0; 4] };
    for (bytes, expected) in [
        (set(json!({ "general.architecture": "mamba" })), "unsupported architecture mamba"),
        (set(json!({ "llama.expert_count": 8 })), "llama.expert_used_count is missing"),
        (set(json!({ "llama.rope.scaling.type": "ntk" })), "unsupported RoPE scaling ntk"),
        (set(json!({ "llama.block_count": null })), "llama.block_count is missing"),
        (set(json!({ "llama.block_count": u32::MAX })), "there is no tensor blk.5."),
        (set(json!({ "llama.attention.head_count": 0 })), "head_count has a wrong type or value"),
        (set(json!({ "llama.embedding_length": 45 })), "but the header implies [286, 45]"),
        (set(json!({ "tokenizer.ggml.model": "t5" })), "unsupported tokenizer t5"),
        (set(json!({ "tokenizer.ggml.bos_token_id": 286 })), "bos_token_id has a wrong"),
        (
            set(json!({ "tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "chameleon" })),
            "pre-tokenizer chameleon",
        ),
        (
            changed(&|contents| contents.tensors[0].kind = 25),
            "type I16, in the tensor output.weight",
        ),
        (
            changed(&|contents| contents.tensors.push(extra.clone())),
            "unsupported tensor blk.0.attn_norm.bias",
        ),
        (good.bytes()[..9000].to_vec(), "the file is cut off"),
        (b"<!DOCTYPE html>".to_vec(), "this is a web page"),
        (b"version https://git-lfs.github.com/spec/v1".to_vec(), "this is a Git LFS pointer"),
        (b"something else".to_vec(), "this is not a GGUF file"),
    ] {
        fs::write(model.file("model.gguf"), bytes).unwrap();
        let error = Setup::on(2).run(model.file("model.gguf"), |_, _| Ok(())).unwrap_err();
        assert!(error.contains("model.gguf: ") && error.contains(expected), "{error}");
    }
}
