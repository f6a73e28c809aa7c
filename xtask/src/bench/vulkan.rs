//! `convoy bench conv --backend vulkan` beside ncnn, on the first Vulkan device.

use anyhow::Result;

use super::conv::bench_conv;
use super::take_turns;
use crate::python::python;
use crate::{build, setup};

const ROUNDS: usize = 5;

/// The channels, the image's side, the filters, and their side.
const SHAPES: [[usize; 4]; 5] =
    [[64, 56, 64, 3], [128, 28, 128, 3], [256, 14, 256, 3], [512, 7, 512, 3], [256, 56, 64, 1]];

pub fn run() -> Result<()> {
    setup::ensure(setup::VULKAN)?;
    let (convoy, mut table) = (build()?, String::new());
    for [channels, pixels, filters, side] in SHAPES {
        let name = format!("{channels}→{filters} {side}×{side} on {pixels}×{pixels}");
        let sizes = [1, channels, pixels, pixels, filters, side, side];
        let mut ours = bench_conv(&convoy, sizes, [1, side / 2, 1, 1]);
        ours.args(["--backend", "vulkan"]);
        let mut theirs = python()?;
        theirs.args([
            "xtask/peers/ncnn_conv.py",
            &format!("{channels},{pixels},{pixels},{filters},{side}"),
            &(side / 2).to_string(),
        ]);

        let [ours, theirs] = take_turns(ROUNDS, [ours, theirs])?;
        let time = ours.median("/seconds")? * 1e3;
        table += &format!("{name:<22}{time:>8.1}");
        for path in ["/direct_seconds", "/winograd_seconds"] {
            let peer = theirs.median(path)? * 1e3;
            table += &format!("{peer:>10.1}{:>7.2}×", peer / time);
        }
        table += &format!("  {}\n", ours.0[0]["devices"].as_str().unwrap_or_default());
    }
    println!("one image in f32, transfers included, milliseconds");
    print!("{:<22}{:>8}{:>10}{:>26}\n{table}", "", "Convoy", "ncnn", "ncnn's Winograd");
    Ok(())
}
