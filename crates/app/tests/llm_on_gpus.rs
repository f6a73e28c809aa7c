//! Language models on lavapipe and on the stand-in CUDA driver, under a real `mpirun`, against the
//! CPU's results.

mod common;

use std::fs;
use std::path::Path;
use std::process::Output;

use common::{CONVOY, assert_fails, json_lines, stderr};
use serde_json::Value;
use test_support::made_up_model::{LAYERS, MadeUpModel, Recipe, VOCABULARY};
use test_support::{REAL_MODEL, is_thin, lavapipe, mpirun, stand_in_cuda};

const SCORE: &str = "perplexity text.txt --ctx 70 --json --model .";
const GENERATE: &str = "generate --raw --temperature 0 --json --model .";

/// With a text to score beside it.
fn made_up(family: &'static str) -> MadeUpModel {
    let model = MadeUpModel::new(Recipe { family, ..Recipe::default() });
    fs::write(model.file("text.txt"), "pack my box with five dozen liquor jugs ".repeat(4))
        .unwrap();
    model
}

/// On a host with two GPUs of the stand-in, and one lavapipe. Each of the `ranks` is some variables,
/// `convoy`, and its arguments, in which `+` stands for a space.
fn run(folder: &Path, ranks: &[impl AsRef<str>]) -> Output {
    let mut command = mpirun::command();
    for (rank, line) in ranks.iter().enumerate() {
        let (variables, arguments) = line.as_ref().split_once("convoy").unwrap();
        command.args((rank > 0).then_some(":")).args(["-n", "1", "env"]);
        command.args(variables.split_whitespace()).arg(CONVOY);
        command.args(arguments.split_whitespace().map(|word| word.replace('+', " ")));
    }
    lavapipe::output(stand_in_cuda::give_to(command.current_dir(folder), 2), 1)
}

/// Returns what the job said.
#[track_caller]
fn assert_scores_as_the_cpu(model: &MadeUpModel, ranks: &[String]) -> String {
    let perplexity = |output: &Output| json_lines(output)[0]["perplexity"].as_f64().unwrap();
    let expected = perplexity(&run(model.path(), &[format!("convoy {SCORE}")]));
    let output = run(model.path(), ranks);
    assert!((perplexity(&output) / expected - 1.0).abs() < 1e-3, "{output:?}, not {expected}");
    stderr(&output)
}

#[test]
fn ranks_may_differ_in_their_backends() {
    let ranks = ["vulkan", "cpu", "cuda"]
        .map(|it| format!("CUDA_VISIBLE_DEVICES=1 convoy {SCORE} --backend {it}"));
    let model = made_up("Qwen3");
    for (flags, of_rank_1) in [
        ("--tensor-parallel 1", "rank 1: layers "),
        ("--tensor-parallel 3 --split 1,1,1", "% of layers 0 to 4"),
    ] {
        let said =
            assert_scores_as_the_cpu(&model, &ranks.each_ref().map(|it| format!("{it} {flags}")));
        for part in [" on llvmpipe", of_rank_1, " on GPU 0 (Stand-in GPU);"] {
            assert!(said.contains(part), "{said}");
        }
    }
}

#[test]
fn a_rank_uses_all_its_gpus_and_its_cpu() {
    let said = assert_scores_as_the_cpu(
        &made_up("Qwen2"),
        &[format!("convoy {SCORE} --backend cuda --gpu-layers 3")],
    );
    assert!(said.contains("rank 0: layers 0 to 1 and the output, "), "{said}");
    assert!(
        said.contains("; layers 2 to 3 on GPU 0 (Stand-in GPU); layers 4 to 4 on GPU 1"),
        "{said}"
    );
}

#[test]
fn what_does_not_fit_goes_to_the_cpu_unless_a_number_was_given() {
    let (model, small) = (made_up("Llama"), "CUDA_VISIBLE_DEVICES=0 STAND_IN_MEMORY=3000000");
    model.set("config.json", "max_position_embeddings", 9000.into());
    let line = format!("{small} convoy {GENERATE} --max-tokens 3 --prompt ab --ctx 2048");
    let text = |output: &Output| json_lines(output)[0]["text"].clone();
    let shared = run(model.path(), &[format!("{line} --backend cuda")]);
    assert_eq!(text(&shared), text(&run(model.path(), &[&line])));
    assert!(
        stderr(&shared).contains("thread(s)") && stderr(&shared).contains(" to 4 on GPU 0"),
        "{}",
        stderr(&shared)
    );

    let all = run(model.path(), &[format!("{line} --backend cuda --gpu-layers {LAYERS}")]);
    assert_fails(&all, 1, "--gpu-layers: the layers do not fit that way; by default, ");
    let none = run(model.path(), &[format!("{line} --backend cpu --gpu-layers 1")]);
    assert_fails(&none, 1, "--gpu-layers: rank 0 has no GPU");
    let bytes = run(model.path(), &[format!("{line} --backend cuda --kv-cache q8_0")]);
    assert_fails(&bytes, 1, "--kv-cache: GPUs keep theirs only in f16");
}

#[test]
fn many_sequences_run_in_one_batch() {
    let model = made_up("Llama");
    // They share one page, and part of a second.
    let prompt = |at: usize| format!("{}{}\n", "shared".repeat(7), &"the quick brown fox"[at..]);
    fs::write(model.file("prompts.txt"), String::from_iter((0..9).map(prompt))).unwrap();
    let answers = |backend| {
        let line =
            format!("convoy {GENERATE} --max-tokens 4 --prompts prompts.txt --backend {backend}");
        Vec::from_iter(json_lines(&run(model.path(), &[line])).iter().map(|it| it["text"].clone()))
    };
    let expected: Vec<Value> = answers("cpu");
    assert_eq!([answers("cuda"), answers("vulkan")], [&expected[..]; 2]);
}

#[test]
fn a_decoding_step_is_one_graph_between_small_copies() {
    let model = made_up("Llama");
    let variables = "CUDA_VISIBLE_DEVICES=0 STAND_IN_LOG=log";
    let line = format!("{variables} convoy {GENERATE} --max-tokens 9 --prompt abc --backend cuda");
    assert_eq!(json_lines(&run(model.path(), &[line]))[0]["tokens"].as_array().unwrap().len(), 9);
    let log = fs::read_to_string(model.file("log")).unwrap();
    let logits = format!("download {}\n", 4 * VOCABULARY.next_multiple_of(4));
    for step in log.strip_suffix(&logits).unwrap().rsplit(&logits).take(7) {
        let (uploads, launches) = step.split_once("replay ").unwrap();
        // For each layer two norms, four products, two inputs of those, the cache and attention with
        // its merge.
        assert!(launches.trim().parse::<usize>().unwrap() <= 11 * LAYERS + 7, "{step}");
        let bytes = uploads.lines().map(|line| line.strip_prefix("upload ")?.parse::<usize>().ok());
        assert!(bytes.sum::<Option<usize>>().is_some_and(|bytes| bytes <= 100), "{step}");
    }
}

#[test]
fn a_lost_gpu_ends_the_job() {
    let line = format!("convoy {GENERATE} --max-tokens 200 --prompt abc --backend");
    let ranks = [format!("{line} cpu"), format!("STAND_IN_FAIL=cuGraphLaunch:150 {line} cuda")];
    let output = run(made_up("Llama").path(), &ranks.map(|line| line + " --split 1,1"));
    assert_fails(&output, 1, "failed to run a step: cuGraphLaunch failed");
}

#[test]
fn the_default_is_the_cpu_with_a_note() {
    let model = made_up("Llama");
    let said = |flags| {
        stderr(&run(
            model.path(),
            &[format!("convoy {GENERATE} --max-tokens 1 --prompt a {flags}")],
        ))
    };
    let note = "note: rank 0 runs on its CPU; --backend cuda would use GPU 0 (Stand-in GPU)";
    assert!(said("").contains(note) && !said("--backend cpu").contains("would use"));
}

#[test]
fn the_real_model_continues_as_it_is_known_to() {
    let (tokens, known) = match is_thin() {
        true => (5, " Paris. Paris is the"),
        false => (
            16,
            " Paris. Paris is the largest city in France and the capital of the French department",
        ),
    };
    let flags = format!("--raw --temperature 0 --json --max-tokens {tokens} --split 1,1 --ctx 64");
    let line =
        format!("convoy generate {flags} --prompt The+capital+of+France+is --model {REAL_MODEL}");
    let ranks = ["cpu", "vulkan"].map(|backend| format!("{line} --backend {backend}"));
    assert_eq!(json_lines(&run(".".as_ref(), &ranks))[0]["text"], known);
}

#[test]
fn devices_checks_the_kernels_of_transformers() {
    let check = |variables| {
        let line = format!("{variables} convoy devices --check --transformers --part 4/99 --json");
        run(".".as_ref(), &[line])
    };
    let report = json_lines(&check("")).remove(0);
    let passed =
        report["devices"].as_array().unwrap().iter().map(|it| it["check"]["passed"].clone());
    // The CPU, two GPUs of the stand-in, and lavapipe.
    assert_eq!(Vec::from_iter(passed), [1; 4]);
    assert!(stderr(&check("STAND_IN_BREAK=prepare")).contains("2 device(s) failed the check"));
}
