//! Mesa's software driver for Vulkan.

use std::fs;
use std::process::{Command, Output};

use tempfile::TempDir;

/// Runs `command` with so many copies of lavapipe as its only Vulkan devices. The validation layer
/// writes to standard output, so any message of it spoils the JSON there.
pub fn output(command: &mut Command, count: usize) -> Output {
    let lavapipe = format!("/usr/share/vulkan/icd.d/lvp_icd.{}.json", std::env::consts::ARCH);
    let drivers = TempDir::new().unwrap();
    let copies = (0..count.max(1)).map(|copy| drivers.path().join(format!("{copy}.json")));
    for copy in copies.clone().take(count) {
        fs::copy(&lavapipe, copy).expect("`cargo xtask test` installs lavapipe");
    }
    command.env("VK_ICD_FILENAMES", std::env::join_paths(copies).unwrap());
    command.env("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation");
    command.env("VK_LAYER_ENABLES", "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT");
    crate::mpirun::output(command)
}
