//! Builds the drivers of `stand_in_vulkan.c`, which pass lavapipe off as real GPUs.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

/// Its PCI vendor id.
pub const NVIDIA: u32 = 0x10de;
/// Likewise.
pub const AMD: u32 = 0x1002;

/// A driver for each of `gpus`, which are a vendor, a GPU's number and a driver's name. Returns the
/// value for `VK_ICD_FILENAMES`.
pub fn build_in(folder: &Path, gpus: &[(u32, usize, &str)]) -> OsString {
    let source = folder.join("stand_in_vulkan.c");
    fs::write(&source, include_str!("stand_in_vulkan.c")).unwrap();
    let manifests = gpus.iter().map(|(vendor, number, driver)| {
        let library = folder.join(format!("{driver}{number}.so"));
        let mut compiler = Command::new("cc");
        compiler.args([format!("-DVENDOR={vendor}"), format!("-DNUMBER={number}")]);
        compiler.arg(format!("-DDRIVER=\"{driver}\""));
        compiler.args(["-shared", "-fPIC", "-o"]).args([&library, &source]).arg("-ldl");
        let status = compiler.status().expect("cc starts");
        assert!(status.success(), "`cargo xtask test` installs Vulkan's headers");
        let manifest = library.with_extension("json");
        let driver = json!({ "library_path": library, "api_version": "1.3.0" });
        fs::write(&manifest, json!({ "file_format_version": "1.0.0", "ICD": driver }).to_string())
            .unwrap();
        manifest
    });
    std::env::join_paths(manifests).unwrap()
}
