//! Holds the libraries to the public items of the last release.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{Run, cargo, in_root};
use crate::{setup, target};

const RELEASED: &str = "67b7616";
const CHECKER_VERSION: &str = "0.51.0";

/// Paths that re-export another crate's items, with all that is below them. The checker does not
/// follow such a path, and calls its items missing.
const MOVED: &[&str] = &[
    "convoy_conv_cuda::Error",
    "convoy_conv_cuda::Gpu",
    "convoy_conv_cuda::Precision",
    "convoy_conv_vulkan::compute",
    "convoy_w2v_pipeline::AnalogyScore",
    "convoy_w2v_pipeline::Format",
    "convoy_w2v_pipeline::Neighbour",
    "convoy_w2v_pipeline::PairScore",
    "convoy_w2v_pipeline::Score",
    "convoy_w2v_pipeline::Section",
];

pub fn check() -> Result<()> {
    setup::ensure(setup::BUILDING)?;
    let folder = target()?.join("semver");
    let released = unpack(RELEASED, &folder.join("released"))?;
    let mut libraries = Vec::new();
    for entry in fs::read_dir(released.join("crates"))? {
        let entry = entry?;
        // Only the published libraries have one.
        if entry.path().join("README.md").exists() {
            libraries.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    libraries.sort();
    let checker = checker(&folder)?;
    let mut moved = Vec::new();
    for name in &libraries {
        moved.extend(compare(&checker, &folder, name)?);
    }
    compile_callers(&folder, &released, &libraries, &moved)?;
    println!(
        "{} libraries keep all that {RELEASED} has, {} items by re-export",
        libraries.len(),
        moved.len()
    );
    Ok(())
}

fn checker(folder: &Path) -> Result<PathBuf> {
    let program = folder.join("bin/cargo-semver-checks");
    if !Command::new(&program).arg("--version").text().is_ok_and(|it| it.contains(CHECKER_VERSION))
    {
        let install = format!(
            "install cargo-semver-checks@{CHECKER_VERSION} --locked --debug --force --root"
        );
        cargo(&install).arg(folder).env("CARGO_PROFILE_DEV_DEBUG", "false").run()?;
    }
    Ok(program)
}

/// Returns the paths of the items that have moved, and fails on any other complaint.
fn compare(checker: &Path, folder: &Path, name: &str) -> Result<Vec<String>> {
    eprintln!("comparing {name}");
    let (mut command, released) = (in_root(checker), folder.join("released"));
    // Or the checker builds all dependencies again for each library and version.
    command.env("CARGO_BUILD_BUILD_DIR", folder.join("build"));
    command.args(["semver-checks", "--release-type", "minor", "--color", "never", "--package"]);
    let output =
        command.arg(format!("convoy-{name}")).arg("--baseline-root").arg(released).output()?;
    let [report, log] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    let moved = only_moved(&report).filter(|moved| output.status.success() || !moved.is_empty());
    moved.with_context(|| format!("convoy-{name} breaks with {RELEASED}:\n{log}{report}"))
}

/// `None` if the checker's `report` has any other complaint.
fn only_moved(report: &str) -> Option<Vec<String>> {
    let mut moved = Vec::new();
    for failure in report.split("--- failure ").skip(1) {
        let (lint, places) = (failure.split_once(':')?.0, failure.split_once("Failed in:")?.1);
        for place in places.lines().map(str::trim).skip(1).take_while(|line| !line.is_empty()) {
            let path = place.split([' ', ',']).nth(1)?;
            let covers = |known: &&str| path == *known || path.starts_with(&format!("{known}::"));
            (lint.ends_with("_missing") && MOVED.iter().any(covers)).then_some(())?;
            moved.push(path.to_owned());
        }
    }
    Some(moved)
}

/// Puts the release's tests and examples, and a use of each `moved` item, on today's libraries.
fn compile_callers(
    folder: &Path,
    released: &Path,
    libraries: &[String],
    moved: &[String],
) -> Result<()> {
    // Of the working tree, without touching it. With no changes, it prints nothing.
    let changes = in_root("git").args(["stash", "create"]).text()?;
    let today = unpack(changes.lines().next().unwrap_or("HEAD"), &folder.join("callers"))?;
    let mut check = cargo("check --tests --examples --keep-going");
    for name in libraries {
        let [from, to] = [released, &today].map(|tree| tree.join("crates").join(name));
        for part in ["tests", "examples"] {
            let _ = fs::remove_dir_all(to.join(part));
            if from.join(part).exists() {
                Command::new("cp").arg("-R").arg(from.join(part)).arg(&to).text()?;
            }
        }
        // It includes the crate's private files, and so is no caller.
        let _ = fs::remove_file(to.join("tests/loom.rs"));
        let own = moved
            .iter()
            .filter(|path| path.starts_with(&format!("convoy_{}::", name.replace('-', "_"))));
        let uses =
            String::from_iter(own.map(|path| format!("#[allow(unused)] use {path} as _;\n")));
        fs::write(
            to.join("examples/moved.rs"),
            format!("//! The moved items.\n{uses}fn main() {{}}\n"),
        )?;
        check.args(["--package", &format!("convoy-{name}")]);
    }
    check.current_dir(today).env("CARGO_TARGET_DIR", folder.join("target")).run()
}

fn unpack(commit: &str, folder: &Path) -> Result<PathBuf> {
    let _ = fs::remove_dir_all(folder);
    fs::create_dir_all(folder)?;
    let archive = folder.with_extension("tar");
    let packed = in_root("git").args(["archive", commit, "--output"]).arg(&archive).text();
    ensure!(packed.is_ok(), "git lacks the commit {commit}: fetch the whole history");
    Command::new("tar").arg("-xmf").arg(archive).current_dir(folder).text()?;
    Ok(folder.to_owned())
}

#[cfg(test)]
mod tests {
    use super::only_moved;

    fn report(lint: &str, path: &str) -> String {
        format!(
            "\n--- failure {lint}: a title ---\n\nDescription:\nSome.\n\nFailed in:\n  struct {path}, previously in file f.rs:1\n\n"
        )
    }

    #[test]
    fn only_the_absence_of_a_moved_item_is_excused() {
        let moved = "convoy_conv_vulkan::compute::Device";
        assert_eq!(only_moved(&report("struct_missing", moved)), Some(vec![moved.into()]));
        assert_eq!(only_moved(&report("auto_trait_impl_removed", moved)), None);
        assert_eq!(only_moved(&report("struct_missing", "convoy_conv_cuda::GpuList")), None);
        assert_eq!(only_moved(""), Some(Vec::new()));
    }
}
