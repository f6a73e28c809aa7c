//! Takes a checksum of the workspace's sources, by which ranks tell two builds of one version
//! apart.

use std::path::{Path, PathBuf};
use std::{fs, io};

fn main() -> io::Result<()> {
    let mut checksum = String::new();
    // A packaged crate has no neighbours, and its version says it all.
    if Path::new("../comm/src").is_dir() {
        let mut hasher = crc32fast::Hasher::new();
        for folder in entries("..".as_ref())?.iter().map(|folder| folder.join("src")) {
            if folder.is_dir() {
                println!("cargo::rerun-if-changed={}", folder.display());
                add_sources(&folder, &mut hasher)?;
            }
        }
        checksum = format!("{:08x}", hasher.finalize());
    }
    println!("cargo::rustc-env=CONVOY_SOURCES={checksum}");
    Ok(())
}

fn add_sources(folder: &Path, hasher: &mut crc32fast::Hasher) -> io::Result<()> {
    for path in entries(folder)? {
        if path.is_dir() {
            add_sources(&path, hasher)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            hasher.update(&fs::read(path)?);
        }
    }
    Ok(())
}

/// By name, without the hidden ones that editors leave.
fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut entries = fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    Ok(entries.iter().map(fs::DirEntry::path).collect())
}
