//! Installs and reuses Convoy as a stranger would, from outside the checkout.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::process::{Run, cargo, mpirun};
use crate::{root, setup, target};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What `git` installs is the last commit. The packages have the working tree.
pub fn check() -> Result<()> {
    setup::ensure(setup::BUILDING)?;
    let outside =
        Outside { folder: env::temp_dir().join(format!("convoy-install-{}", std::process::id())) };
    fs::create_dir(&outside.folder)?;

    outside.install(
        "from-git",
        outside.cargo("install app --git")?.arg(format!("file://{}", root().display())),
    )?;
    let libraries = outside.unpack_packages()?;
    outside
        .install("from-packages", &mut outside.cargo(&format!("install --path app-{VERSION}"))?)?;
    libraries.iter().try_for_each(|name| outside.use_alone(name))?;
    println!(
        "convoy installs from git and from its packages, and {} libraries work alone",
        libraries.len()
    );
    Ok(())
}

/// A temporary folder, where none of the workspace's settings apply.
struct Outside {
    folder: PathBuf,
}

impl Outside {
    fn cargo(&self, arguments: &str) -> Result<Command> {
        let mut cargo = cargo(arguments);
        cargo.current_dir(&self.folder).env("CARGO_TARGET_DIR", target()?.join("install"));
        cargo.env("CARGO_INCREMENTAL", "0").env("CARGO_PROFILE_DEV_DEBUG", "false");
        cargo.env("CARGO_PROFILE_DEV_OPT_LEVEL", "0");
        Ok(cargo)
    }

    /// Unoptimised, which is a third of the wait.
    fn install(&self, name: &str, install: &mut Command) -> Result<()> {
        let prefix = self.folder.join(name);
        install.args(["--debug", "--root"]).arg(&prefix).run()?;
        fs::write(prefix.join("text"), "the cat sat on the mat\n".repeat(100))?;
        let convoy = prefix.join("bin/convoy");
        let train = ["w2v", "train", "text", "--output", "vectors.bin", "--dim", "8", "--json"];
        let summary = mpirun(2).arg(&convoy).args(train).current_dir(&prefix).json()?;
        ensure!(summary["learners"] == 2 && summary["vocabulary"] == 5, "{name}: {summary}");
        Ok(())
    }

    /// Has them stand in for the registry's, and returns the libraries' names.
    fn unpack_packages(&self) -> Result<Vec<String>> {
        // Installing them builds each, so cargo need not.
        cargo("package --workspace --locked --allow-dirty --no-verify").run()?;
        let metadata = crate::metadata()?;
        let packages = metadata["packages"].as_array().context("cargo lists packages")?;
        let published = packages.iter().filter(|package| package["publish"].is_null());
        let (mut libraries, mut patches) = (Vec::new(), String::from("[patch.crates-io]\n"));
        for name in published.filter_map(|package| package["name"].as_str()) {
            let archive = target()?.join(format!("package/{name}-{VERSION}.crate"));
            Command::new("tar").arg("-xzmf").arg(archive).current_dir(&self.folder).run()?;
            for file in ["README.md", "LICENSE-MIT", "LICENSE-APACHE"] {
                ensure!(self.package(name).join(file).is_file(), "{name} lacks {file}");
            }
            if name != "app" {
                patches += &format!("{name}.path = {:?}\n", self.package(name));
                libraries.push(name.to_owned());
            }
        }
        fs::create_dir(self.folder.join(".cargo"))?;
        fs::write(self.folder.join(".cargo/config.toml"), patches)?;
        Ok(libraries)
    }

    /// Builds the library's example as a project of its own, with no other dependency.
    fn use_alone(&self, name: &str) -> Result<()> {
        let (project, package) = (self.folder.join(format!("uses-{name}")), self.package(name));
        fs::create_dir_all(project.join("src"))?;
        fs::copy(example_of(&package)?, project.join("src/main.rs"))?;
        let manifest = format!(
            "[package]\nname = \"uses-{name}\"\nedition = \"2024\"\n\n[dependencies]\n{name} = \"{VERSION}\"\n"
        );
        fs::write(project.join("Cargo.toml"), manifest)?;
        self.cargo("build --quiet")?.current_dir(&project).text()?;

        // This machine has MPI, and may have the others. So see that nothing asked for them.
        let tree = self.cargo("tree --prefix none")?.current_dir(&project).text()?;
        let program = target()?.join(format!("install/debug/uses-{name}"));
        let linked = Command::new("ldd").arg(program).text()?;
        for unwanted in ["mpi-sys ", "bindgen ", "libmpi", "libcuda", "libvulkan"] {
            ensure!(
                !tree.contains(unwanted) && !linked.contains(unwanted),
                "{name} needs {unwanted}"
            );
        }
        eprintln!("{name} works alone");
        Ok(())
    }

    fn package(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{name}-{VERSION}"))
    }
}

impl Drop for Outside {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// The one that its README links to.
fn example_of(package: &Path) -> Result<PathBuf> {
    let readme = fs::read_to_string(package.join("README.md"))?;
    let link = readme.split(['(', ')']).find(|piece| piece.starts_with("examples/"));
    Ok(package.join(link.with_context(|| format!("{} names no example", package.display()))?))
}
