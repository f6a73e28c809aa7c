//! Ranks that do not belong together are told so before any work.

use std::process::{Command, Output};

use tempfile::TempDir;
use test_support::mpirun;

use crate::common::{CONVOY, assert_fails, stderr};
use crate::job::Job;

fn on_two_ranks(first: &[&str], second: &[&str]) -> Output {
    let mut command = mpirun::command();
    command.args(["-n", "1"]).args(first).args([":", "-n", "1"]).args(second);
    mpirun::output(&mut command)
}

#[test]
fn another_version_or_other_sources_are_named() {
    let folder = TempDir::new().unwrap();
    let (version, sources) = (env!("CARGO_PKG_VERSION"), env!("CONVOY_SOURCES"));
    let later = version.replace(|digit: char| digit.is_ascii_digit(), "9");
    for (its_version, its_sources) in [(later.as_str(), sources), (version, "12345678")] {
        let other = folder.path().join(its_sources);
        let other = other.to_str().unwrap();
        let edit = format!("s/convoy {version} {sources}/convoy {its_version} {its_sources}/");
        // Written by another process: a file that this one's children inherit open cannot be run.
        let script = r#"LC_ALL=C sed "$0" "$1" > "$2" && chmod +x "$2""#;
        assert!(
            Command::new("sh")
                .args(["-c", script, &edit, CONVOY, other])
                .status()
                .unwrap()
                .success()
        );
        let expected =
            format!("rank 1 has {its_version} (sources {its_sources}), and rank 0 has {version}");
        assert_fails(&on_two_ranks(&[CONVOY, "devices"], &[other, "devices"]), 1, &expected);
    }
}

#[test]
fn another_command_is_refused() {
    for other in [&[CONVOY, "bench", "sched"][..], &[CONVOY, "bench", "comm", "--timeout", "5"]] {
        let output = on_two_ranks(&[CONVOY, "bench", "comm"], other);
        assert_fails(&output, 1, "rank 1 and rank 0 differ in their command");
    }
}

#[test]
fn a_launcher_that_mpi_does_not_understand_is_named() {
    let mut command = Command::new(CONVOY);
    command.arg("devices").envs([("SLURM_PROCID", "0"), ("SLURM_STEP_NUM_TASKS", "4")]);
    let output = mpirun::output(&mut command);
    assert_fails(&output, 1, "4 processes were started, but to ");
    assert!(stderr(&output).contains("srun --mpi=pmix"));
}

#[test]
fn a_rank_that_hangs_on_a_file_is_named() {
    let folder = TempDir::new().unwrap();
    assert!(Command::new("mkfifo").arg(folder.path().join("pipe")).status().unwrap().success());
    let mut command = mpirun::command();
    command.args(["-n", "5", CONVOY]).current_dir(&folder);
    command.args("w2v train pipe --output out --layout staged --timeout 2".split(' '));
    let output = mpirun::output(&mut command);
    assert_fails(&output, 1, "rank 1: no answer for 2 s: it hangs in a system call");
}

#[test]
fn a_trace_replaces_no_other_file_of_the_job() {
    let job = Job::w2v();
    for (path, message) in [("text", "one of the input files"), ("./out/result", "two flags name")]
    {
        let mut command = Command::new(CONVOY);
        command.args(job.short.split(' ')).args(["--output", "out/result", "--trace", path]);
        assert_fails(&command.current_dir(job.folder()).output().unwrap(), 1, message);
    }
    job.assert_output_is_untouched();
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(convoy w2v train --check); COMP_CWORD=3; _convoy convoy --check train
        echo "${COMPREPLY[@]}""#;
    let output = Command::new("bash").args(["-c", script, CONVOY]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "--checkpoint --checkpoint-every\n");
}
