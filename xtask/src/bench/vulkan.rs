//! `convoy bench conv --backend vulkan` beside ncnn, on the first Vulkan device.

use anyhow::Result;

use super::conv::bench_conv;
use super::take_turns;
use crate::python::python;
use crate::{build, setup};

const ROUNDS: usize = 5;

/// The name, the channels, and the filter's side. Each has 64 filters, on 56×56.
const SHAPES: [(&str, usize, usize); 2] = [("64→64 3×3", 64, 3), ("256→64 1×1", 256, 1)];

pub fn run() -> Result<()> {
    setup::ensure(setup::VULKAN)?;
    let (convoy, mut table) = (build()?, String::new());
    for (name, channels, side) in SHAPES {
        let shape = format!("1,{channels},56,56,64,{side},{side}");
        let mut ours = bench_conv(&convoy, &shape, [1, side / 2, 1, 1]);
        ours.args(["--backend", "vulkan"]);
        let mut theirs = python()?;
        theirs.args([
            "xtask/peers/ncnn_conv.py",
            &format!("{channels},56,56,64,{side}"),
            &(side / 2).to_string(),
        ]);

        let [ours, theirs] = take_turns(ROUNDS, [ours, theirs])?;
        let time = ours.median("/seconds")? * 1e3;
        table += &format!("{name:<12}{time:>8.1}");
        for path in ["/direct_seconds", "/winograd_seconds"] {
            let peer = theirs.median(path)? * 1e3;
            table += &format!("{peer:>10.1}{:>7.2}×", peer / time);
        }
        table += &format!("  {}\n", ours.0[0]["devices"].as_str().unwrap_or_default());
    }
    println!("one image of 56×56 in f32, transfers included, milliseconds");
    print!("{:<12}{:>8}{:>10}{:>26}\n{table}", "", "Convoy", "ncnn", "ncnn's Winograd");
    Ok(())
}
