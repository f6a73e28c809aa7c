//! `convoy bench comm` beside the same ping-pong in C.

use std::process::Command;

use anyhow::Result;

use super::{peers_folder, take_turns};
use crate::process::{Run, mpirun};
use crate::{build, root};

pub fn run() -> Result<()> {
    let (convoy, peer) = (build()?, peers_folder()?.join("ping_pong"));
    let source = root().join("xtask/peers/ping_pong.c");
    Command::new("mpicc").args(["-O2", "-Wall", "-o"]).arg(&peer).arg(source).run()?;

    let mut commands = [mpirun(2), mpirun(2)];
    commands[0].arg(convoy).args(["bench", "comm", "--json"]);
    commands[1].arg(peer);
    let [ours, theirs] = take_turns(11, commands)?;

    println!("{:<16}{:>8}{:>8}", "", "Convoy", "C");
    let (a, b) = (ours.median("/latency_us")?, theirs.median("/latency_us")?);
    println!("{:<16}{a:>8.2}{b:>8.2}  {:+.2} µs", "latency, µs", a - b);
    let (a, b) = (ours.median("/gb_per_s")?, theirs.median("/gb_per_s")?);
    println!("{:<16}{a:>8.2}{b:>8.2}  {:.2}×", "bandwidth, GB/s", a / b);
    Ok(())
}
