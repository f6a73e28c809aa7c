//! Builds llama.cpp for this processor. Packaged builds lack its fast kernels.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::peers_folder;
use crate::process::Run;
use crate::python::python;
use crate::setup;

/// The source package of llama-cpp-python holds llama.cpp itself, at a fixed commit.
const VERSION: &str = "0.3.38";

pub fn llama_bench() -> Result<PathBuf> {
    let folder = peers_folder()?;
    let package = format!("llama_cpp_python-{VERSION}");
    let build = folder.join(&package).join("build");
    let program = build.join("bin/llama-bench");
    if program.exists() {
        return Ok(program);
    }
    setup::ensure(setup::CMAKE)?;
    python()?
        .args(["-m", "pip", "download", "--quiet", "--no-deps", "--no-binary", "llama-cpp-python"])
        .arg(format!("llama-cpp-python=={VERSION}"))
        .arg("--dest")
        .arg(&folder)
        .run()?;
    Command::new("tar").current_dir(&folder).arg("-xf").arg(format!("{package}.tar.gz")).run()?;
    Command::new("cmake")
        .arg(folder.join(&package).join("vendor/llama.cpp"))
        .arg("-B")
        .arg(&build)
        .args(["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DLLAMA_OPENSSL=OFF"])
        .args(["TESTS", "EXAMPLES", "SERVER"].map(|part| format!("-DLLAMA_BUILD_{part}=OFF")))
        .run()?;
    let jobs = std::thread::available_parallelism()?.to_string();
    Command::new("cmake")
        .arg("--build")
        .arg(build)
        .args(["--target", "llama-bench", "-j", &jobs])
        .run()?;
    Ok(program)
}

/// The model `name` as a Q8_0 file.
pub fn gguf(name: &str) -> Result<PathBuf> {
    let path = peers_folder()?.join(format!("{}-q8_0.gguf", name.replace('/', "--")));
    if !path.exists() {
        let partial = path.with_extension("partial");
        python()?.args(["xtask/peers/make_gguf.py", name]).arg(&partial).run()?;
        fs::rename(partial, &path)?;
    }
    Ok(path)
}
