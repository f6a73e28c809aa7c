//! A ping-pong between ranks 0 and 1. `xtask/peers/ping_pong.c` is the same in C.

use anyhow::{Result, ensure};
use comm::{Comm, Rank, Tag};
use serde_json::json;

use super::{median_of, seconds};
use crate::console;
use crate::launch::RankContext;

const BALL: Tag<u8> = Tag::new(0);
const SHORT_BYTES: usize = 8;
const LONG_BYTES: usize = 4 << 20;
const RUNS: usize = 15;

pub fn comm(rank: &RankContext) -> Result<()> {
    ensure!(rank.comm.size() >= 2, "bench comm needs two ranks");
    if rank.comm.rank().0 >= 2 {
        return Ok(());
    }
    let latency_us = one_way_seconds(rank.comm, SHORT_BYTES, 20_000)? * 1e6;
    let gb_per_s = LONG_BYTES as f64 / one_way_seconds(rank.comm, LONG_BYTES, 20)? / 1e9;
    match (rank.is_root(), rank.flags.json) {
        (false, _) => Ok(()),
        (true, true) => {
            console::print_json(&json!({ "latency_us": latency_us, "gb_per_s": gb_per_s }))
        }
        (true, false) => console::print(format_args!(
            "latency    {latency_us:.2} µs ({SHORT_BYTES} bytes, one way)\n\
             bandwidth  {gb_per_s:.2} GB/s ({} MiB messages)\n",
            LONG_BYTES >> 20,
        )),
    }
}

fn one_way_seconds(comm: &Comm, bytes: usize, trips: usize) -> Result<f64> {
    let other = Rank(1 - comm.rank().0);
    let mut ball = vec![1; bytes];
    let mut rally = || {
        for hit in 0..2 * trips {
            if hit % 2 == comm.rank().0 {
                comm.send(other, BALL, &ball)?;
            } else {
                comm.receive_into(other, BALL, &mut ball)?;
            }
        }
        Ok(())
    };
    Ok(median_of(RUNS, || seconds(&mut rally))? / (2 * trips) as f64)
}
