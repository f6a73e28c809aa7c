//! `convoy bench llm` beside llama.cpp, and on two ranks beside one.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{Reports, THREADS, llama_cpp, take_turns};
use crate::build;
use crate::process::mpirun;

const MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";
const ROUNDS: usize = 5;
const PROMPT: &str = "/prompt_tokens_per_s";
const GENERATION: &str = "/generated_tokens_per_s";

pub fn run() -> Result<()> {
    let convoy = build()?;
    beside_llama_cpp(&convoy)?;
    two_ranks_beside_one(&convoy)
}

fn bench_llm(mut command: Command, threads: &str) -> Command {
    command.args(["bench", "llm", "--model", MODEL, "--quantize", "q8_0", "--json"]);
    command.args(["--repeats", "2", "--threads", threads]);
    command
}

fn beside_llama_cpp(convoy: &Path) -> Result<()> {
    let (program, model) = (llama_cpp::llama_bench()?, llama_cpp::gguf(MODEL)?);
    let llama_bench = |flash_attention| {
        let mut command = Command::new(&program);
        command.arg("-m").arg(&model).args(["-t", THREADS, "-fa", flash_attention]);
        command.args(["-p", "512", "-n", "128", "-r", "2", "-o", "json"]);
        command
    };
    let commands = [bench_llm(Command::new(convoy), THREADS), llama_bench("0"), llama_bench("1")];
    let [ours, plain, flash] = take_turns(ROUNDS, commands)?;

    println!("{MODEL} in Q8_0, {THREADS} threads, tokens a second");
    println!("{:<22}{:>9}{:>11}", "", "Convoy", "llama.cpp");
    for (name, ours, theirs) in [
        ("512-token prompt", ours.median(PROMPT)?, "/0/avg_ts"),
        ("generating 128", ours.median(GENERATION)?, "/1/avg_ts"),
    ] {
        // The peer gets its better setting on each line.
        let theirs = plain.median(theirs)?.max(flash.median(theirs)?);
        println!("{name:<22}{ours:>9.1}{theirs:>11.1}  {:.2}×", ours / theirs);
    }
    Ok(())
}

fn two_ranks_beside_one(convoy: &Path) -> Result<()> {
    let commands = [2, 1].map(|ranks| {
        let mut command = mpirun(ranks);
        command.arg(convoy);
        bench_llm(command, "1")
    });
    let [two, one] = take_turns(ROUNDS, commands)?;
    let megabytes = |reports: &Reports, rank| {
        reports.median(&format!("/peak_memory_bytes/{rank}")).map(|bytes| bytes / 1e6)
    };

    println!("under mpirun, one thread for each rank");
    println!("{:<22}{:>9}{:>11}", "", "2 ranks", "1 rank");
    for (name, two, one) in [
        ("512-token prompt", two.median(PROMPT)?, one.median(PROMPT)?),
        ("generating 128", two.median(GENERATION)?, one.median(GENERATION)?),
        ("peak MB of any rank", megabytes(&two, 0)?.max(megabytes(&two, 1)?), megabytes(&one, 0)?),
    ] {
        println!("{name:<22}{two:>9.1}{one:>11.1}  {:.2}×", two / one);
    }
    Ok(())
}
