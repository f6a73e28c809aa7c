//! `convoy conv` and its relatives, as a plain process and under a real `mpirun`.

mod common;
mod in_folder;

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Output};

use common::{assert_fails, json_lines, stderr};
use conv::conformance::{TOLERANCE, random_values};
use conv::reference::{convolve, relative_error};
use conv::{Geometry, Layer, Shape};
use in_folder::{PLAIN, command_in, listing, run_in};
use tempfile::TempDir;
use test_support::{lavapipe, stand_in_cuda};

const INPUT: [usize; 4] = [7, 4, 20, 23];
const FILTER: [usize; 4] = [6, 2, 3, 2];
const FILES: &str = "--input x.npy --filter w.npy --output y.npy";

fn values(shape: &[usize]) -> Vec<f32> {
    random_values(shape.iter().product(), shape[0] as u64)
}

fn save(folder: &Path, name: &str, shape: &[usize]) {
    let file = File::create(folder.join(name)).unwrap();
    npy::Writer::new(file, shape).unwrap().write_at(0, &values(shape)).unwrap();
}

fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, shape) in [("x.npy", &INPUT[..]), ("w.npy", &FILTER), ("b.npy", &[6])] {
        save(folder.path(), name, shape);
    }
    folder
}

/// With so many copies of lavapipe as its only Vulkan devices.
fn run_with_lavapipes(folder: &Path, count: usize, ranks: usize, arguments: &str) -> Output {
    lavapipe::output(command_in(folder, ranks, arguments).env("CUDA_VISIBLE_DEVICES", ""), count)
}

/// With so many GPUs of the stand-in CUDA driver, and no Vulkan device.
fn run_with_gpus(mut command: Command, count: usize, settings: &[(&str, &str)]) -> Output {
    lavapipe::output(stand_in_cuda::give_to(&mut command, count).envs(settings.iter().copied()), 0)
}

#[test]
fn any_number_of_ranks_and_devices_writes_the_reference() {
    let geometry = Geometry::default()
        .with_stride([2, 1])
        .with_padding([1, 3])
        .with_dilation([1, 2])
        .with_groups(2);
    let (shape, filters, bias) =
        (Shape::new(INPUT, FILTER, geometry).unwrap(), values(&FILTER), values(&[6]));
    let expected = convolve(
        &Layer::new(shape, &filters).unwrap().with_bias(&bias).unwrap(),
        &values(&INPUT),
        None,
    );

    let flags = "--bias b.npy --stride 2,1 --pad 1,3 --dilation 1,2 --groups 2 --json";
    for (ranks, more, count, rank_0_lavapipes, rank_0_gpus) in [
        (PLAIN, "", 1, 0, 0),
        (PLAIN, " --ranks 9", 9, 0, 0),
        (3, "", 3, 0, 0),
        (5, " --algorithm fft", 5, 0, 0),
        (PLAIN, " --backend vulkan", 1, 4, 0),
        (2, " --backend vulkan", 2, 2, 0),
        (5, " --backend vulkan", 5, 1, 0),
        (PLAIN, "", 1, 0, 4),
        (3, " --backend cuda", 3, 0, 2),
        (5, " --backend cuda", 5, 0, 1),
    ] {
        let (folder, arguments) = (folder(), format!("conv {FILES} {flags}{more}"));
        let summary = &json_lines(&match rank_0_gpus {
            0 => run_with_lavapipes(folder.path(), 4, ranks, &arguments),
            _ => run_with_gpus(command_in(folder.path(), ranks, &arguments), 4, &[]),
        })[0];
        let devices = summary["devices"].as_str().unwrap();
        let counts = ["llvmpipe", "Stand-in"].map(|name| devices.matches(name).count());
        assert_eq!(counts, [rank_0_lavapipes, rank_0_gpus], "{devices}");
        assert_eq!(summary["shape"], serde_json::json!([7, 6, 10, 27]));
        assert_eq!(summary["images_per_rank"].as_array().unwrap().len(), count);
        let output = npy::Reader::open(folder.path().join("y.npy")).unwrap();
        assert_eq!(output.shape(), [7, 6, 10, 27]);
        assert!(relative_error(&output.read_all().unwrap(), &expected) <= TOLERANCE);
        assert_eq!(listing(folder.path()), ["b.npy", "w.npy", "x.npy", "y.npy"]);
    }
}

#[test]
fn one_image_and_no_images_keep_their_shapes() {
    let folder = folder();
    for (input, expected) in [(&[2, 5, 5][..], &[6, 3, 4][..]), (&[0, 2, 5, 5], &[0, 6, 3, 4])] {
        save(folder.path(), "x.npy", input);
        json_lines(&run_in(folder.path(), PLAIN, &format!("conv {FILES} --ranks 2 --json")));
        assert_eq!(npy::Reader::open(folder.path().join("y.npy")).unwrap().shape(), expected);
    }
}

#[test]
fn one_image_is_divided_between_ranks_from_a_file_or_a_pipe() {
    let (folder, input) = (folder(), [2, 400, 150]);
    save(folder.path(), "x.npy", &input);
    let run = |command: &mut Command| {
        let summary = json_lines(&test_support::mpirun::output(command)).remove(0);
        (summary, npy::Reader::open(folder.path().join("y.npy")).unwrap().read_all().unwrap())
    };
    let flags = "--filter w.npy --output y.npy --backend cpu --json --pad same --stride 2,1";
    let (whole, expected) =
        run(&mut command_in(folder.path(), PLAIN, &format!("conv --input x.npy {flags}")));
    assert_eq!(whole["shape"], serde_json::json!([6, 200, 150]));

    let mut piped = Command::new("sh");
    piped.args([
        "-c",
        &format!("cat x.npy | $0 conv --input /dev/stdin --ranks 2 {flags}"),
        common::CONVOY,
    ]);
    for command in [
        &mut command_in(folder.path(), 2, &format!("conv --input x.npy {flags}")),
        piped.current_dir(&folder),
    ] {
        let (summary, output) = run(command);
        assert!(
            summary["rows_per_rank"].as_array().unwrap().iter().all(|rows| rows != 0),
            "{summary}"
        );
        assert!(
            relative_error(&output, &Vec::from_iter(expected.iter().map(|&it| it.into())))
                <= TOLERANCE
        );
    }
}

#[test]
fn integers_are_converted_with_a_note() {
    let folder = folder();
    let mut bytes = fs::read(folder.path().join("x.npy")).unwrap();
    let at = bytes.windows(2).position(|code| code == b"f4").unwrap();
    bytes[at] = b'i';
    fs::write(folder.path().join("x.npy"), bytes).unwrap();
    let output = run_in(folder.path(), PLAIN, &format!("conv {FILES} --groups 2"));
    assert!(output.status.success() && stderr(&output).contains("note: x.npy holds int32"));
}

#[test]
fn bad_input_gets_one_error_and_spares_the_old_output() {
    let folder = folder();
    let whole = fs::read(folder.path().join("x.npy")).unwrap();
    fs::write(folder.path().join("cut.npy"), &whole[..1128]).unwrap();
    fs::write(folder.path().join("y.npy"), "old").unwrap();
    let before = listing(folder.path());
    let with_input = |name| format!("--input {name} --filter w.npy --output y.npy --groups 2");
    for (ranks, arguments, code, expected) in [
        (3, FILES.to_owned(), 1, "the input has 4 channels, but the filters take 2"),
        (
            3,
            with_input("cut.npy"),
            1,
            "cut.npy: the file is cut off: the shape (7, 4, 20, 23) needs 51520 bytes of data, but there are 1000",
        ),
        (PLAIN, with_input("none.npy"), 1, "cannot read none.npy"),
        (PLAIN, with_input("b.npy"), 1, "b.npy has the shape (6,), but --input takes"),
        (PLAIN, with_input("y.npy"), 1, "cannot write y.npy: it is one of the input files"),
        (PLAIN, with_input("x.npy --stride 1,0"), 2, "'1,0' for '--stride"),
        (PLAIN, with_input("x.npy --pad -1"), 2, "'-1' for '--pad"),
        (
            PLAIN,
            with_input("x.npy --dilation 10"),
            1,
            "spans 21×11 pixels, but the padded input has only 20×23",
        ),
        (PLAIN, with_input("x.npy --pad 1000000000"), 1, "the output is too large"),
        (PLAIN, with_input("x.npy --pad 0,1000000000"), 1, "out of memory"),
        (2, with_input("x.npy --pad 300000"), 1, "cannot write y.npy: it takes 60484"),
        (PLAIN, with_input("x.npy --pad full"), 2, "or `same` or `valid`"),
        (PLAIN, with_input("x.npy --bias w.npy"), 1, "one number for each of the 6 filter(s)"),
        (
            2,
            with_input("x.npy --algorithm pointwise"),
            1,
            "--algorithm: the pointwise algorithm does not apply",
        ),
    ] {
        assert_fails(&run_in(folder.path(), ranks, &format!("conv {arguments}")), code, expected);
        assert_eq!(listing(folder.path()), before);
        assert_eq!(fs::read(folder.path().join("y.npy")).unwrap(), b"old");
    }
}

#[test]
fn bench_conv_counts_a_direct_convolutions_operations() {
    for (ranks, more) in [(PLAIN, ""), (2, ""), (PLAIN, " --resident")] {
        let arguments =
            "bench conv --shape 4,6,10,10,8,3,3 --groups 2 --pad 1 --seconds 0.01 --json";
        let report = &json_lines(&run_in(".".as_ref(), ranks, &format!("{arguments}{more}")))[0];
        let operations =
            report["seconds"].as_f64().unwrap() * report["gflops"].as_f64().unwrap() * 1e9;
        assert_eq!(operations.round(), f64::from(2 * 4 * 8 * 10 * 10 * 3 * 3 * 3));
    }
}

#[test]
fn with_no_vulkan_device_auto_takes_the_cpu_and_vulkan_says_what_to_install() {
    let (folder, arguments) = (folder(), format!("conv {FILES} --groups 2 --json"));
    let summary = &json_lines(&run_with_lavapipes(folder.path(), 0, PLAIN, &arguments))[0];
    assert!(summary["devices"].as_str().unwrap().starts_with("CPU"));
    let refused = run_with_lavapipes(folder.path(), 0, 2, &(arguments + " --backend vulkan"));
    assert_fails(&refused, 1, "--backend vulkan: there is no Vulkan 1.1 device: install");
}

#[test]
fn devices_lists_what_each_rank_has_and_uses() {
    let lines = json_lines(&run_with_lavapipes(".".as_ref(), 2, 3, "devices --json"));
    assert_eq!(lines.len(), 3);
    for (rank, line) in lines.iter().enumerate() {
        assert!(line["rank"] == rank && line["host"] == lines[0]["host"]);
        assert!(line["cores"].as_u64().unwrap() >= 1);
        assert_eq!(line["isa"], cpu_kernels::Isa::from_env().unwrap().name());
        let field = |name: &str| Vec::from_iter((0..3).map(|at| line["devices"][at][name].clone()));
        assert_eq!(field("backend"), ["cpu", "vulkan", "vulkan"]);
        assert_eq!(field("used"), [true, rank != 1, rank == 1]);
    }
}

/// The backends' own tests have all cases, so CI has only every sixth shape here.
fn check_line() -> String {
    format!("devices --check --json --part 1/{}", if test_support::is_thin() { 6 } else { 1 })
}

/// Returns the three devices.
#[track_caller]
fn assert_three_pass(output: &Output) -> Vec<serde_json::Value> {
    let devices = json_lines(output)[0]["devices"].as_array().unwrap().clone();
    let passed = Vec::from_iter(devices.iter().map(|device| device["check"]["passed"].clone()));
    let cases = devices[0]["check"]["cases"].as_u64().unwrap();
    assert!(passed == [cases; 3] && 7 * cases as usize >= conv::conformance::cases().len());
    devices
}

#[test]
fn the_conformance_cases_pass_on_two_devices_under_mpirun() {
    assert_three_pass(&run_with_lavapipes(".".as_ref(), 2, 1, &check_line()));
}

#[test]
fn the_conformance_cases_pass_on_cuda_under_mpirun() {
    let command = command_in(".".as_ref(), 1, &check_line());
    let devices = assert_three_pass(&run_with_gpus(command, 4, &[("CUDA_VISIBLE_DEVICES", "3")]));
    assert!(devices[2]["name"].as_str().unwrap().ends_with("tf32"));
}

#[test]
fn trouble_with_cuda_names_the_rank_and_the_gpu_or_lets_auto_move_on() {
    let folder = folder();
    let run = |ranks, more: &str, setting| {
        let command =
            command_in(folder.path(), ranks, &format!("conv {FILES} --groups 2 --json{more}"));
        run_with_gpus(command, 1, &[setting])
    };
    let failed = run(2, " --backend cuda", ("STAND_IN_FAIL", "cuLaunchKernelEx:12"));
    assert_fails(&failed, 1, "GPU 0 (Stand-in GPU): cuLaunchKernelEx failed");
    assert!(stderr(&failed).contains("error: rank "));
    assert_eq!(listing(folder.path()), ["b.npy", "w.npy", "x.npy"]);

    let old = ("STAND_IN_VERSION", "11080");
    assert_fails(
        &run(PLAIN, " --backend cuda", old),
        1,
        "--backend cuda: NVIDIA's driver is for CUDA 11.8",
    );
    let moved_on = run(PLAIN, "", old);
    assert!(json_lines(&moved_on)[0]["devices"].as_str().unwrap().starts_with("CPU"));
    assert!(stderr(&moved_on).contains("passes over a GPU"));
}
