//! `convoy devices`.

use anyhow::{Result, ensure};
use comm::Rank;
use conv::{Backend, Geometry, Shape, conformance};
use conv_dist::Device;
use cpu_kernels::Isa;
use serde::{Deserialize, Serialize};

use crate::bench::time_on_devices;
use crate::cli::DevicesArgs;
use crate::launch::RankContext;
use crate::{backends, console};

const TIMING_SECONDS: f64 = 0.3;

#[derive(Serialize, Deserialize)]
struct RankReport {
    rank: usize,
    host: String,
    /// The rank's share of its host's.
    cores: usize,
    isa: String,
    devices: Vec<DeviceReport>,
}

#[derive(Serialize, Deserialize)]
struct DeviceReport {
    backend: String,
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    check: Option<Check>,
}

#[derive(Default, Serialize, Deserialize)]
struct Check {
    cases: usize,
    passed: usize,
    /// Among the cases that passed.
    largest_error: f64,
    /// Of [`timed_shape`].
    gflops: Option<f64>,
    failures: Vec<String>,
}

pub fn devices(args: &DevicesArgs, rank: &RankContext) -> Result<()> {
    let mut report = RankReport {
        rank: rank.comm.rank().0,
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        cores: rank.comm.core_share()?.threads.get(),
        isa: Isa::from_env()?.to_string(),
        devices: Vec::new(),
    };
    report.devices.push(inspect("cpu", backends::cpu(None, rank)?, args));

    let gathered = rank.comm.gather(Rank::ROOT, &serde_json::to_vec(&report)?)?;
    let reports: Vec<RankReport> =
        gathered.iter().map(serde_json::from_slice).collect::<Result<_, _>>()?;
    if rank.flags.json {
        reports.iter().try_for_each(console::print_json)?;
    } else if rank.is_root() {
        print(&reports, args)?;
    }
    let checks = reports.iter().flat_map(|report| &report.devices).flat_map(|device| &device.check);
    let failed = checks.filter(|check| !check.failures.is_empty()).count();
    ensure!(failed == 0, "{failed} device(s) failed the check");
    Ok(())
}

fn timed_shape() -> Shape {
    let mut geometry = Geometry::default();
    geometry.padding = [1; 2];
    Shape::new([1, 64, 56, 56], [64, 64, 3, 3], geometry).expect("the sizes fit")
}

fn inspect(kind: &str, backend: impl Backend + 'static, args: &DevicesArgs) -> DeviceReport {
    DeviceReport {
        backend: kind.to_owned(),
        name: backend.name(),
        check: args.check.then(|| check(backend)),
    }
}

fn check(mut backend: impl Backend + 'static) -> Check {
    let mut check = Check::default();
    for case in conformance::cases() {
        check.cases += 1;
        match case.check(&mut backend) {
            Ok(error) => {
                (check.passed, check.largest_error) =
                    (check.passed + 1, check.largest_error.max(error));
            }
            Err(failure) => {
                check.failures.push(format!("{case}: {:#}", anyhow::Error::from(failure)));
            }
        }
    }
    match time_on_devices(timed_shape(), vec![Device::new(backend)], TIMING_SECONDS) {
        Ok(timing) => check.gflops = Some(timing.gflops),
        Err(error) => check.failures.push(format!("timing: {error:#}")),
    }
    check
}

fn print(reports: &[RankReport], args: &DevicesArgs) -> Result<()> {
    let titles = [
        "rank",
        "host",
        "cores",
        "instructions",
        "backend",
        "device",
        "passed",
        "error",
        "GFLOP/s",
    ];
    let mut rows = vec![Vec::from_iter(
        titles[..if args.check { 9 } else { 6 }].iter().map(|&title| title.into()),
    )];
    let mut notes = String::new();
    for RankReport { rank, host, cores, isa, devices } in reports {
        for DeviceReport { backend, name, check } in devices {
            let mut row = vec![
                rank.to_string(),
                host.clone(),
                cores.to_string(),
                isa.clone(),
                backend.clone(),
                name.clone(),
            ];
            if let Some(Check { cases, passed, largest_error, gflops, failures }) = check {
                let gflops = gflops.map_or("-".into(), |gflops| format!("{gflops:.1}"));
                row.extend([format!("{passed}/{cases}"), format!("{largest_error:.1e}"), gflops]);
                notes.extend(
                    failures.iter().map(|failure| format!("rank {rank}, {name}: {failure}\n")),
                );
            }
            rows.push(row);
        }
    }
    if args.check {
        notes +=
            &format!("convoy {}; the timing is of {}\n", env!("CARGO_PKG_VERSION"), timed_shape());
    }
    console::print(console::table(&rows) + &notes)
}
