//! Language models beside llama.cpp, far into a long context and at the very start.

use std::process::Command;

use anyhow::Result;

use super::llm::{GENERATION, PROMPT, Work, bench_llm_repeatedly, llama_bench};
use super::{THREADS, limits, measured, take_turns};
use crate::{build, llama_cpp};

/// Filling the cache takes minutes, so each program does that once, and then repeats what is timed.
pub fn long_contexts() -> Result<()> {
    let (convoy, model) = (build()?, llama_cpp::long_model()?);
    let (peer, work) = (llama_cpp::programs()?.join("llama-bench"), Work::of(&model)?);
    println!(
        "{THREADS} threads, tokens a second: Convoy, llama.cpp in f16, the ratio, and the share of the limit"
    );
    for depth in ["8192", "32768"] {
        let lengths = ["512", "32", depth];
        let ours = |format| {
            let mut command =
                bench_llm_repeatedly(Command::new(&convoy), &model, [THREADS, "5"], lengths);
            command.args(["--kv-cache", format]);
            command
        };
        let theirs = llama_bench(&peer, &model, lengths, ["1", "5"]);
        let [halves, bytes, probe, theirs] =
            take_turns(1, [ours("f16"), ours("q8_0"), limits::probe()?, theirs])?;
        for (format, ours, cached_bytes) in [("f16", halves, 2.0), ("q8_0", bytes, 1.05)] {
            print!("after {depth:>5}, {format:<5}");
            for (index, rate) in [PROMPT, GENERATION].into_iter().enumerate() {
                let share = work.share((&ours, rate), (lengths, cached_bytes), &probe)?;
                let (ours, theirs) =
                    (ours.median(rate)?, theirs.median(&format!("/{index}/avg_ts"))?);
                print!("{ours:>10.1}{theirs:>8.1}{:>6.2}×{share:>5.0}%", ours / theirs);
            }
            println!("  {}", limits::describe(&probe)?);
        }
    }
    Ok(())
}

/// Whole processes, with the file in the page cache. The peer multiplies straight from that, or repacks it first.
pub fn start_up() -> Result<()> {
    let (convoy, peer) = (build()?, llama_cpp::programs()?.join("llama-bench"));
    println!(
        "{THREADS} threads, seconds to the first token after 16: Convoy, llama.cpp, and the ratio"
    );
    for format in llama_cpp::FORMATS {
        let model = llama_cpp::large_model(format)?;
        let mut ours = Command::new(&convoy);
        ours.args(["generate", "--quiet", "--raw", "--max-tokens", "1", "--threads", THREADS]);
        ours.args(["--prompt", &" the".repeat(16), "--model"]).arg(&model);
        let theirs = |repacks| {
            let mut command = llama_bench(&peer, &model, ["16", "0", "0"], ["1", "1"]);
            measured(command.args(["--no-warmup", "--repack", repacks]))
        };
        let reports = take_turns(5, [measured(&ours)?, theirs("0")?, theirs("1")?])?;
        let [ours, mapped, repacked] = reports.map(|it| it.median("/seconds"));
        let (ours, theirs) = (ours?, mapped?.min(repacked?));
        println!("{format:<8}{ours:>8.2}{theirs:>8.2}{:>7.2}×", ours / theirs);
    }
    Ok(())
}
