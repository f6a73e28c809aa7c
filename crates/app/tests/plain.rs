//! The command as one process.

mod common;

use std::io::Write;
use std::process::{Command, Output, Stdio};

use common::{CONVOY, assert_fails, json_lines, stderr};
use serde_json::json;
use test_support::made_up_model::{MadeUpModel, Recipe};

fn convoy(model: &MadeUpModel, arguments: &str) -> Command {
    let mut command = Command::new(CONVOY);
    command.args(arguments.split(' ')).arg("--model").arg(model.path());
    command
}

fn run(model: &MadeUpModel, arguments: &str) -> Output {
    convoy(model, arguments).output().unwrap()
}

#[test]
fn text_and_json_tell_the_same_and_quiet_is_quiet() {
    let model = MadeUpModel::new(Recipe::default());
    let request = "generate --prompt hello --max-tokens 30 --seed 3 --quiet";
    let streamed = run(&model, request);
    assert_eq!(stderr(&streamed), "");
    let [line] =
        &json_lines(&run(&model, &format!("{request} --json --ranks 3 --split 1,2,2")))[..]
    else {
        panic!("expected one line");
    };
    assert_eq!(
        String::from_utf8(streamed.stdout).unwrap(),
        format!("{}\n", line["text"].as_str().unwrap())
    );
    assert_eq!(line["tokens"].as_array().unwrap().len(), 30);
    assert_eq!((&line["prompt_tokens"], &line["finish_reason"]), (&json!(23), &json!("length")));
}

#[test]
fn a_model_without_a_template_continues_the_prompt() {
    let model = MadeUpModel::new(Recipe::default());
    model.set("tokenizer_config.json", "chat_template", json!(null));
    let output = run(&model, "generate --prompt hello --max-tokens 1 --json");
    assert_eq!(json_lines(&output)[0]["prompt_tokens"], 6);
    assert!(stderr(&output).contains("no chat template"));
    assert_fails(&run(&model, "chat"), 1, "no chat template");
}

#[test]
fn a_chat_goes_on_after_a_line_that_is_too_long() {
    let model = MadeUpModel::new(Recipe::default());
    let mut command = convoy(&model, "chat --max-tokens 2 --temperature 0 --ranks 2 --json");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    write!(child.stdin.take().unwrap(), "one\n\n{}\ntwo", "x".repeat(400)).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(String::from_utf8_lossy(&output.stdout).lines().count(), 2);
    assert!(stderr(&output).contains("line 3 is passed over"));
}

#[test]
fn a_closed_pipe_ends_the_job_quietly_and_a_full_disk_does_not() {
    let model = MadeUpModel::new(Recipe::default());
    for ranks in [1, 3] {
        let mut command = convoy(&model, &format!("generate --prompt hi --quiet --ranks {ranks}"));
        let (_, closed) = std::io::pipe().unwrap();
        let output = command.stdout(closed).output().unwrap();
        assert_eq!((output.status.code(), stderr(&output).as_str()), (Some(0), ""));

        let full = std::fs::File::create("/dev/full").unwrap();
        assert_fails(&command.stdout(full).output().unwrap(), 1, "cannot write to standard output");
    }
}

#[test]
fn errors_name_the_flag() {
    let model = MadeUpModel::new(Recipe::default());
    for (flags, code, expected) in [
        ("--temperature -1", 2, "'--temperature <T>': expected 0 or more"),
        ("--temperature nan", 2, "--temperature"),
        ("--top-p 1.5", 2, "--top-p"),
        ("--threads 0", 2, "--threads"),
        ("--ranks 99999", 2, "--ranks"),
        ("--split 1,0", 2, "--split"),
        ("--quantize q3", 2, "--quantize"),
        ("--split 1,1", 1, "--split: 2 shares do not fit 1 rank"),
        ("--ctx 301", 1, "--ctx: 301 is more than"),
        (
            "--ctx 5 --ranks 2",
            1,
            "rank 0: the prompt has 20 tokens, but the context holds only 5 (--ctx)",
        ),
        ("--ranks 6 --tensor-parallel 1", 1, "6 ranks are too many"),
    ] {
        assert_fails(&run(&model, &format!("generate --prompt hi {flags}")), code, expected);
    }
    let output = convoy(&model, "generate --prompt hi").env("CONVOY_ISA", "mmx").output().unwrap();
    assert_fails(&output, 1, "CONVOY_ISA=mmx is not an instruction set");
}

#[test]
fn benchmarks_print_their_figures() {
    let model = MadeUpModel::new(Recipe::default());
    let bench = |job| {
        Command::new(CONVOY).args(["bench", job, "--json", "--threads", "2"]).output().unwrap()
    };
    for (output, fields) in [
        (
            run(&model, "bench llm --prompt-tokens 40 --new-tokens 5 --ranks 2 --json"),
            ["prompt_tokens_per_s", "generated_tokens_per_s"],
        ),
        (bench("comm"), ["latency_us", "gb_per_s"]),
        (bench("sched"), ["job_us", "stealing_over_ideal"]),
    ] {
        let report = &json_lines(&output)[0];
        assert!(fields.iter().all(|&field| report[field].as_f64().unwrap() > 0.0), "{report}");
    }
}
