//! What the tests of commands that write files share.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use test_support::mpirun;

use crate::common::CONVOY;

/// In the place of a number of ranks: with no launcher.
pub const PLAIN: usize = 0;

pub fn run_in(folder: &Path, ranks: usize, arguments: &str) -> Output {
    mpirun::output(&mut command_in(folder, ranks, arguments))
}

pub fn command_in(folder: &Path, ranks: usize, arguments: &str) -> Command {
    let mut command = if ranks == PLAIN { Command::new(CONVOY) } else { mpirun::command() };
    if ranks != PLAIN {
        command.args(["-n", &ranks.to_string(), CONVOY]);
    }
    command.current_dir(folder).args(arguments.split(' '));
    command
}

pub fn listing(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names = Vec::from_iter(names.map(|name| name.into_string().unwrap()));
    names.sort();
    names
}
