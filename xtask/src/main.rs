//! Convoy's development commands: `cargo xtask help`.
#![expect(clippy::print_stdout, clippy::print_stderr)]

mod bench;
mod bochs;
mod cluster;
mod compare;
mod corpus;
mod crate_graph;
mod generated;
mod gpu_kit;
mod install;
mod kernels;
mod lint;
mod llama_cpp;
mod other_builds;
mod photos;
mod process;
mod python;
mod semver;
mod setup;
mod shaders;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use crate::process::{Run, cargo, mpirun};

const USAGE: &str = "\
usage: cargo xtask COMMAND

  demo         set up, build, and on two ranks answer a prompt, classify photos and train word vectors
  test         set up, and run every test; with arguments, only `cargo test` with those
  clients      only the tests of `serve` and `chat` that are in Python; further arguments go to pytest
  build        set up, compile the shaders and kernels, and build the release binary;
               with `--nvcc PATH`, the kernels are compiled by that
  gpu-code     only compile the shaders and kernels
  lint         check formatting, clippy, rustdoc, the crate graph, stale GPU code and scripts
  semver       check that the libraries keep every public item of the last release
  compare      check logits and chat templates against transformers', and token ids and perplexities
               against llama.cpp's; with `families`, only the first two; with `onnx`, only ONNX
               models and image models, against ONNX's node tests, ONNX Runtime and transformers;
               with `w2v`, only n-gram models and phrases, against fastText and gensim
  cluster      as root: run every job over TCP, between hosts made of network namespaces;
               with `one-answer`, `arrays` or `w2v`, only time a language model's layouts, conv and infer,
               or word2vec there
  mpich        run the tests that start ranks, built against MPICH
  sanitize     run the tests of unsafe code under AddressSanitizer
  neon         run the kernels' tests for Arm, under emulation
  bochs        as root: run them for AVX-512 and AVX-VNNI, under emulation; further arguments,
               such as `-p convoy-conv`, choose other tests
  installs     install from git and from the packages, and build a project on each library alone
  gpu-kit DIR  fill a folder with a program that checks and times GPUs on another machine
  bench [JOB]  run Convoy and its peers in turn;
               JOB is llm, long-context, start-up, families, one-answer, draft, serve, llm-vulkan,
               w2v, w2v-ranks, subwords, conv, classify, vulkan, cuda, comm or sched
";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let outcome = match Vec::from_iter(arguments.iter().map(String::as_str)).as_slice() {
        ["demo"] => demo(),
        ["test", rest @ ..] => test(rest),
        ["clients", rest @ ..] => clients(rest),
        ["build"] => build_all(None),
        ["build", "--nvcc", nvcc] => build_all(Some(nvcc.as_ref())),
        ["lint"] => lint::run(),
        ["semver"] => semver::check(),
        ["compare"] => compare::all(),
        ["compare", "families"] => compare::families(),
        ["compare", "onnx"] => compare::onnx(),
        ["compare", "w2v"] => compare::w2v(),
        ["cluster"] => cluster::run(),
        ["cluster", "one-answer"] => cluster::time_one_answer(),
        ["cluster", job @ ("arrays" | "w2v")] => cluster::time_scaling(*job == "arrays"),
        ["gpu-code"] => shaders::compile().and_then(|()| kernels::compile(None)),
        ["mpich"] => other_builds::mpich(),
        ["sanitize"] => other_builds::sanitize(),
        ["neon"] => other_builds::neon(),
        ["bochs", packages @ ..] => bochs::test(packages),
        ["installs"] => install::check(),
        ["gpu-kit", folder] => gpu_kit::fill(folder.as_ref()),
        ["bench"] => bench::JOBS.iter().try_for_each(|(_, run)| run()),
        ["bench", job] => match bench::JOBS.iter().find(|(name, _)| name == job) {
            Some((_, run)) => run(),
            None => return wrong_usage(),
        },
        ["help" | "--help" | "-h"] => {
            print!("{USAGE}");
            Ok(())
        }
        _ => return wrong_usage(),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn wrong_usage() -> ExitCode {
    eprint!("{USAGE}");
    ExitCode::from(2)
}

fn demo() -> Result<()> {
    let convoy = build()?;
    let on_two_ranks = |arguments: &str| {
        let mut command = mpirun(2);
        command.args(["--bind-to", "none"]).arg(&convoy).args(arguments.split(' '));
        command
    };
    on_two_ranks("generate --model HuggingFaceTB/SmolLM2-135M-Instruct")
        .args(["--prompt", "Why is the sky blue?"])
        .run()?;
    on_two_ranks("classify --model microsoft/resnet-50 --top 3").arg(photos::samples()?).run()?;
    if !corpus::can_be_made() {
        eprintln!(
            "word vectors are NOT shown: their text comes from Debian's packages, by apt-get"
        );
        return Ok(());
    }
    let text = corpus::corpus()?.shuffled;
    let vectors = target()?.join("vectors.bin");
    on_two_ranks("w2v train --sample 1e-4 --lr 0.05")
        .arg(text)
        .arg("--output")
        .arg(&vectors)
        .run()?;
    process::in_root(&convoy).args(["w2v", "similar"]).arg(vectors).arg("king").run()
}

fn test(arguments: &[&str]) -> Result<()> {
    setup::ensure(setup::for_tests())?;
    let tests = |selection: &[&str]| {
        let mut command = cargo("test --locked --workspace");
        command.args(selection);
        command
    };
    if !arguments.is_empty() {
        return tests(arguments).run();
    }
    tests(&["--no-run"]).run()?;
    // Those under `tests/` often wait, and the others then fill the idle cores.
    std::thread::scope(|scope| {
        let inner = scope
            .spawn(|| anyhow::Ok(tests(&["--lib", "--bins"]).text()? + &tests(&["--doc"]).text()?));
        let outer = tests(&["--test", "*"]).run();
        print!("{}", inner.join().expect("it does not panic")?);
        outer
    })?;
    clients(&[])
}

fn clients(arguments: &[&str]) -> Result<()> {
    setup::ensure(setup::for_tests())?;
    // The same build as the other tests', which leaves the program too.
    cargo("test --locked --workspace --no-run --quiet --test plain").run()?;
    let mut pytest = python::clients()?;
    pytest.env("CONVOY", target()?.join("debug/convoy")).env("PYTHONDONTWRITEBYTECODE", "1");
    pytest
        .args(["-m", "pytest", "-p", "no:cacheprovider", "crates/app/tests/clients"])
        .args(arguments)
        .run()
}

fn build_all(nvcc: Option<&Path>) -> Result<()> {
    shaders::compile()?;
    kernels::compile(nvcc)?;
    build().map(drop)
}

/// Returns the binary.
fn build() -> Result<PathBuf> {
    setup::ensure(setup::BUILDING)?;
    cargo("build --locked --release --package app").run()?;
    Ok(target()?.join("release/convoy"))
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

fn metadata() -> Result<serde_json::Value> {
    cargo("metadata --format-version 1 --no-deps").json()
}

/// Wherever cargo has been told to build.
fn target() -> Result<PathBuf> {
    Ok(serde_json::from_value(metadata()?["target_directory"].take())?)
}
