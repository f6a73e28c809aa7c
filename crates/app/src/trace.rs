//! `--trace`.

use anyhow::Result;

use crate::cli::Cli;
use crate::launch::RankContext;
use crate::output::Output;

/// Runs `command`, and writes its timeline if the user asked for one. Collective.
pub fn traced(cli: &Cli, rank: &RankContext, command: impl FnOnce() -> Result<()>) -> Result<()> {
    let Some(path) = &cli.common.trace else { return command() };
    let check = || Output::check(path, [])?.apart_from(&cli.paths);
    let output = rank.is_root().then(check).transpose()?;
    rank.comm.start_trace();
    command()?;
    match rank.comm.finish_trace()?.zip(output) {
        Some((trace, output)) => output.write(|file| trace.write_json(file)),
        None => Ok(()),
    }
}
