//! `convoy devices`.

mod check;

use anyhow::{Result, ensure};
use comm::Rank;
use conv::Backend;
use conv::conformance::TOLERANCE;
use conv_cuda::{CudaBackend, Gpu, Precision};
use conv_dist::share_of_devices;
use conv_vulkan::compute::{Adapter, DeviceKind};
use cpu_kernels::Isa;
use serde::{Deserialize, Serialize};

use self::check::{Check, timed_shape};
use crate::cli::DevicesArgs;
use crate::launch::RankContext;
use crate::{backends, console};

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
        console::print(table(&reports, args.check))?;
    }
    let checks = reports.iter().flat_map(|report| &report.devices).flat_map(|device| &device.check);
    let failed = checks.filter(|check| !check.failures.is_empty()).count();
    ensure!(failed == 0, "{failed} device(s) failed the check");
    Ok(())
}

fn inspect(args: &DevicesArgs, rank: &RankContext) -> Result<RankReport> {
    let (cores, cpu) = (rank.comm.core_share()?.threads.get(), backends::cpu(None, rank)?);
    let mut devices = vec![DeviceReport {
        backend: "cpu".into(),
        name: cpu.name(),
        kind: "processor".into(),
        driver: None,
        used: true,
        check: args.check.then(|| Check::of(Ok(cpu), TOLERANCE)),
    }];
    let mut missing = Vec::new();
    for found in [cuda(args, rank), vulkan(args, rank)] {
        match found {
            Ok(found) => devices.extend(found),
            Err(reason) => missing.push(reason.to_string()),
        }
    }
    Ok(RankReport {
        rank: rank.comm.rank().0,
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        cores,
        isa: Isa::from_env()?.to_string(),
        devices,
        missing,
    })
}

/// A check has a second line for a GPU's tensor cores.
fn cuda(args: &DevicesArgs, rank: &RankContext) -> Result<Vec<DeviceReport>> {
    let (gpus, mut reports) = (Gpu::all()?, Vec::new());
    for (index, gpu) in gpus.iter().enumerate() {
        let tf32 = (args.check && gpu.has_tf32()).then_some((Precision::Tf32, ", tf32"));
        for (precision, suffix) in [(Precision::F32, "")].into_iter().chain(tf32) {
            let check = || {
                Check::of(
                    CudaBackend::new(gpu, precision).map_err(Into::into),
                    precision.tolerance(),
                )
            };
            reports.push(DeviceReport {
                backend: "cuda".into(),
                name: format!("{gpu}{suffix}"),
                kind: "gpu".into(),
                driver: Some(gpu.driver()),
                used: share_of_devices(rank.comm, gpus.len()).contains(&index),
                check: args.check.then(check),
            });
        }
    }
    Ok(reports)
}

fn vulkan(args: &DevicesArgs, rank: &RankContext) -> Result<Vec<DeviceReport>> {
    let adapters = backends::vulkan_adapters()?;
    let share = backends::vulkan_share(&adapters, rank);
    let report = |(index, adapter): (usize, &Adapter)| DeviceReport {
        backend: "vulkan".into(),
        name: adapter.name().into(),
        kind: match adapter.kind() {
            DeviceKind::Discrete => "discrete".into(),
            DeviceKind::Integrated => "integrated".into(),
            _ => "software".into(),
        },
        driver: Some(adapter.driver()),
        used: share.contains(&index),
        check: args.check.then(|| Check::of(backends::vulkan(adapter), TOLERANCE)),
    };
    Ok(adapters.iter().enumerate().map(report).collect())
}

/// With notes below it, each of which stands once.
fn table(reports: &[RankReport], is_checked: bool) -> String {
    let titles = "rank host cores instructions backend device kind used passed error GFLOP/s";
    let titles = titles.split(' ').take(if is_checked { 11 } else { 8 });
    let (mut rows, mut notes) = (vec![Vec::from_iter(titles.map(String::from))], Vec::new());
    for RankReport { rank, host, cores, isa, devices, missing } in reports {
        for DeviceReport { backend, name, kind, driver, used, check } in devices {
            let used = if *used { "yes" } else { "no" };
            let cells: [&dyn ToString; 8] = [rank, host, cores, isa, backend, name, kind, &used];
            let mut row = Vec::from(cells.map(|cell| cell.to_string()));
            notes.extend(driver.iter().map(|driver| format!("{host}: {name} has {driver}\n")));
            if let Some(Check { cases, passed, largest_error, gflops, failures }) = check {
                let gflops = gflops.map_or("-".into(), |gflops| format!("{gflops:.1}"));
                row.extend([format!("{passed}/{cases}"), format!("{largest_error:.1e}"), gflops]);
                notes.extend(failures.iter().map(|failure| format!("{host}: {name}: {failure}\n")));
            }
            rows.push(row);
        }
        notes.extend(missing.iter().map(|reason| format!("{host}: {reason}\n")));
    }
    if is_checked {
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
