//! The kit's `run`.
#![expect(clippy::print_stdout, clippy::print_stderr)]

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use gpu_kit::{Options, Summary};

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(summary) => {
            print!("\n{}", summary.text);
            ExitCode::from(u8::from(!summary.has_passed))
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<Summary> {
    let program = std::env::current_exe()?;
    gpu_kit::run(program.parent().expect("a program lies in a folder"), options)
}
