//! `convoy devices`.

mod check;
mod flags;

use anyhow::{Result, ensure};
use backends::{Gpu, Opened, graph};
use comm::Rank;
use conv::Backend;
use conv::conformance::TOLERANCE;
use conv_cuda::Precision;
use cpu_kernels::Isa;
use serde::{Deserialize, Serialize};

use self::check::{Check, timed_shape};
pub use self::flags::{
    Processors, for_convolution, for_language_models, for_networks, note_lack, open, tiles_named,
};
use self::flags::{TILE_NEEDS_GPU, chooser, cpu, name_the_flag};
use crate::cli::{DeviceFlags, DevicesArgs};
use crate::console;
use crate::launch::RankContext;

#[derive(Serialize, Deserialize)]
struct RankReport {
    rank: usize,
    host: String,
    /// The rank's share of its host's.
    cores: usize,
    isa: String,
    devices: Vec<DeviceReport>,
    /// Why a backend has no device.
    missing: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct DeviceReport {
    backend: String,
    name: String,
    kind: String,
    driver: Option<String>,
    /// Whether this rank uses it with that backend.
    used: bool,
    /// Those that `--tile all` stands for. Only `--backend` and its relatives list them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tiles: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    check: Option<Check>,
}

pub fn devices(args: &DevicesArgs, rank: &RankContext) -> Result<()> {
    let gathered = rank.comm.gather(Rank::ROOT, &serde_json::to_vec(&inspect(args, rank)?)?)?;
    let reports: Vec<RankReport> =
        gathered.iter().map(serde_json::from_slice).collect::<Result<_, _>>()?;
    if rank.flags.json {
        reports.iter().try_for_each(console::print_json)?;
    } else if rank.is_root() {
        console::print(table(&reports, args))?;
    }
    let checks = reports.iter().flat_map(|report| &report.devices).flat_map(|device| &device.check);
    let failed = checks.filter(|check| !check.failures.is_empty()).count();
    ensure!(failed == 0, "{failed} device(s) failed the check");
    Ok(())
}

fn inspect(args: &DevicesArgs, rank: &RankContext) -> Result<RankReport> {
    let cores = rank.comm.core_share()?.threads.get();
    let (devices, missing) = match &args.device {
        Some(flags) => (chosen(args, flags, rank)?, Vec::new()),
        None => all(args, rank)?,
    };
    Ok(RankReport {
        rank: rank.comm.rank().0,
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        cores,
        isa: Isa::from_env()?.to_string(),
        devices,
        missing,
    })
}

/// With the reasons why a backend has no device. A check has a second line for tensor cores.
fn all(args: &DevicesArgs, rank: &RankContext) -> Result<(Vec<DeviceReport>, Vec<String>)> {
    let (mut devices, mut missing) = (vec![of_cpu(cpu(None, rank)?, args)], Vec::new());
    for found in [Gpu::of_cuda(), Gpu::of_vulkan()] {
        let gpus = found.inspect_err(|reason| missing.push(reason.to_string())).unwrap_or_default();
        let eligible = chooser(rank).eligible(gpus.clone());
        let (share, mut next) = (chooser(rank).share(&eligible)?, 0);
        for gpu in &gpus {
            // The eligible keep their order. UUIDs alone would not do, because they may repeat.
            let is_eligible = eligible.get(next).is_some_and(|it| it.uuid() == gpu.uuid());
            let used = is_eligible && share.contains(&next);
            next += usize::from(is_eligible);
            let has_tf32 =
                args.check && !args.transformers && matches!(gpu, Gpu::Cuda(gpu) if gpu.has_tf32());
            for precision in [Precision::F32].into_iter().chain(has_tf32.then_some(Precision::Tf32))
            {
                devices.push(DeviceReport {
                    used,
                    ..of_gpu(gpu, precision, || gpu.open(precision, None), args)
                });
            }
        }
    }
    Ok((devices, missing))
}

/// Those that a job with these `flags` would use, with a line for each of `--tile`.
fn chosen(
    args: &DevicesArgs,
    flags: &DeviceFlags,
    rank: &RankContext,
) -> Result<Vec<DeviceReport>> {
    let gpus = chooser(rank).choose(flags.choice()).map_err(name_the_flag)?;
    let cpu = cpu(flags.algorithm(), rank)?;
    if gpus.is_empty() {
        ensure!(args.tile.is_empty(), TILE_NEEDS_GPU);
        return Ok(vec![of_cpu(cpu, args)]);
    }
    let (precision, mut devices) = (flags.precision(), Vec::new());
    for gpu in &gpus {
        let open = || gpu.open(precision, flags.algorithm());
        let mut opened = open()?;
        let named = tiles_named(&mut opened, &args.tile)?;
        if named.is_empty() {
            let tiles = opened.tiles();
            devices.push(DeviceReport { tiles, ..of_gpu(gpu, precision, || Ok(opened), args) });
        }
        for tile in named {
            let forced = || open().and_then(|mut opened| opened.force_tile(&tile).map(|()| opened));
            let report = of_gpu(gpu, precision, forced, args);
            devices.push(DeviceReport { name: format!("{}, {tile}", report.name), ..report });
        }
    }
    Ok(devices)
}

fn of_cpu(cpu: conv::Cpu, args: &DevicesArgs) -> DeviceReport {
    let devices = || Ok([Isa::from_env()?; 2].map(|isa| Box::new(graph::Cpu::new(isa)) as _));
    let check = |cpu: conv::Cpu| match args.transformers {
        true => Check::of_transformers(devices(), 0.0, args.part),
        false => Check::of(Ok(Opened::Cpu(cpu.into())), TOLERANCE, args),
    };
    DeviceReport {
        backend: "cpu".into(),
        name: cpu.name(),
        kind: "processor".into(),
        driver: None,
        used: true,
        tiles: Vec::new(),
        check: args.check.then(|| check(cpu)),
    }
}

fn of_gpu(
    gpu: &Gpu,
    precision: Precision,
    open: impl FnOnce() -> Result<Opened, backends::Error>,
    args: &DevicesArgs,
) -> DeviceReport {
    // `auto` may have come to Vulkan, which has only f32.
    let precision = if let Gpu::Cuda(_) = gpu { precision } else { Precision::F32 };
    let devices =
        |opened: Result<Opened, _>| Ok([gpu.open_accelerator()?.device()?, opened?.into_device()?]);
    let mut check = args.check.then(|| match args.transformers {
        true => Check::of_transformers(devices(open()), graph::conformance::F16_SLACK, args.part),
        false => Check::of(open(), precision.tolerance(), args),
    });
    if let (Some(check), Gpu::Cuda(gpu)) = (&mut check, gpu) {
        check.peak_gflops = gpu.peak_gflops(precision);
    }
    DeviceReport {
        backend: gpu.backend().into(),
        name: gpu.name() + if precision == Precision::Tf32 { ", tf32" } else { "" },
        kind: gpu.kind().into(),
        driver: Some(gpu.driver()),
        used: true,
        tiles: Vec::new(),
        check,
    }
}

/// With notes below it, each of which stands once.
fn table(reports: &[RankReport], args: &DevicesArgs) -> String {
    let titles = "rank host cores instructions backend device kind used passed error GFLOP/s";
    let titles = titles.split(' ').take(if args.check { 11 } else { 8 });
    let (mut rows, mut notes) = (vec![Vec::from_iter(titles.map(String::from))], Vec::new());
    for RankReport { rank, host, cores, isa, devices, missing } in reports {
        for DeviceReport { backend, name, kind, driver, used, tiles, check } in devices {
            let used = if *used { "yes" } else { "no" };
            let cells: [&dyn ToString; 8] = [rank, host, cores, isa, backend, name, kind, &used];
            let mut row = Vec::from(cells.map(|cell| cell.to_string()));
            notes.extend(driver.iter().map(|driver| format!("{host}: {name} has {driver}\n")));
            if !tiles.is_empty() {
                notes.push(format!("{host}: {name} has the tiles {}\n", tiles.join(", ")));
            }
            if let Some(Check { cases, passed, largest_error, gflops, failures, .. }) = check {
                let gflops = gflops.map_or("-".into(), |gflops| format!("{gflops:.1}"));
                row.extend([format!("{passed}/{cases}"), format!("{largest_error:.1e}"), gflops]);
                notes.extend(failures.iter().map(|failure| format!("{host}: {name}: {failure}\n")));
            }
            rows.push(row);
        }
        notes.extend(missing.iter().map(|reason| format!("{host}: {reason}\n")));
    }
    if args.check && !args.transformers {
        notes.push(format!(
            "convoy {}; the timing is of {}\n",
            env!("CARGO_PKG_VERSION"),
            timed_shape()
        ));
    }
    let mut seen = std::collections::HashSet::new();
    notes.retain(|note| seen.insert(note.clone()));
    console::table(&rows) + &notes.concat()
}
