//! English text to train word vectors on, made from two of Debian's dictionaries.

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
    let (folder, draft) = (target()?.join("corpus"), target()?.join("corpus.draft"));
    let names = ["ordered.txt", "shuffled.txt"];
    if !folder.exists() {
        ensure!(can_be_made(), "the corpus is made from Debian's packages, and needs apt-get");
        setup::ensure(setup::PYTHON)?;
        let packages = draft.join("packages");
        fs::create_dir_all(&packages)?;
        // Unpacked and not installed, because they would bring a dictionary server along.
        let download =
            || Command::new("apt-get").arg("download").args(PACKAGES).current_dir(&packages).text();
        if download().is_err() && is_root() {
            Command::new("apt-get").arg("update").run()?;
        }
        download().context("cannot download the dictionaries: try `sudo apt-get update`")?;
        for package in fs::read_dir(&packages)? {
            Command::new("dpkg-deb").arg("-x").arg(package?.path()).arg(&draft).run()?;
        }
        let mut script = Command::new("python3");
        script.arg(root().join("xtask/peers/make_corpus.py")).arg("usr/share/dictd").args(names);
        script.current_dir(&draft).run()?;
        [packages, draft.join("usr")].into_iter().try_for_each(fs::remove_dir_all)?;
        fs::rename(draft, &folder)?;
    }
    let [ordered, shuffled] = names.map(|name| folder.join(name));
    Ok(Corpus { shuffled, ordered })
}
