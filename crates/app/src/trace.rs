//! `--trace`.

use anyhow::Result;

use crate::cli::Cli;
use crate::launch::RankContext;
use crate::output::Output;

/// Runs `command`, and writes its timeline if the user asked for one. Collective.
pub fn traced(cli: &Cli, rank: &RankContext, command: impl FnOnce() -> Result<()>) -> Result<()> {
    let Some(path) = &cli.common.trace else { return command() };
    let mut others = [&cli.inputs[..], &cli.outputs].concat();
    if let Some(own) = others.iter().rposition(|other| other == path) {
        others.remove(own);
    }
    let check = || Output::check(path)?.apart_from(&others);
    let output = rank.is_root().then(check).transpose()?;
    rank.comm.start_trace();
    command()?;
    match rank.comm.finish_trace()?.zip(output) {
        Some((trace, output)) => output.write(|file| trace.write_json(file)),
        None => Ok(()),
    }
}
