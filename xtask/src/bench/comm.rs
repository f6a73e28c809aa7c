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

    let mut commands = [mpirun(2), mpirun(2), mpirun(2)];
    commands[0].arg(convoy).args(["bench", "comm", "--json"]);
    commands[1].arg(&peer).arg("funneled");
    commands[2].arg(&peer);
    let [ours, funneled, single] = take_turns(11, commands)?;

    let (latency, bandwidth) = (ours.median("/latency_us")?, ours.median("/gb_per_s")?);
    println!("{:<24}{latency:.2} µs {bandwidth:>14.2} GB/s", "Convoy");
    for (name, theirs) in [("C, MPI_THREAD_FUNNELED", funneled), ("C, MPI_THREAD_SINGLE", single)] {
        let (us, gb_per_s) = (theirs.median("/latency_us")?, theirs.median("/gb_per_s")?);
        let (later, ratio) = (latency - us, bandwidth / gb_per_s);
        println!("{name:<24}{us:.2} µs ({later:+.2}) {gb_per_s:>6.2} GB/s ({ratio:.2}×)");
    }
    Ok(())
}
