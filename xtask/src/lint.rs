//! Every check that runs none of Convoy's code.

use anyhow::Result;

use crate::generated::Generated;
use crate::process::{Run, cargo};
use crate::python::python;
use crate::{crate_graph, kernels, metadata, setup, shaders};

pub fn run() -> Result<()> {
    setup::ensure(setup::BUILDING.iter().chain(setup::PYTHON))?;
    // Installing the scripts' checkers mostly waits for the network.
    std::thread::scope(|scope| {
        let scripts = scope.spawn(scripts);
        rust().and(scripts.join().expect("it does not panic"))
    })
}

fn rust() -> Result<()> {
    cargo("fmt --all --check").run()?;
    crate_graph::check(&metadata()?)?;
    shaders::SPIRV.iter().chain(&kernels::PTX).try_for_each(Generated::check)?;
    cargo("clippy --locked --workspace --all-targets -- -D warnings").run()?;
    // Tests turn MPI on in comm, so its build without MPI is checked on its own.
    for selection in ["--workspace --all-targets --no-default-features", "--package convoy-comm"] {
        cargo(&format!("clippy --locked {selection} -- -D warnings")).run()?;
    }
    cargo("doc --locked --workspace --no-deps").env("RUSTDOCFLAGS", "-D warnings").run()?;
    Ok(())
}

fn scripts() -> Result<()> {
    for check in ["ruff check", "ruff format --check", "mypy --config-file xtask/peers/mypy.ini"] {
        python()?.arg("-m").args(check.split(' ')).arg("xtask/peers").run()?;
    }
    for check in ["ruff check", "ruff format --check"] {
        python()?.arg("-m").args(check.split(' ')).arg("crates/app/tests/clients").run()?;
    }
    Ok(())
}
