//! A convolution's time on made-up values.

use anyhow::{Context, Result, ensure};
use backends::Opened;
use comm::{Rank, Room};
use conv::conformance::random_values;
use conv::{Backend, Layer, Shape, TensorShape};
use conv_dist::{Device, Devices, Follower, Leader};
use cpu_kernels::Floats;
use serde::Serialize;

use super::{median_seconds, seconds};
use crate::cli::BenchConvArgs;
use crate::conv::name_the_flag;
use crate::launch::RankContext;
use crate::{console, devices};

/// Convolutions are queued for about this long at once, to hide the wait for a device.
const BURST_SECONDS: f64 = 0.01;
const LONGEST_BURST: usize = 200;

#[derive(Serialize)]
pub struct Timing {
    /// The median.
    pub seconds: f64,
    pub gflops: f64,
    /// Rank 0's.
    devices: String,
    /// The one that `--tile` has forced.
    #[serde(skip_serializing_if = "Option::is_none")]
    tile: Option<String>,
}

pub fn conv(args: &BenchConvArgs, rank: &RankContext) -> Result<()> {
    let print = |timing: Timing| match timing {
        _ if rank.flags.json => console::print_json(&timing),
        Timing { seconds, gflops, devices, tile } => console::print(format_args!(
            "{:.3} ms, {gflops:.1} GFLOP/s by the direct count{}\n{devices}\n",
            seconds * 1e3,
            tile.map_or(String::new(), |tile| format!(", with the tile {tile}")),
        )),
    };
    if args.resident {
        resident(args, rank, print)
    } else {
        through_host(args, rank)?.map_or(Ok(()), print)
    }
}

/// Rank 0 gets the timing.
fn through_host(args: &BenchConvArgs, rank: &RankContext) -> Result<Option<Timing>> {
    let devices = devices::for_convolution(&args.flags.device, rank)?;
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
        return Ok(None);
    }
    let shape = shape(args).context("--shape")?;
    if rank.comm.size() == 1 {
        return time_on_devices(shape, devices, args.seconds).map(Some);
    }
    let filters = made_up(shape.filter().into())?;
    let mut leader =
        Leader::new(rank.comm, &Layer::new(shape, &filters)?, devices).map_err(name_the_flag)?;
    let (input, mut output) = (made_up(shape.input())?, made_up(shape.output())?);
    let timing = time(shape, leader.describe().to_owned(), args.seconds, 1, || {
        agree(true)?;
        Ok(leader.run_in_memory(&input, &mut output).map(drop)?)
    })?;
    agree(false)?;
    Ok(Some(timing))
}

/// Prints each tile's timing at once, so that a later tile's crash does not lose it.
fn resident(
    args: &BenchConvArgs,
    rank: &RankContext,
    print: impl Fn(Timing) -> Result<()>,
) -> Result<()> {
    ensure!(rank.comm.size() == 1, "--resident times one device, and takes one rank");
    let shape = shape(args).context("--shape")?;
    let mut opened = devices::open(&args.flags.device, rank)?.swap_remove(0);
    let tiles = devices::tiles_named(&mut opened, &args.tile)?;
    let values = [made_up(shape.input())?, made_up(shape.filter().into())?];
    let time = |opened: &mut Opened| match opened {
        Opened::Cpu(backend) => time_resident(&mut **backend, shape, &values, args.seconds),
        Opened::Cuda(backend) => time_resident(&mut **backend, shape, &values, args.seconds),
        Opened::Vulkan(backend) => time_resident(&mut **backend, shape, &values, args.seconds),
    };
    if tiles.is_empty() {
        return print(time(&mut opened)?);
    }
    tiles.into_iter().try_for_each(|tile| {
        opened.force_tile(&tile)?;
        print(Timing { tile: Some(tile), ..time(&mut opened)? })
    })
}

fn time_resident(
    backend: &mut impl Backend,
    shape: Shape,
    [images, filters]: &[Floats; 2],
    at_least: f64,
) -> Result<Timing> {
    let plan = backend.plan(&Layer::new(shape, filters)?);
    let plan = plan.map_err(|error| name_the_flag(error.into()))?;
    let (mut input, mut output) =
        (backend.allocate(shape.input())?, backend.allocate(shape.output())?);
    let one_value = backend.allocate([1; 4].into())?;
    backend.upload(images, &mut input)?;
    let devices = format!("{}: {}", backend.name(), backend.describe(&plan));
    let mut run = |burst| {
        (0..burst).try_for_each(|_| backend.convolve(&plan, &input, None, &mut output))?;
        // A download waits for all that is before it.
        Ok(backend.download(&one_value, &mut [0.0])?)
    };
    // The first run may compile.
    run(1)?;
    let burst = ((BURST_SECONDS / seconds(|| run(1))?) as usize).clamp(1, LONGEST_BURST);
    time(shape, devices, at_least, burst, || run(burst))
}

pub fn time_on_devices(shape: Shape, devices: Vec<Device>, at_least: f64) -> Result<Timing> {
    let filters = made_up(shape.filter().into())?;
    let mut devices =
        Devices::new(&Layer::new(shape, &filters)?, devices).map_err(name_the_flag)?;
    let (input, mut output) = (made_up(shape.input())?, made_up(shape.output())?);
    time(
        shape,
        devices.describe().to_owned(),
        at_least,
        1,
        || Ok(devices.run(&input, &mut output)?),
    )
}

fn shape(args: &BenchConvArgs) -> Result<Shape> {
    let ([batch, channels, height, width, filters, rows, columns], geometry) =
        (args.shape, args.flags.geometry());
    let groups = geometry.groups;
    ensure!(
        channels % groups == 0,
        "{channels} channels cannot be divided into {groups} equal groups"
    );
    let input = [batch, channels, height, width];
    let shape =
        args.flags.pad.shape(input, [filters, channels / groups, rows, columns], geometry)?;
    // On the host, and maybe on a device that shares its memory.
    let tensors = [shape.input(), shape.output(), shape.filter().into()];
    let floats = tensors.iter().map(|tensor| tensor.values() as u64).fold(0, u64::saturating_add);
    Room::now().check(floats.saturating_mul(2 * size_of::<f32>() as u64))?;
    Ok(shape)
}

/// `run` convolves so many `repeats`.
fn time(
    shape: Shape,
    devices: String,
    at_least: f64,
    repeats: usize,
    run: impl FnMut() -> Result<()>,
) -> Result<Timing> {
    let seconds = median_seconds(at_least, run)? / repeats as f64;
    Ok(Timing { seconds, gflops: shape.operations() / seconds / 1e9, devices, tile: None })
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
