//! Starts programs, and tests themselves, under a real `mpirun`.

use std::ffi::OsString;
use std::process::{Command, Output, Stdio};

/// Counts only against a hang.
const TIME_LIMIT_SECONDS: &str = "240";

/// An `mpirun` with a time limit, which lacks only `-n` and the program.
pub fn command() -> Command {
    let mut command;
    if let Some(mpiexec) = hydra() {
        command = Command::new(mpiexec);
        command.env("MPIEXEC_TIMEOUT", TIME_LIMIT_SECONDS);
    } else {
        command = Command::new("mpirun");
        command.args(["--allow-run-as-root", "--oversubscribe", "--timeout", TIME_LIMIT_SECONDS]);
        // Naming the layer saves 200 ms of probing for network cards.
        command.args(["--mca", "pml", "ob1"]);
    }
    command.stdin(Stdio::null());
    command
}

/// MPICH's launcher, if the tests were built against MPICH.
pub fn hydra() -> Option<OsString> {
    std::env::var_os("CONVOY_TEST_HYDRA")
}

/// Runs `command` to its end.
pub fn output(command: &mut Command) -> Output {
    // Jobs that start and end at the same time race for Open MPI's folder, if they share one.
    let folder = tempfile::TempDir::new().expect("there is a temporary folder");
    command
        .env("TMPDIR", folder.path())
        .output()
        .expect("mpirun did not start: `cargo xtask test` installs it")
}

/// Runs the calling test again, as each rank of a job.
pub fn rerun_this_test(ranks: usize) -> Output {
    let this_thread = std::thread::current();
    let test = this_thread.name().expect("a test's thread is named after it");
    let program = std::env::current_exe().expect("the test program has a path");
    let mut command = command();
    command.args(["-n", &ranks.to_string()]).arg(program).args(["--exact", test, "--nocapture"]);
    output(&mut command)
}

/// Asserts that the calling test ran, and passed, on each of `ranks` ranks.
pub fn assert_this_test_passes(ranks: usize) {
    let output = rerun_this_test(ranks);
    let passes = String::from_utf8_lossy(&output.stdout).matches("1 passed").count();
    assert!(output.status.success() && passes == ranks, "on {ranks} ranks: {output:?}");
}
