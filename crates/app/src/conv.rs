//! `convoy conv`.

use std::time::Instant;

use anyhow::{Result, anyhow};
use conv_dist::{ArrayError, Error, FileJob, Follower};
use npy::shape_text;
use serde::Serialize;

use crate::cli::ConvArgs;
use crate::launch::RankContext;
use crate::output::{Output, cannot_write};
use crate::progress::{Meter, QUIET_SECONDS};
use crate::{console, devices, memory};

#[derive(Serialize)]
struct Summary {
    /// Of the output.
    shape: Vec<usize>,
    seconds: f64,
    /// Of those, until the first chunk was dealt.
    start_up_seconds: f64,
    gflops: f64,
    /// Rank 0's.
    devices: String,
    images_per_rank: Vec<usize>,
    /// Of the output.
    rows_per_rank: Vec<usize>,
    peak_memory_bytes: Vec<u64>,
}

pub fn conv(args: &ConvArgs, rank: &RankContext) -> Result<()> {
    let devices = || devices::for_convolution(&args.flags.device, rank);
    let explain = |error| match error {
        Error::Array(ArrayError::Unwritable(cause)) => {
            anyhow!(cause).context(cannot_write(&args.output))
        }
        error => name_the_flag(error),
    };
    if !rank.is_root() {
        Follower::new(rank.comm, devices()?).and_then(|mut it| it.run()).map_err(explain)?;
        return memory::peaks(rank.comm).map(drop);
    }
    let start = Instant::now();
    let output = Output::check(&args.output)?.must_be_seekable()?;
    let opened = FileJob::open(
        [&args.input, &args.filter],
        args.bias.as_deref(),
        (args.flags.geometry(), args.flags.pad),
        |path, element| {
            let path = path.display();
            rank.note(format_args!("note: {path} holds {element}, which is converted to float32"));
        },
    );
    let job = opened.map_err(|error| name_the_flag(error.into()))?;
    let (shape, sizes, devices) = (job.shape(), job.output_shape(), devices()?);

    let (mut begun, mut meter) = (output.begin_shared(rank.comm)?, Meter::new(rank.flags.quiet));
    let (path, batch) = (begun.path(), shape.input().batch);
    let report = job.run(rank.comm, devices, (begun.file(), path.as_deref()), |done| {
        let seconds = start.elapsed().as_secs_f64();
        if seconds > QUIET_SECONDS {
            meter.show(done, seconds, || {
                format!("{:.0} of {batch} images", (done * batch as f64).floor())
            });
        }
    });
    drop(meter);
    let report = report.map_err(|error| match error {
        Error::Conv(_) | Error::Memory(_) => {
            name_the_flag(error).context(format!("cannot convolve {shape}"))
        }
        error => explain(error),
    })?;
    begun.finish()?;
    let seconds = start.elapsed().as_secs_f64();
    let summary = Summary {
        shape: sizes,
        seconds,
        start_up_seconds: (report.begun - start).as_secs_f64(),
        gflops: shape.operations() / seconds / 1e9,
        devices: report.devices,
        images_per_rank: report.images,
        rows_per_rank: report.rows,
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
            "{error}; a row is never divided, so lower --pad, raise --stride, or run fewer ranks on a host"
        ),
        error => error.into(),
    }
}

fn print(summary: &Summary, args: &ConvArgs) -> Result<()> {
    let Summary { shape, seconds, gflops, devices, images_per_rank, rows_per_rank, .. } = summary;
    let mut text = format!("output    {}, in {}\n", shape_text(shape), args.output.display());
    text += &format!("time      {seconds:.2} s, {gflops:.0} GFLOP/s by the direct count\n");
    text += &format!("rank 0    {devices}\n");
    if images_per_rank.len() > 1 {
        let height = shape[shape.len() - 2];
        let are_whole = images_per_rank
            .iter()
            .zip(rows_per_rank)
            .all(|(images, &rows)| images * height == rows);
        let (name, counts) =
            if are_whole { ("images", images_per_rank) } else { ("rows", rows_per_rank) };
        let counts = Vec::from_iter(counts.iter().map(usize::to_string));
        text += &format!("{name:<10}{} on the ranks\n", counts.join(", "));
    }
    console::print(text)
}
