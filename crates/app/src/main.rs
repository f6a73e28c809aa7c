//! The `convoy` command: parses, chooses the transport, and prints.

mod bench;
mod classify;
mod cli;
mod console;
mod conv;
mod devices;
mod downloads;
mod infer;
mod launch;
mod llm;
mod memory;
mod output;
mod progress;
mod trace;
mod w2v;

use std::process::ExitCode;

use anyhow::Result;

use crate::cli::{Bench, Cli, Command, W2v};
use crate::launch::{RankContext, open_mpi};

#[expect(unsafe_code)]
fn main() -> ExitCode {
    // SAFETY: no thread has been started yet.
    unsafe { open_mpi::use_shared_memory_on_one_host() };
    match Cli::from_arguments() {
        Ok(cli) => launch::run(&cli, |rank| run(&cli.command, rank)),
        Err(usage) => launch::explain_usage(&usage),
    }
}

fn run(command: &Command, rank: &RankContext) -> Result<()> {
    match command {
        Command::Generate(args) => llm::generate(args, rank),
        Command::Chat(args) => llm::chat(args, rank),
        Command::Serve(args) => llm::serve(args, rank),
        Command::Tokenize(args) => llm::tokenize(args, rank),
        Command::Perplexity(args) => llm::perplexity(args, rank),
        Command::W2v(W2v::Train(args)) => w2v::train(args, rank),
        Command::W2v(W2v::Similar(args)) => w2v::similar(args, rank),
        Command::W2v(W2v::Analogy(args)) => w2v::analogy(args, rank),
        Command::W2v(W2v::Eval(args)) => w2v::eval(args, rank),
        Command::Conv(args) => conv::conv(args, rank),
        Command::Classify(args) => classify::classify(args, rank),
        Command::Infer(args) => infer::infer(args, rank),
        Command::Devices(args) => devices::devices(args, rank),
        Command::Completions { shell } if rank.is_root() => {
            console::print(Cli::completions(*shell))
        }
        Command::Completions { .. } => Ok(()),
        Command::Bench(Bench::Conv(args)) => bench::conv(args, rank),
        Command::Bench(Bench::Classify(args)) => bench::classify(args, rank),
        Command::Bench(Bench::Infer(args)) => bench::infer(args, rank),
        Command::Bench(Bench::Llm(args)) => bench::llm(args, rank),
        Command::Bench(Bench::Comm) => bench::comm(rank),
        Command::Bench(Bench::Sched) => bench::sched(rank),
    }
}
