//! Which GPUs each rank takes, on the stand-ins for both drivers and under a real `mpirun`.

mod common;

use std::ffi::OsString;
use std::fs;
use std::process::{Command, Output};

use common::{CONVOY, assert_fails, json_lines, stderr};
use tempfile::TempDir;
use test_support::stand_in_vulkan::{self, AMD, NVIDIA};
use test_support::{mpirun, stand_in_cuda};

const SMALL_JOB: &str = "bench conv --shape 4,4,6,6,4,1,1 --seconds 0.01 --json";

/// A host with so many GPUs for CUDA, and these for Vulkan.
struct Host {
    cuda_gpus: usize,
    vulkan_drivers: OsString,
    folder: TempDir,
}

impl Host {
    fn new(cuda_gpus: usize, vulkan_gpus: &[(u32, usize, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        let vulkan_drivers = stand_in_vulkan::build_in(folder.path(), vulkan_gpus);
        Self { cuda_gpus, vulkan_drivers, folder }
    }

    /// Each of the `ranks` is some variables, `convoy`, and its arguments.
    fn run(&self, ranks: &[impl AsRef<str>]) -> Output {
        let mut command = mpirun::command();
        for (rank, line) in ranks.iter().enumerate() {
            let words =
                line.as_ref().split(' ').map(|word| if word == "convoy" { CONVOY } else { word });
            command.args((rank > 0).then_some(":")).args(["-n", "1", "env"]).args(words);
        }
        mpirun::output(self.give_to(&mut command))
    }

    fn give_to<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        stand_in_cuda::give_to(command, self.cuda_gpus)
            .env("VK_ICD_FILENAMES", &self.vulkan_drivers)
            // Or Mesa and the loader would reorder the devices.
            .envs([("NODEVICE_SELECT", "1"), ("VK_LOADER_DISABLE_SELECT", "1")])
            .env("XDG_CACHE_HOME", self.folder.path())
    }

    /// For each rank, the names of the devices that a job would use.
    fn used(&self, ranks: &[(&str, &str)]) -> Vec<String> {
        let line = |(variables, backend): &(&str, &str)| {
            format!("{variables} convoy devices --json --backend {backend}").trim().to_owned()
        };
        let names = |report: &serde_json::Value| {
            let devices = report["devices"].as_array().unwrap().iter();
            let mut names =
                Vec::from_iter(devices.map(|device| match device["backend"].as_str() {
                    Some("cpu") => "CPU".into(),
                    _ => device["name"].as_str().unwrap().replace(" (Stand-in GPU)", ""),
                }));
            names.sort();
            names.join(", ")
        };
        json_lines(&self.run(&Vec::from_iter(ranks.iter().map(line)))).iter().map(names).collect()
    }
}

#[test]
fn hidden_gpus_stay_hidden_from_vulkan() {
    let host = Host::new(2, &[(NVIDIA, 0, "a"), (NVIDIA, 1, "a")]);
    let both = "Disguised GPU 0, Disguised GPU 1";
    for (variables, backend, expected) in [
        ("CUDA_VISIBLE_DEVICES=", "auto", "CPU"),
        ("CUDA_VISIBLE_DEVICES=-1,0,1", "auto", "CPU"),
        ("CUDA_VISIBLE_DEVICES=NoDevFiles", "auto", "CPU"),
        // Cards that are too old for CUDA's kernels are still told apart by it.
        ("CUDA_VISIBLE_DEVICES=1 STAND_IN_CAPABILITY=61", "auto", "Disguised GPU 1"),
        ("STAND_IN_CAPABILITY=61", "auto", both),
        // A driver that is too old tells nothing.
        ("CUDA_VISIBLE_DEVICES=1 STAND_IN_VERSION=11080", "auto", "CPU"),
        ("CUDA_VISIBLE_DEVICES=1,0 STAND_IN_VERSION=11080", "auto", both),
        ("CUDA_VISIBLE_DEVICES=1", "vulkan", "Disguised GPU 1"),
        ("CUDA_VISIBLE_DEVICES=", "vulkan", both),
    ] {
        assert_eq!(host.used(&[(variables, backend)]), [expected], "{variables}, {backend}");
    }
    let job = host.run(&[format!("CUDA_VISIBLE_DEVICES= convoy {SMALL_JOB}")]);
    assert!(json_lines(&job)[0]["devices"].as_str().unwrap().starts_with("CPU"));
    assert!(stderr(&job).contains("CUDA_VISIBLE_DEVICES may be meant to hide it"));
}

#[test]
fn other_makers_variables_hide_their_own_gpus() {
    let host = Host::new(0, &[(AMD, 0, "a"), (NVIDIA, 1, "b")]);
    assert_eq!(host.used(&[("ROCR_VISIBLE_DEVICES=", "auto")]), ["Disguised GPU 1"]);
    assert_eq!(
        host.used(&[("ROCR_VISIBLE_DEVICES=0", "auto")]),
        ["Disguised GPU 0, Disguised GPU 1"]
    );
}

#[test]
fn a_card_with_two_vulkan_drivers_counts_once() {
    let host = Host::new(0, &[(AMD, 0, "a"), (AMD, 0, "b")]);
    assert_eq!(host.used(&[("", "auto")]), ["Disguised GPU 0"]);
}

#[test]
fn ranks_keep_the_gpus_that_their_launcher_gave_them() {
    let host = Host::new(4, &[(NVIDIA, 0, "a"), (NVIDIA, 1, "a")]);
    let (first, second) = ("CUDA_VISIBLE_DEVICES=0,1", "CUDA_VISIBLE_DEVICES=2,3");
    assert_eq!(host.used(&[(first, "auto"), (second, "cuda")]), ["GPU 0, GPU 1"; 2]);
    assert_eq!(host.used(&[(first, "cuda"), (first, "cuda")]), ["GPU 0", "GPU 1"]);
    // Number 0 is another card for each.
    assert_eq!(host.used(&[(first, "cuda"), ("CUDA_VISIBLE_DEVICES=1,0", "cuda")]), ["GPU 0"; 2]);
    assert_eq!(host.used(&[(first, "cpu"), (first, "cuda")]), ["CPU", "GPU 0, GPU 1"]);
    assert_eq!(host.used(&[(first, "cuda"), (first, "vulkan")]), ["GPU 0", "Disguised GPU 1"]);
}

#[test]
fn a_job_runs_with_another_backend_on_each_rank() {
    let ranks = ["cuda", "cpu", "vulkan", "auto"]
        .map(|backend| format!("convoy {SMALL_JOB} --backend {backend}"));
    let report = &json_lines(&Host::new(1, &[(NVIDIA, 0, "a")]).run(&ranks))[0];
    assert!(report["devices"].as_str().unwrap().contains("Stand-in GPU"));
}

#[test]
fn the_toolkits_stub_is_not_taken_for_the_driver() {
    let host = Host::new(1, &[(AMD, 0, "a")]);
    let stub = "int cuDriverGetVersion(int* v) { return 34; } int cuInit(int f) { return 34; }";
    fs::write(host.folder.path().join("stub.c"), stub).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args("-shared -fPIC -Wl,-soname,libcuda.so.1 -o libcuda.so stub.c".split(' '));
    assert!(compiler.current_dir(host.folder.path()).status().unwrap().success());
    let path = std::env::join_paths([host.folder.path(), &stand_in_cuda::built()]).unwrap();
    let variable = format!("LD_LIBRARY_PATH={}", path.display());
    assert_eq!(host.used(&[(&variable, "cuda")]), ["GPU 0"]);

    fs::copy(host.folder.path().join("libcuda.so"), host.folder.path().join("libcuda.so.1"))
        .unwrap();
    let refused = host.run(&[format!("{variable} convoy {SMALL_JOB} --backend cuda")]);
    assert_fails(&refused, 1, "libcuda.so.1 is the CUDA toolkit's stub");
}

#[test]
fn vulkan_needs_no_memory_that_the_host_caches() {
    let check = "convoy devices --json --check --part 6/24 --backend vulkan --algorithm direct";
    let device = &json_lines(&Host::new(0, &[(AMD, 0, "a")]).run(&[check]))[0]["devices"][0];
    assert!(device["name"] == "Disguised GPU 0" && device["check"]["passed"] == 3, "{device}");
}

#[test]
fn tiles_are_timed_and_checked_by_their_names() {
    let host = Host::new(1, &[(AMD, 0, "a")]);
    let run = |arguments: &str| host.run(&[format!("convoy {arguments}")]);
    let listed =
        json_lines(&run("devices --json --backend cuda"))[0]["devices"][0]["tiles"].clone();
    let timings = json_lines(&run(&format!("{SMALL_JOB} --resident --backend cuda --tile all")));
    assert_eq!(serde_json::Value::from_iter(timings.iter().map(|it| it["tile"].clone())), listed);
    for timing in &timings {
        assert!(timing["devices"].as_str().unwrap().ends_with(timing["tile"].as_str().unwrap()));
    }
    // Vulkan takes tiles that no table has.
    let timing =
        &json_lines(&run(&format!("{SMALL_JOB} --resident --backend vulkan --tile 16x8-2x4-2")))[0];
    assert!(timing["devices"].as_str().unwrap().ends_with("16 pixels by 8 filters"));

    for (flags, expected) in [
        ("cuda --tile 48x48", "--tile: CUDA has no tile 48x48 in this precision, but has 128x128,"),
        ("vulkan --tile 4096x64-1x4-1", "more threads or shared memory than the device has"),
        ("cpu --tile all", "--tile is for --backend cuda and vulkan"),
        ("vulkan --algorithm fft", "vulkan takes direct and winograd"),
    ] {
        assert_fails(&run(&format!("devices --check --backend {flags}")), 1, expected);
    }
}
