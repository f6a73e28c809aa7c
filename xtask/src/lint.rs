//! Every check that runs none of Convoy's code.

use anyhow::Result;

use crate::process::{Run, cargo};
use crate::python::python;
use crate::{crate_graph, metadata, setup, shaders};

pub fn run() -> Result<()> {
    setup::ensure(setup::BUILDING)?;
    cargo("fmt --all --check").run()?;
    crate_graph::check(&metadata()?)?;
    shaders::check()?;
    cargo("clippy --locked --workspace --all-targets -- -D warnings").run()?;
    cargo("clippy --locked --workspace --no-default-features -- -D warnings").run()?;
    cargo("doc --locked --workspace --no-deps").env("RUSTDOCFLAGS", "-D warnings").run()?;
    for check in ["ruff check", "ruff format --check", "mypy --strict"] {
        python()?.arg("-m").args(check.split(' ')).arg("xtask/peers").run()?;
    }
    Ok(())
}
