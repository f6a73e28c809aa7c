//! The command under a real `mpirun`.

mod common;

use std::fs;
use std::path::Path;
use std::process::Output;

use common::{CONVOY, assert_fails, json_lines, stderr};
use test_support::made_up_model::{MadeUpModel, Recipe};
use test_support::{REAL_MODEL, mpirun};

/// One rank for each of `models`.
fn generate(models: &[&Path], flags: &[&str]) -> Output {
    let mut command = mpirun::command();
    for (rank, model) in models.iter().enumerate() {
        command.args((rank > 0).then_some(":")).args(["-n", "1", CONVOY, "generate", "--model"]);
        command.arg(model).args(["--prompt", "The capital of France is"]).args(flags);
    }
    mpirun::output(&mut command)
}

#[test]
fn a_real_model_continues_as_it_should_on_any_number_of_ranks() {
    for ranks in [1, 2, 3, 5] {
        let flags = ["--raw", "--temperature", "0", "--max-tokens", "16", "--json"];
        let lines = json_lines(&generate(&vec![Path::new(REAL_MODEL); ranks], &flags));
        assert_eq!(lines.len(), 1);
        assert_eq!(lines[0]["prompt_tokens"], 5);
        let expected =
            " Paris. Paris is the largest city in France and the capital of the French department";
        assert_eq!(lines[0]["text"], expected, "on {ranks} ranks");
    }
}

#[test]
fn every_layout_and_draft_gives_one_ranks_answer() {
    let model = MadeUpModel::new(Recipe { width: 130, ..Recipe::default() });
    let answer = |ranks, flags: &[&str]| {
        let output = generate(
            &vec![model.path(); ranks],
            &[&["--quantize", "q8_0", "--seed", "1", "--json"], flags].concat(),
        );
        (json_lines(&output).remove(0), stderr(&output))
    };
    let (expected, itself) = (answer(1, &[]).0, model.path().to_str().unwrap());
    assert!(expected.get("draft_tokens").is_none());
    for (ranks, flags, said) in [
        (2, &["--tensor-parallel", "2", "--draft", itself][..], "% of layers 0 to 4 and "),
        (3, &["--add-latency", "5000"], "--tensor-parallel is 1: with links of "),
        (7, &["--tensor-parallel", "3", "--draft", "lookup"], "rank 6: layers "),
    ] {
        let (answer, log) = answer(ranks, flags);
        assert!(answer["tokens"] == expected["tokens"] && log.contains(said), "{answer}: {log}");
        assert_eq!(answer["accepted_tokens"].is_u64(), flags.contains(&"--draft"));
    }
}

#[test]
fn a_fault_on_any_rank_ends_the_job_with_one_message() {
    let [good, other, cut] =
        [1, 2, 1].map(|seed| MadeUpModel::new(Recipe { seed, ..Recipe::default() }));
    fs::File::options()
        .write(true)
        .open(cut.file("model.safetensors"))
        .unwrap()
        .set_len(9000)
        .unwrap();
    let (good, missing) = (good.path(), Path::new("/no/such/model"));
    for (models, flags, code, expected) in [
        (&[missing; 3][..], &[][..], 1, "/no/such/model: no such file or folder"),
        (&[good, good, missing], &[], 1, "rank 2: /no/such/model"),
        (&[good, cut.path()], &[], 1, "model.safetensors: the file is cut off"),
        (&[good, other.path()], &[], 1, "rank 1 and rank 0 have different models"),
        (
            &[good; 6],
            &["--tensor-parallel", "1"],
            1,
            "6 ranks are too many for a model of 5 layers",
        ),
        (
            &[good; 2],
            &["--tensor-parallel", "3"],
            1,
            "--tensor-parallel: 3 is more than the job's 2",
        ),
        (&[good; 2], &["--draft", "/no/such/draft"], 1, "--draft: /no/such/draft: no such file"),
        (&[good; 2], &["--split", "2,1,1"], 1, "--split: 3 shares do not fit 2 rank(s)"),
        (&[good; 2], &["--ctx", "9"], 1, "but the context holds only 9"),
        (&[good; 3], &["--top-p", "7"], 2, "--top-p"),
        (&[good; 2], &["--ranks", "2"], 2, "cannot be used under a launcher"),
    ] {
        assert_fails(&generate(models, flags), code, expected);
    }
}

#[test]
fn a_chat_reads_the_launchers_input() {
    let model = MadeUpModel::new(Recipe::default());
    fs::write(model.file("turns"), "one\ntwo\n").unwrap();
    let mut command = mpirun::command();
    command
        .args(["-n", "2", CONVOY, "chat", "--max-tokens", "3", "--json", "--model"])
        .arg(model.path());
    let lines =
        json_lines(&mpirun::output(command.stdin(fs::File::open(model.file("turns")).unwrap())));
    assert_eq!(lines.len(), 2);
    assert!(lines[1]["cached_tokens"].as_u64() >= lines[0]["prompt_tokens"].as_u64());
}

#[test]
fn a_pipe_that_closes_on_rank_zero_ends_all_ranks_quietly() {
    let model = MadeUpModel::new(Recipe::default());
    // Waits for the pipe's reader to end, and then writes into it.
    let script = r#"exec > >(true); wait $!; exec "$0" generate --prompt hi --quiet --model "$1""#;
    let mut command = mpirun::command();
    let output =
        mpirun::output(command.args(["-n", "3", "bash", "-c", script, CONVOY]).arg(model.path()));
    assert_eq!((output.status.code(), stderr(&output).as_str()), (Some(0), ""));
}
