//! English text to train word vectors on, made from Debian's packages: two dictionaries, or two manuals.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{Run, is_on_path, is_root};
use crate::{root, setup, target};

const PACKAGES: [&str; 2] = ["dict-gcide", "dict-wn"];

/// The same lines in two orders.
pub struct Corpus {
    pub shuffled: PathBuf,
    pub ordered: PathBuf,
}

pub fn can_be_made() -> bool {
    is_on_path("apt-get")
}

/// Kept for the next run.
pub fn corpus() -> Result<Corpus> {
    let names = ["ordered.txt", "shuffled.txt"];
    let folder = made(
        "corpus",
        || Ok(PACKAGES.map(String::from).into()),
        ("make_corpus.py", "usr/share/dictd"),
        &names,
    )?;
    let [ordered, shuffled] = names.map(|name| folder.join(name));
    Ok(Corpus { shuffled, ordered })
}

/// A text of another kind.
pub fn manuals() -> Result<PathBuf> {
    let packages = || {
        // Its name has the kernel's version.
        let listed = Command::new("apt-cache").args(["pkgnames", "linux-doc-"]).text()?;
        Ok(vec![listed.lines().min().context("apt knows no linux-doc")?.into(), "perl-doc".into()])
    };
    Ok(made("manuals", packages, ("make_manuals.py", "usr"), &["shuffled.txt"])?
        .join("shuffled.txt"))
}

/// The folder of this `name`, in which the `script` has made the `files` from a part of the unpacked `packages`.
fn made(
    name: &str,
    packages: impl Fn() -> Result<Vec<String>>,
    (script, part): (&str, &str),
    files: &[&str],
) -> Result<PathBuf> {
    let (folder, draft) = (target()?.join(name), target()?.join(name).with_extension("draft"));
    if folder.exists() {
        return Ok(folder);
    }
    ensure!(can_be_made(), "the corpus is made from Debian's packages, and needs apt-get");
    setup::ensure(setup::PYTHON)?;
    let downloads = draft.join("packages");
    fs::create_dir_all(&downloads)?;
    // Unpacked and not installed, because the dictionaries would bring a server along.
    let download =
        || Command::new("apt-get").arg("download").args(packages()?).current_dir(&downloads).text();
    if download().is_err() && is_root() {
        Command::new("apt-get").arg("update").run()?;
    }
    download().context("cannot download the corpus's packages: try `sudo apt-get update`")?;
    for package in fs::read_dir(&downloads)? {
        Command::new("dpkg-deb").arg("-x").arg(package?.path()).arg(&draft).run()?;
    }
    let mut python = Command::new("python3");
    python
        .arg(root().join("xtask/peers").join(script))
        .arg(part)
        .args(files)
        .current_dir(&draft)
        .run()?;
    [downloads, draft.join("usr")].into_iter().try_for_each(fs::remove_dir_all)?;
    fs::rename(draft, &folder)?;
    Ok(folder)
}
