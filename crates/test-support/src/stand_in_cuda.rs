//! Builds the stand-in CUDA driver of `stand_in_cuda/`, whose `driver.cpp` lists its settings.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Set in a process that has been given the stand-in.
pub const IS_IN_USE: &str = "STAND_IN_GPUS";

/// Gives `command` the stand-in with so many `gpus`, in the place of any real driver.
pub fn give_to(command: &mut Command, gpus: usize) -> &mut Command {
    let others = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = [built()].into_iter().chain(std::env::split_paths(&others));
    command.env("LD_LIBRARY_PATH", std::env::join_paths(folders).expect("no path has a colon"));
    command.env(IS_IN_USE, gpus.to_string()).env_remove("CUDA_VISIBLE_DEVICES")
}

/// Runs the calling test again, with the stand-in and these settings, and asserts that it passes.
pub fn rerun_this_test<'a>(settings: impl IntoIterator<Item = (&'a str, &'a str)>) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]);
    let output = give_to(&mut command, 1).envs(settings).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("1 passed"), "{command:?}, {}: {text}", output.status);
}

/// The folder that has it, beside the test program. Tests in any process share one build.
pub fn built() -> PathBuf {
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("stand_in_cuda");
    let kernels = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../kernels");
    let folders = [&own, &kernels, &kernels.join("transformer")];
    let entries = folders.into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    let mut sources = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    sources.retain(|path| path.is_file());
    sources.sort();
    let mut hasher = DefaultHasher::new();
    sources.iter().for_each(|path| fs::read(path).unwrap().hash(&mut hasher));

    let program = std::env::current_exe().unwrap();
    let folder = program.with_file_name(format!("stand-in-cuda-{:x}", hasher.finish()));
    fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    let (draft, library) = (folder.join("draft"), folder.join("libcuda.so.1"));
    if !library.exists() {
        sources.retain(|path| path.extension().is_some_and(|kind| kind == "cu" || kind == "cpp"));
        let mut compiler = Command::new("c++");
        // Fortified `longjmp` refuses to change stacks.
        compiler
            .args("-std=c++17 -O2 -shared -fPIC -fno-strict-aliasing -U_FORTIFY_SOURCE".split(' '));
        compiler
            .args(["-Wl,-Bsymbolic", "-Wl,-z,nodelete", "-x", "c++", "-include"])
            .arg(own.join("device.h"));
        compiler.arg("-I").arg(kernels).args(sources).arg("-o").arg(&draft).arg("-ldl");
        let status = compiler.status().expect("c++ did not start: `cargo xtask test` installs it");
        assert!(status.success(), "the stand-in driver does not compile");
        fs::rename(draft, library).unwrap();
    }
    folder
}
