//! `convoy bench llm` beside llama.cpp, and on two ranks beside one; and the prefix cache.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Reports, THREADS, limits, measured, peers_folder, take_turns};
use crate::process::{Run, mpirun};
use crate::python::python;
use crate::{build, llama_cpp};

const ROUNDS: usize = 3;
pub(super) const PROMPT: &str = "/prompt_tokens_per_s";
pub(super) const GENERATION: &str = "/generated_tokens_per_s";

/// The tokens of the prompt, the new ones, and those in the cache before them.
pub(super) type Lengths = [&'static str; 3];

pub fn run() -> Result<()> {
    let (convoy, peer) = (build()?, llama_cpp::programs()?.join("llama-bench"));
    let compare = |name: &str, model: &Path, lengths| {
        beside_llama_cpp([&convoy, &peer], "cpu", model, lengths)
            .map(|line| println!("{name:<24}{line}"))
    };
    print_heading(&format!("{THREADS} threads"));
    for format in llama_cpp::FORMATS.into_iter().chain(["BF16"]) {
        compare(format, &llama_cpp::real_model(format)?, ["512", "128", "0"])?;
    }
    compare("wide model, Q4_K_M", &llama_cpp::wide_model()?, ["128", "32", "0"])?;
    for format in llama_cpp::FORMATS {
        compare(&format!("1.7B, {format}"), &llama_cpp::large_model(format)?, ["96", "24", "0"])?;
    }
    let q8_0 = llama_cpp::real_model("Q8_0")?;
    two_ranks_beside_one(&convoy, &q8_0)?;
    shared_prefix(&convoy, &q8_0)
}

/// A mixture of experts in each format, and a model with recurrent layers.
pub fn families() -> Result<()> {
    let convoy = build()?;
    let peer = llama_cpp::programs()?.join("llama-bench");
    let usual = ["Q8_0", "Q4_K_M"];
    let mixtures = usual
        .into_iter()
        .chain(llama_cpp::FURTHER_FORMATS)
        .map(|it| ("Granite", it, llama_cpp::mixture(it)));
    let recurrent = usual.into_iter().map(|it| ("Qwen3.5", it, llama_cpp::recurrent_model(it)));
    print_heading(&format!("{THREADS} threads"));
    for (family, format, model) in mixtures.chain(recurrent) {
        let lengths =
            if usual.contains(&format) { ["512", "128", "0"] } else { ["128", "32", "0"] };
        let line = beside_llama_cpp([&convoy, &peer], "cpu", &model?, lengths)?;
        println!("{:<24}{line}", format!("{family}, {format}"));
    }
    Ok(())
}

/// On the first Vulkan device, which llama.cpp only takes for a GPU if it is named.
pub fn on_vulkan() -> Result<()> {
    let (convoy, peer, mut table) = (build()?, llama_cpp::vulkan_bench()?, String::new());
    for format in ["Q8_0", "Q4_K_M", "F16"] {
        let model = llama_cpp::small_model(format)?;
        let line = beside_llama_cpp([&convoy, &peer], "vulkan", &model, ["64", "8", "0"])?;
        table += &format!("{format:<24}{line}\n");
    }
    print_heading("Vulkan");
    print!("{table}");
    Ok(())
}

fn print_heading(device: &str) {
    println!(
        "{device}, tokens a second: Convoy, llama.cpp, the ratio, and Convoy's share of the CPU's limit"
    );
    println!("{:<24}{:>31}{:>31}", "", "prefill, of the float peak", "decode, of the bandwidth");
}

/// What one token takes of a model.
pub(super) struct Work(Value);

impl Work {
    pub fn of(model: &Path) -> Result<Self> {
        python()?.arg("xtask/peers/gguf_work.py").arg(model).json().map(Self)
    }

    /// Of the peak for a prompt, and of the bandwidth for decoding. A number in the cache has so many bytes.
    pub fn share(
        &self,
        (ours, rate): (&Reports, &str),
        ([prompt, new, depth], cached_bytes): (Lengths, f64),
        probe: &Reports,
    ) -> Result<f64> {
        let get = |name: &str| self.0[name].as_f64().with_context(|| format!("no {name}"));
        let context = |len: &str| anyhow::Ok(depth.parse::<f64>()? + len.parse::<f64>()? / 2.0);
        let (work, limit) = if rate == PROMPT {
            (2.0 * (get("products")? + get("attention")? * context(prompt)?), limits::PEAK)
        } else {
            let cached = cached_bytes * get("cached_numbers")? * context(new)?;
            (get("weight_bytes")? + cached, limits::BANDWIDTH)
        };
        limits::share((ours, rate), work, (probe, limit))
    }
}

pub(super) fn bench_llm(
    command: Command,
    model: &Path,
    threads: &str,
    lengths: Lengths,
) -> Command {
    bench_llm_repeatedly(command, model, [threads, "1"], lengths)
}

pub(super) fn bench_llm_repeatedly(
    mut command: Command,
    model: &Path,
    [threads, repeats]: [&str; 2],
    [prompt, new, depth]: Lengths,
) -> Command {
    command.args(["bench", "llm", "--json", "--quiet", "--repeats", repeats, "--model"]).arg(model);
    command.args([
        "--threads",
        threads,
        "--prompt-tokens",
        prompt,
        "--new-tokens",
        new,
        "--depth",
        depth,
    ]);
    if prompt != "0" {
        command.args(["--prompt-depth", depth]);
    }
    command
}

pub(super) fn llama_bench(
    peer: &Path,
    model: &Path,
    [prompt, new, depth]: Lengths,
    [flash_attention, repeats]: [&str; 2],
) -> Command {
    let mut command = Command::new(peer);
    command.env("GGML_VK_VISIBLE_DEVICES", "0");
    command.arg("-m").arg(model).args(["-t", THREADS, "-fa", flash_attention]);
    command.args(["-p", prompt, "-n", new, "-d", depth, "-r", repeats, "-o", "json"]);
    command
}

fn beside_llama_cpp(
    [convoy, peer]: [&Path; 2],
    backend: &str,
    model: &Path,
    lengths: Lengths,
) -> Result<String> {
    let theirs = |flash_attention| llama_bench(peer, model, lengths, [flash_attention, "1"]);
    let mut ours = bench_llm(Command::new(convoy), model, THREADS, lengths);
    ours.args(["--backend", backend]);
    let [ours, probe, plain, flash] =
        take_turns(ROUNDS, [ours, limits::probe()?, theirs("0"), theirs("1")])?;

    let (mut line, work) = (String::new(), Work::of(model)?);
    for (index, rate) in [PROMPT, GENERATION][usize::from(lengths[0] == "0")..].iter().enumerate() {
        let share = work.share((&ours, rate), (lengths, 2.0), &probe)?;
        // The peer gets its better setting for each figure.
        let (ours, theirs) = (ours.median(rate)?, format!("/{index}/avg_ts"));
        let theirs = plain.median(&theirs)?.max(flash.median(&theirs)?);
        line += &format!("{ours:>10.1}{theirs:>8.1}{:>6.2}×{share:>5.0}%", ours / theirs);
    }
    Ok(format!("{line:>62}  {}", limits::describe(&probe)?))
}

fn two_ranks_beside_one(convoy: &Path, model: &Path) -> Result<()> {
    let on_two_and_one = |lengths, sequences| {
        take_turns(
            ROUNDS,
            [2, 1].map(|ranks| {
                let mut command = mpirun(ranks);
                command.arg(convoy);
                let mut command = bench_llm(command, model, "1", lengths);
                command.args(["--sequences", sequences, "--tensor-parallel", "1"]);
                command
            }),
        )
    };
    let [two, one] = on_two_and_one(["512", "64", "0"], "1")?;
    let [many_on_two, many_on_one] = on_two_and_one(["0", "32", "0"], "32")?;
    let megabytes = |reports: &Reports, rank| {
        reports.median(&format!("/peak_memory_bytes/{rank}")).map(|bytes| bytes / 1e6)
    };

    println!("Q8_0 in a pipeline under mpirun, one thread for each rank");
    println!("{:<24}{:>9}{:>11}", "", "2 ranks", "1 rank");
    for (name, two, one) in [
        ("prefill of 512 tokens", two.median(PROMPT)?, one.median(PROMPT)?),
        ("decode, 1 sequence", two.median(GENERATION)?, one.median(GENERATION)?),
        ("decode, 32 sequences", many_on_two.median(GENERATION)?, many_on_one.median(GENERATION)?),
        ("peak MB of any rank", megabytes(&two, 0)?.max(megabytes(&two, 1)?), megabytes(&one, 0)?),
    ] {
        println!("{name:<24}{two:>9.1}{one:>11.1}  {:.2}×", two / one);
    }
    Ok(())
}

/// Whole jobs of prompts under a system prompt of about 500 tokens. A number before that keeps it
/// from being shared.
fn shared_prefix(convoy: &Path, model: &Path) -> Result<()> {
    const PROMPTS: usize = 200;
    let rule = |number| format!("Rule {number}: answer briefly, and show no working. ");
    let rules = String::from_iter((1..=39).map(rule));
    let job = |is_shared: bool| {
        let line = |number: usize| {
            let system = format!("{:03}. {rules}", if is_shared { 0 } else { number });
            let question = format!("Tell me about the number {number}.");
            let messages = [("system", system), ("user", question)]
                .map(|(role, content)| json!({ "role": role, "content": content }));
            format!("{}\n", json!({ "messages": messages }))
        };
        let prompts = peers_folder()?.join(format!("prompts-shared-{is_shared}.jsonl"));
        fs::write(&prompts, String::from_iter((0..PROMPTS).map(line)))?;
        let mut command = Command::new(convoy);
        command.args(["generate", "--quiet", "--max-tokens", "16", "--temperature", "0"]);
        command.args(["--threads", THREADS, "--model"]).arg(model).arg("--prompts").arg(prompts);
        measured(&command)
    };
    let [shared, apart] = take_turns(ROUNDS, [job(true)?, job(false)?])?;
    println!("Q8_0, {PROMPTS} answers of 16 tokens under a long system prompt");
    println!("{:<24}{:>9}{:>11}", "", "shared", "unshared");
    for unit in ["seconds", "megabytes"] {
        let [shared, apart] = [&shared, &apart].map(|it| it.median(&format!("/{unit}")));
        let (shared, apart) = (shared?, apart?);
        println!("{unit:<24}{shared:>9.1}{apart:>11.1}  {:.2}×", apart / shared);
    }
    Ok(())
}
