//! The tests in other builds: against MPICH, under AddressSanitizer, and for Arm.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{Run, cargo, in_root, is_on_path};
use crate::{setup, target};

const ARM: &str = "aarch64-unknown-linux-gnu";
/// The newest for which conda-forge has both the compiler and Arm's standard library.
const CONDA_RUST: &str = "1.94.0";

/// The tests that start ranks as processes.
pub fn mpich() -> Result<()> {
    setup::ensure(setup::for_tests().chain([&setup::MPICH]))?;
    let mut test =
        cargo("test --locked --no-fail-fast --tests -p convoy-comm -p convoy-conv-dist -p app");
    test.env("MPICC", "mpicc.mpich").env("CONVOY_TEST_HYDRA", "mpiexec.mpich");
    in_own_folder(test, "mpich")
}

/// The tests of the crates whose `unsafe` code works on memory. That of the GPU backends calls
/// drivers, and has the validation layer and the stand-in's guard pages.
pub fn sanitize() -> Result<()> {
    setup::ensure(setup::BUILDING)?;
    let mut test = cargo("test --locked --no-fail-fast --tests --target host-tuple");
    for name in ["comm", "sched", "cpu-kernels", "gguf", "graph", "conv", "llm", "w2v-pipeline"] {
        test.args(["-p", &format!("convoy-{name}")]);
    }
    // The sanitizer adds to the 9 GB that messages of 2 GiB take.
    test.args("--features convoy-comm/mpi -- --skip two_gib".split(' '));
    // Stable Rust ships the sanitizer, but calls its flag unstable.
    test.env("RUSTC_BOOTSTRAP", "1").env("RUSTFLAGS", "-Zsanitizer=address");
    // MPI leaks, and so do abandoned requests, on purpose. Tests ask for absurd sizes too.
    test.env("ASAN_OPTIONS", "detect_leaks=0:allocator_may_return_null=1");
    in_own_folder(test, "sanitize")
}

/// The kernels' tests and the convolutions', under emulation.
pub fn neon() -> Result<()> {
    setup::ensure(setup::ARM)?;
    let mut test = cargo_for_arm()?;
    test.args(
        "test --locked --no-fail-fast --tests -p convoy-cpu-kernels -p convoy-conv".split(' '),
    );
    test.args(["--target", ARM]).env("CONVOY_TEST_THINLY", "1");
    let variable = |name| format!("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_{name}");
    test.env(variable("LINKER"), "aarch64-linux-gnu-gcc");
    test.env(variable("RUNNER"), "qemu-aarch64 -L /usr/aarch64-linux-gnu");
    in_own_folder(test, "neon")
}

fn cargo_for_arm() -> Result<Command> {
    let folder = target()?.join("rust-for-arm");
    if !folder.exists() {
        if in_root("rustup").args(["target", "add", ARM]).run().is_ok() {
            return Ok(in_root("cargo"));
        }
        ensure!(
            is_on_path("micromamba"),
            "Rust's target {ARM} is missing, and neither rustup nor micromamba can fetch it"
        );
        let mut create = in_root("micromamba");
        create
            .args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"])
            .arg(&folder);
        create
            .args(["rust", &format!("rust-std-{ARM}")].map(|name| format!("{name}={CONDA_RUST}")));
        create.run().context("cannot fetch Rust for Arm")?;
    }
    let mut cargo = in_root(folder.join("bin/cargo"));
    cargo.env("RUSTC", folder.join("bin/rustc"));
    Ok(cargo)
}

/// For a single run, only the packages that `Cargo.toml` names are worth optimising.
fn in_own_folder(mut cargo: Command, name: &str) -> Result<()> {
    cargo.env("CARGO_TARGET_DIR", target()?.join(name)).env("CARGO_INCREMENTAL", "0");
    cargo.env("CARGO_PROFILE_DEV_OPT_LEVEL", "0").run()
}
