//! `convoy conv`.

use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use conv_dist::{ArrayError, Error, Follower, ImageFile, Leader};
use npy::shape_text;
use serde::Serialize;

use crate::cli::ConvArgs;
use crate::launch::RankContext;
use crate::output::{Output, start_flushing};
use crate::progress::{Meter, QUIET_SECONDS};
use crate::{console, devices, memory};

#[derive(Serialize)]
struct Summary {
    /// Of the output.
    shape: Vec<usize>,
    seconds: f64,
    gflops: f64,
    /// Rank 0's.
    devices: String,
    images_per_rank: Vec<usize>,
    peak_memory_bytes: Vec<u64>,
}

pub fn conv(args: &ConvArgs, rank: &RankContext) -> Result<()> {
    if !rank.is_root() {
        Follower::new(rank.comm, devices::for_convolution(&args.flags.device, rank)?)
            .map_err(name_the_flag)?
            .run()?;
        return memory::peaks(rank.comm).map(drop);
    }
    let start = Instant::now();
    let output = Output::check(&args.output)?.must_be_seekable()?;
    let opened = ImageFile::open(
        [&args.input, &args.filter],
        args.bias.as_deref(),
        args.flags.geometry(),
        |path, element| {
            let path = path.display();
            rank.note(format_args!("note: {path} holds {element}, which is converted to float32"));
        },
    );
    let (images, weights) = opened.map_err(|error| name_the_flag(error.into()))?;
    let layer = weights.layer()?;
    let shape = *layer.shape();
    let leader =
        Leader::new(rank.comm, &layer, devices::for_convolution(&args.flags.device, rank)?);
    let mut leader =
        leader.map_err(name_the_flag).with_context(|| format!("cannot convolve {shape}"))?;
    drop(weights);

    let (sizes, batch, begun) = (images.output_shape(), shape.input().batch, Instant::now());
    let report = output.write_during(|file| {
        let (file, mut meter) = (&*file, Meter::new(rank.flags.quiet));
        let outcome = images.convolve(&mut leader, file, |done| {
            start_flushing(file);
            let seconds = begun.elapsed().as_secs_f64();
            if seconds > QUIET_SECONDS {
                meter.show(done as f64 / batch as f64, seconds, || {
                    format!("{done} of {batch} images")
                });
            }
        });
        outcome.map_err(|error| match error {
            Error::Array(ArrayError::Unwritable(cause)) => {
                anyhow!(cause).context(output.cannot_write())
            }
            error => error.into(),
        })
    })?;
    let seconds = start.elapsed().as_secs_f64();
    let summary = Summary {
        shape: sizes,
        seconds,
        gflops: shape.operations() / seconds / 1e9,
        devices: leader.describe().to_owned(),
        images_per_rank: report.images,
        peak_memory_bytes: memory::peaks(rank.comm)?,
    };
    if rank.flags.json { console::print_json(&summary) } else { print(&summary, args) }
}

pub fn name_the_flag(error: Error) -> anyhow::Error {
    match error {
        Error::Conv(conv::Error::NotApplicable(_)) => anyhow!("--algorithm: {error}"),
        Error::Array(ArrayError::Axes { array, part, takes }) => {
            anyhow!("{array}, but --{part} takes {takes}")
        }
        Error::Memory(_) => anyhow!(
            "{error}; an image is never divided, so lower --pad, raise --stride, or run fewer ranks on a host"
        ),
        error => error.into(),
    }
}

fn print(summary: &Summary, args: &ConvArgs) -> Result<()> {
    let Summary { shape, seconds, gflops, devices, images_per_rank, .. } = summary;
    let mut text = format!("output    {}, in {}\n", shape_text(shape), args.output.display());
    text += &format!("time      {seconds:.2} s, {gflops:.0} GFLOP/s by the direct count\n");
    text += &format!("rank 0    {devices}\n");
    if images_per_rank.len() > 1 {
        let counts = Vec::from_iter(images_per_rank.iter().map(usize::to_string));
        text += &format!("images    {} on the ranks\n", counts.join(", "));
    }
    console::print(text)
}
