//! The `convoy` command: parses, chooses the transport, and prints.

mod bench;
mod cli;
mod console;
mod downloads;
mod launch;
mod llm;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::cli::{Bench, Cli, Command};
use crate::launch::RankContext;

fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(cli) => launch::run(&cli, |rank| run(&cli.command, rank)),
        Err(usage) => launch::explain_usage(&usage),
    }
}

fn run(command: &Command, rank: &RankContext) -> Result<()> {
    match command {
        Command::Generate(args) => llm::generate(args, rank),
        Command::Chat(args) => llm::chat(args, rank),
        Command::Bench(Bench::Llm(args)) => bench::llm(args, rank),
        Command::Bench(Bench::Comm) => bench::comm(rank),
        Command::Bench(Bench::Sched) => bench::sched(rank),
    }
}
