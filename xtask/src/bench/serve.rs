//! `convoy serve` beside llama-server, and beside `generate --prompts`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::{THREADS, median, peers_folder, take_turns};
use crate::process::Run;
use crate::python::python;
use crate::{build, llama_cpp};

const ROUNDS: usize = 3;
/// For each sequence. A prompt has about 70 tokens, and an answer 64.
const CONTEXT: usize = 256;
const RATE: &str = "/tokens_per_s";
const WAIT: &str = "/first_token_s";

pub fn run() -> Result<()> {
    let (convoy, model) = (build()?, llama_cpp::real_model("Q8_0")?);
    let peer = llama_cpp::programs()?.join("llama-server");
    let ours = |mut command: Command, job| {
        command
            .arg(&convoy)
            .args([job, "--threads", THREADS, "--ctx", &CONTEXT.to_string(), "--model"])
            .arg(&model);
        command
    };
    let mut table = String::new();
    for (clients, requests) in [(1, 4), (8, 16), (32, 32)] {
        let prompts = prompts(requests)?;
        let theirs = |flash_attention| {
            let mut command = load(&prompts, clients)?;
            command.arg(&peer).arg("-m").arg(&model).args(["-t", THREADS, "-fa", flash_attention]);
            command.args(["-np", &clients.to_string(), "-c", &(clients * CONTEXT).to_string()]);
            anyhow::Ok(command)
        };
        let [ours, plain, flash] = take_turns(
            ROUNDS,
            [ours(load(&prompts, clients)?, "serve"), theirs("off")?, theirs("on")?],
        )?;
        // The peer gets its better setting for each figure.
        let (rate, their_rate) = (ours.median(RATE)?, plain.median(RATE)?.max(flash.median(RATE)?));
        let (wait, their_wait) = (ours.median(WAIT)?, plain.median(WAIT)?.min(flash.median(WAIT)?));
        let ratio = rate / their_rate;
        table += &format!(
            "{clients:<8}{rate:>10.1}{their_rate:>8.1}{ratio:>6.2}×{wait:>14.2}{their_wait:>8.2}\n"
        );
    }
    println!("Q8_0 on {THREADS} threads: Convoy and llama-server");
    print!("{:<8}{:>25}{:>22}\n{table}", "clients", "new tokens a second", "s to the first");

    let (prompts, mut served, mut batched) = (prompts(64)?, Vec::new(), Vec::new());
    for _ in 0..ROUNDS + 2 {
        served.extend(
            ours(load(&prompts, 32)?, "serve").json()?.pointer(RATE).and_then(|it| it.as_f64()),
        );
        batched.push(rate_of_batch(
            ours(Command::new("env"), "generate").arg("--prompts").arg(&prompts),
        )?);
    }
    let (served, batched) = (median(served), median(batched));
    println!("32 clients: {served:.1}, and --prompts: {batched:.1}; {:.3}×", served / batched);
    Ok(())
}

fn load(prompts: &Path, clients: usize) -> Result<Command> {
    let mut command = python()?;
    command.arg("xtask/peers/serve_load.py").arg(prompts).arg(clients.to_string());
    Ok(command)
}

/// They share only what the chat template adds.
fn prompts(count: usize) -> Result<PathBuf> {
    let line = |number| {
        let content = format!(
            "{number} travellers set out at dawn to cross the mountains. Write a long story of their journey, \
             the people they meet, the weather, and what each of them learns on the way."
        );
        let messages = [json!({ "role": "user", "content": content })];
        let body = json!({ "messages": messages, "max_tokens": 64, "temperature": 0.7, "top_k": 40, "seed": number });
        format!("{body}\n")
    };
    let path = peers_folder()?.join(format!("prompts-served-{count}.jsonl"));
    fs::write(&path, String::from_iter((2..2 + count).map(line)))?;
    Ok(path)
}

/// From the job's last note, which like the clients' clock leaves loading out.
fn rate_of_batch(command: &mut Command) -> Result<f64> {
    let output = command.output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{log}");
    let words = Vec::from_iter(log.split_whitespace());
    let [.., tokens, "new", "in", seconds, "s]"] = words[..] else {
        bail!("no summary ends {log}")
    };
    Ok(tokens.parse::<f64>()? / seconds.parse::<f64>()?)
}
