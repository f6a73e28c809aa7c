//! Builds the library of `faults.c`, which makes an unchanged program panic or fill its disk.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Returns the library, for `LD_PRELOAD`.
pub fn build_in(folder: &Path) -> PathBuf {
    let (source, library) = (folder.join("faults.c"), folder.join("faults.so"));
    std::fs::write(&source, include_str!("faults.c")).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-o"]).arg(&library).arg(source).arg("-ldl");
    assert!(compiler.status().expect("cc starts").success(), "faults.c does not compile");
    library
}
