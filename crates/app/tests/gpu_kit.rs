//! The GPU kit on the stand-in driver, with faults planted. `.ci/run` also runs all of a sound kit.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use clap::Parser;
use gpu_kit::{Options, Summary};
use tempfile::TempDir;
use test_support::stand_in_cuda;

fn script(path: &Path, body: &str) {
    fs::write(path, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// A kit whose `convoy` always has the stand-in, and these `variables`.
fn kit(variables: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    let [driver, convoy] = ["stand-in", "real"].map(|name| folder.path().join(name));
    symlink(stand_in_cuda::built(), &driver).unwrap();
    symlink(env!("CARGO_BIN_EXE_convoy"), &convoy).unwrap();
    let call = format!("LD_LIBRARY_PATH={driver:?} {variables} exec {convoy:?} \"$@\"");
    script(&folder.path().join("convoy"), &call);
    folder
}

fn run(kit: &TempDir, arguments: &[&str]) -> Summary {
    let out = TempDir::new().unwrap();
    let first = ["run", out.path().to_str().unwrap(), "--thin", "--backend", "cuda"];
    let summary =
        gpu_kit::run(kit.path(), &Options::parse_from([&first, arguments].concat())).unwrap();
    assert_eq!(fs::read_to_string(out.path().join("summary.txt")).unwrap(), summary.text);
    summary
}

/// The cells of a target's row in the last table, from `passed` on.
fn last_row<'a>(summary: &'a Summary, target: &str) -> Vec<&'a str> {
    let row = summary.text.lines().rfind(|line| line.starts_with(&format!("| {target}"))).unwrap();
    row.trim_end_matches('|').split('|').skip(4).map(str::trim).collect()
}

/// One test, because a script cannot be run while another thread's child has it open for writing.
#[test]
fn the_kit_tells_what_is_wrong_and_goes_on() {
    let summary = run(&kit("STAND_IN_BREAK=f32_128x128"), &["--only", "tiles,jobs"]);
    let Summary { text, has_passed } = &summary;
    assert!(!has_passed && text.contains("Failed: cuda f32: tile 128x128: 3 of 6"), "{text}");
    // A listing, two jobs, and the tiles.
    assert_eq!(
        [last_row(&summary, "cuda f32")[0], last_row(&summary, "cuda tf32")[0]],
        ["6/7", "6/6"]
    );

    let (kit, summary_of) = (kit(""), |line| format!("shift 6; \"$@\"; echo '========= {line}'"));
    let tool = kit.path().join("tool");
    for (body, has_passed, expected) in [
        (summary_of("ERROR SUMMARY: 0 errors"), true, "5/5"),
        (summary_of("RACECHECK SUMMARY: 2 hazards displayed"), false, "1/5"),
        (summary_of("Error: Device not supported."), true, "1/1"),
        ("exit 0".into(), false, "1/5"),
    ] {
        script(&tool, &body);
        let summary = run(&kit, &["--only", "sanitizer", "--sanitizer", tool.to_str().unwrap()]);
        assert_eq!(
            (summary.has_passed, last_row(&summary, "cuda f32")[0]),
            (has_passed, expected),
            "{body}"
        );
    }

    let summary = run(&self::kit("STAND_IN_BREAK=gemv_q8_0_4"), &["--only", "llm"]);
    let failure = "Failed: cuda f32: perplexity, made-up Q8_0, shared with the CPU";
    assert!(!summary.has_passed && summary.text.contains(failure), "{}", summary.text);

    // A peer that is absurdly slow, and crashes after its first line.
    script(
        &tool,
        r#"echo '{"name": "3x3-56", "precision": "f32", "seconds": 1e6}'; kill -SEGV $$"#,
    );
    let summary = run(&kit, &["--only", "timing", "--python", tool.to_str().unwrap()]);
    assert!(summary.text.contains("Failed: cudnn: timing: signal: 11"), "{}", summary.text);
    let ratio: f64 = last_row(&summary, "cuda f32")[1].trim_end_matches('×').parse().unwrap();
    assert!(ratio > 1.0 && last_row(&summary, "cuda tf32")[1] == "-");
}
