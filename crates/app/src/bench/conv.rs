//! A convolution's time on made-up values, from host memory to host memory.

use anyhow::{Context, Result, ensure};
use comm::Rank;
use conv::conformance::random_values;
use conv::{Layer, Shape, TensorShape};
use conv_dist::{Device, Devices, Follower, Leader};
use cpu_kernels::Floats;
use serde::Serialize;

use super::{median, seconds};
use crate::cli::BenchConvArgs;
use crate::conv::name_the_flag;
use crate::launch::RankContext;
use crate::{backends, console};

const FEWEST_RUNS: usize = 5;

#[derive(Serialize)]
pub struct Timing {
    /// The median.
    pub seconds: f64,
    pub gflops: f64,
    /// Rank 0's.
    devices: String,
}

pub fn conv(args: &BenchConvArgs, rank: &RankContext) -> Result<()> {
    let devices = backends::open(&args.flags, rank)?;
    // Rank 0 says before each run whether there is one.
    let agree = |goes_on: bool| {
        let mut flag = vec![u8::from(goes_on)];
        rank.comm.broadcast(Rank::ROOT, &mut flag).map(|()| flag == [1])
    };
    if !rank.is_root() {
        let mut follower = Follower::new(rank.comm, devices).map_err(name_the_flag)?;
        while agree(false)? {
            follower.run()?;
        }
        return Ok(());
    }
    let shape = shape(args).context("--shape")?;
    let timing = if rank.comm.size() == 1 {
        time_on_devices(shape, devices, args.seconds)?
    } else {
        let filters = made_up(shape.filter().into())?;
        let mut leader = Leader::new(rank.comm, &Layer::new(shape, &filters)?, devices)
            .map_err(name_the_flag)?;
        let timing = time(shape, leader.describe().to_owned(), args.seconds, |input, output| {
            agree(true)?;
            Ok(leader.run_in_memory(input, output).map(drop)?)
        })?;
        agree(false)?;
        timing
    };
    if rank.flags.json {
        return console::print_json(&timing);
    }
    let Timing { seconds, gflops, devices } = timing;
    console::print(format_args!(
        "{:.3} ms, {gflops:.1} GFLOP/s by the direct count\n{devices}\n",
        seconds * 1e3
    ))
}

pub fn time_on_devices(shape: Shape, devices: Vec<Device>, at_least: f64) -> Result<Timing> {
    let filters = made_up(shape.filter().into())?;
    let mut devices =
        Devices::new(&Layer::new(shape, &filters)?, devices).map_err(name_the_flag)?;
    time(shape, devices.describe().to_owned(), at_least, |input, output| {
        Ok(devices.run(input, output)?)
    })
}

fn shape(args: &BenchConvArgs) -> Result<Shape> {
    let ([batch, channels, height, width, filters, rows, columns], geometry) =
        (args.shape, args.flags.geometry());
    let groups = geometry.groups;
    ensure!(
        channels % groups == 0,
        "{channels} channels cannot be divided into {groups} equal groups"
    );
    Ok(Shape::new(
        [batch, channels, height, width],
        [filters, channels / groups, rows, columns],
        geometry,
    )?)
}

fn time(
    shape: Shape,
    devices: String,
    at_least: f64,
    mut run: impl FnMut(&[f32], &mut [f32]) -> Result<()>,
) -> Result<Timing> {
    let (input, mut output) = (made_up(shape.input())?, made_up(shape.output())?);
    // Warms the caches and the buffers' pages.
    run(&input, &mut output)?;
    let (mut times, mut total) = (Vec::new(), 0.0);
    while times.len() < FEWEST_RUNS || total < at_least {
        times.push(seconds(|| run(&input, &mut output))?);
        total += times[times.len() - 1];
    }
    let seconds = median(times);
    Ok(Timing { seconds, gflops: shape.operations() / seconds / 1e9, devices })
}

/// On huge pages, as NumPy puts its large arrays.
fn made_up(shape: TensorShape) -> Result<Floats> {
    let values = Floats::zeroed(shape.values());
    let mut values = values.map_err(|_| conv::Error::OutOfMemory(shape.values()))?;
    for (piece, seed) in values.chunks_mut(1 << 16).zip(0..) {
        piece.copy_from_slice(&random_values(piece.len(), seed));
    }
    Ok(values)
}
