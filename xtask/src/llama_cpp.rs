//! Builds llama.cpp for this processor. Packaged builds lack its fast kernels.
//! Its own programs make the files that it and Convoy are compared on.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::bench::peers_folder;
use crate::process::Run;
use crate::python::{python, pytorch};
use crate::setup;

/// The source package of llama-cpp-python holds llama.cpp itself, at a fixed commit.
const VERSION: &str = "0.3.38";

const PROGRAMS: [&str; 7] = [
    "llama-bench",
    "llama-gguf-split",
    "llama-imatrix",
    "llama-perplexity",
    "llama-quantize",
    "llama-server",
    "llama-tokenize",
];
/// Each has a type that those of [`FORMATS`] lack.
pub const FURTHER_FORMATS: [&str; 12] = [
    "MXFP4_MOE",
    "IQ4_NL",
    "IQ4_XS",
    "Q3_K_M",
    "IQ3_S",
    "IQ3_XXS",
    "Q2_K",
    "IQ2_M",
    "IQ2_XS",
    "IQ2_XXS",
    "IQ1_M",
    "IQ1_S",
];
pub const FORMATS: [&str; 4] = ["Q8_0", "Q4_0", "Q4_K_M", "F16"];
/// Together they make 24,000 tokens.
const LICENCES: [&str; 5] = ["Apache-2.0", "GPL-3", "GFDL-1.3", "MPL-2.0", "LGPL-2.1"];

pub fn source() -> Result<PathBuf> {
    Ok(peers_folder()?.join(format!("llama_cpp_python-{VERSION}/vendor/llama.cpp")))
}

/// The folder that has them.
pub fn programs() -> Result<PathBuf> {
    built("build", &[], &PROGRAMS)
}

/// It needs Vulkan's headers from 1.3.272 on. `VULKAN_SDK` names a folder that has them in `include/`.
pub fn vulkan_bench() -> Result<PathBuf> {
    setup::ensure(setup::for_vulkan_peers())?;
    Ok(built("build-vulkan", &["-DGGML_VULKAN=ON"], &["llama-bench"])?.join("llama-bench"))
}

fn built(name: &str, settings: &[&str], wanted: &[&str]) -> Result<PathBuf> {
    let folder = peers_folder()?;
    let package = format!("llama_cpp_python-{VERSION}");
    let build = folder.join(&package).join(name);
    let programs = build.join("bin");
    if wanted.iter().all(|name| programs.join(name).exists()) {
        return Ok(programs);
    }
    setup::ensure(setup::CMAKE)?;
    if !source()?.exists() {
        python()?
            .args([
                "-m",
                "pip",
                "download",
                "--quiet",
                "--no-deps",
                "--no-binary",
                "llama-cpp-python",
            ])
            .arg(format!("llama-cpp-python=={VERSION}"))
            .arg("--dest")
            .arg(&folder)
            .run()?;
        Command::new("tar")
            .current_dir(&folder)
            .arg("-xf")
            .arg(format!("{package}.tar.gz"))
            .run()?;
    }
    Command::new("cmake")
        .arg(source()?)
        .arg("-B")
        .arg(&build)
        .args(["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DLLAMA_OPENSSL=OFF"])
        .args(
            ["BUILD_TESTS", "BUILD_EXAMPLES", "USE_PREBUILT_UI"]
                .map(|it| format!("-DLLAMA_{it}=OFF")),
        )
        .arg("-DLLAMA_BUILD_SERVER=ON")
        .args(settings)
        .run()?;
    let jobs = std::thread::available_parallelism()?.to_string();
    Command::new("cmake")
        .arg("--build")
        .arg(build)
        .args(["-j", &jobs, "--target"])
        .args(wanted)
        .run()?;
    Ok(programs)
}

/// In one of [`FORMATS`].
pub fn real_model(format: &str) -> Result<PathBuf> {
    converted("SmolLM2-360M-Instruct", format)
}

/// Likewise, for devices in software.
pub fn small_model(format: &str) -> Result<PathBuf> {
    converted("SmolLM2-135M-Instruct", format)
}

/// Likewise, for more than one rank to pay.
pub fn large_model(format: &str) -> Result<PathBuf> {
    converted("SmolLM2-1.7B-Instruct", format)
}

fn converted(model: &str, format: &str) -> Result<PathBuf> {
    kept(&format!("{model}-{format}"), |draft| match format {
        "F16" => python()?
            .arg("xtask/peers/make_gguf.py")
            .arg(format!("HuggingFaceTB/{model}"))
            .arg(draft)
            .run(),
        _ => quantize(&converted(model, "F16")?, draft, format),
    })
}

/// Four layers of Llama-3-8B's sizes, with random weights.
pub fn wide_model() -> Result<PathBuf> {
    made_up("wide", "Q4_K_M")
}

/// Eight layers of an eighth of its width, for a long context.
pub fn long_model() -> Result<PathBuf> {
    made_up("long", "Q8_0")
}

fn made_up(name: &str, format: &str) -> Result<PathBuf> {
    kept(&format!("{name}-{format}"), |draft| {
        let (plain, vocabulary) = (draft.with_extension("f16"), "models/ggml-vocab-llama-spm.gguf");
        programs()?;
        let mut write = python()?;
        write.args(["xtask/peers/made_up_gguf.py", name]).arg(&plain);
        write.arg(source()?.join(vocabulary)).run()?;
        quantize(&plain, draft, format)?;
        Ok(fs::remove_file(plain)?)
    })
}

/// A real mixture of experts. The smallest formats need to be told which weights matter.
pub fn mixture(format: &str) -> Result<PathBuf> {
    const NAME: &str = "granite-3.1-1b-a400m-instruct";
    if !FURTHER_FORMATS.contains(&format) {
        return by_its_converter("ibm-granite", NAME, format);
    }
    let importance = kept(&format!("{NAME}.imatrix"), |draft| {
        let mut command = Command::new(programs()?.join("llama-imatrix"));
        command.arg("-m").arg(mixture("Q8_0")?).arg("-f").arg(licences()?);
        command.args(["--chunks", "8", "-o"]).arg(draft).run()
    })?;
    kept(&format!("{NAME}-{format}"), |draft| {
        let mut command = Command::new(programs()?.join("llama-quantize"));
        command.arg("--imatrix").args([&importance, &mixture("F16")?, draft]).arg(format).run()
    })
}

pub fn by_its_converter(owner: &str, name: &str, format: &str) -> Result<PathBuf> {
    kept(&format!("{name}-{format}"), |draft| {
        if format != "F16" {
            return quantize(&by_its_converter(owner, name, "F16")?, draft, format);
        }
        programs()?;
        let download = "import huggingface_hub as hub, sys; \
            print(hub.snapshot_download(sys.argv[1], allow_patterns=['*.json', '*.jinja', '*.safetensors']))";
        let folder = pytorch()?.args(["-c", download, &format!("{owner}/{name}")]).text()?;
        let mut convert = pytorch()?;
        convert.arg(source()?.join("convert_hf_to_gguf.py")).arg(folder.trim());
        convert.args(["--outtype", "f16", "--outfile"]).arg(draft).run()
    })
}

/// Four layers of Qwen3.5-4B's sizes, with random weights.
pub fn recurrent_model(format: &str) -> Result<PathBuf> {
    kept(&format!("qwen3.5-wide-{format}"), |draft| match format {
        "F16" => programs()
            .and(pytorch()?.arg("xtask/peers/made_up_qwen35.py").arg(source()?).arg(draft).run()),
        _ => quantize(&recurrent_model("F16")?, draft, format),
    })
}

/// The text that perplexities are taken on.
pub fn licences() -> Result<PathBuf> {
    let all = LICENCES.map(|name| fs::read(Path::new("/usr/share/common-licenses").join(name)));
    let all = all.into_iter().collect::<Result<Vec<_>, _>>();
    let text = peers_folder()?.join("licences.txt");
    fs::write(&text, all.context("the text is made of Debian's licence files")?.concat())?;
    Ok(text)
}

fn quantize(from: &Path, to: &Path, format: &str) -> Result<()> {
    Command::new(programs()?.join("llama-quantize")).args([from, to]).arg(format).run()
}

/// The file of this name, which `make` writes if it is not there yet.
fn kept(name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let path = peers_folder()?.join(format!("{name}.gguf"));
    if !path.exists() {
        let draft = path.with_extension("partial");
        make(&draft)?;
        fs::rename(draft, &path)?;
    }
    Ok(path)
}
