//! `cargo xtask compare`: Convoy's results beside those of transformers, llama.cpp and ONNX Runtime.

use std::path::PathBuf;

use anyhow::Result;

use crate::bench::peers_folder;
use crate::llama_cpp::{self, FORMATS, FURTHER_FORMATS, source};
use crate::process::{Run, cargo};
use crate::python::{python, pytorch};
use crate::{build, photos, target};

pub fn all() -> Result<()> {
    families()?;
    onnx()?;
    let formats = FORMATS
        .into_iter()
        .chain(["Q4_1", "Q5_0", "Q5_1", "Q5_K_M", "Q6_K"])
        .chain(FURTHER_FORMATS);
    let models =
        FORMATS.into_iter().map(llama_cpp::real_model).chain(formats.map(llama_cpp::mixture));
    let models =
        models.chain([llama_cpp::by_its_converter("HuggingFaceTB", "SmolLM3-3B", "Q4_K_M")]);
    let (models, text) = (models.collect::<Result<Vec<_>>>()?, llama_cpp::licences()?);
    python()?.arg("xtask/peers/check_llm.py").args([build()?, source()?, text]).args(models).run()
}

/// The logits of a made-up model of each family, and the text of each chat template.
pub fn families() -> Result<()> {
    llama_cpp::programs()?;
    cargo("build --locked --release --package convoy-llm --examples").run()?;
    let (examples, folder) = (target()?.join("release/examples"), peers_folder()?.join("families"));
    pytorch()?.arg("xtask/peers/made_up_families.py").arg(source()?).arg(&folder).run()?;
    python()?
        .arg("xtask/peers/check_families.py")
        .args([examples.join("logits"), folder, build()?, "vulkan".into()])
        .run()?;

    let [model, templates] =
        ["ggml-vocab-llama-spm.gguf", "templates"].map(|it| format!("models/{it}"));
    let arguments = [examples.join("chat_text"), source()?.join(model), source()?.join(templates)];
    pytorch()?.arg("xtask/peers/check_templates.py").args(arguments).run()
}

/// ONNX's node tests, an export of each family, and real models.
pub fn onnx() -> Result<()> {
    let convoy = build()?;
    python()?.arg("xtask/peers/check_onnx_nodes.py").arg(&convoy).run()?;
    let mut check = python()?;
    check.arg("xtask/peers/check_onnx.py").arg(&convoy).args(exported("families")?);
    check.arg("Xenova/all-MiniLM-L6-v2").run()?;
    pytorch()?.arg("xtask/peers/check_vision.py").arg(convoy).arg(photos::samples()?).run()
}

pub fn w2v() -> Result<()> {
    crate::python::fasttext()?
        .arg("xtask/peers/check_w2v.py")
        .arg(build()?)
        .arg(crate::corpus::corpus()?.shuffled)
        .run()
}

/// The ONNX files of a `set` that `export_onnx.py` knows, by their names.
pub fn exported(set: &str) -> Result<Vec<PathBuf>> {
    let folder = peers_folder()?.join(format!("onnx-{set}"));
    pytorch()?.arg("xtask/peers/export_onnx.py").arg(&folder).arg(set).run()?;
    let paths = folder.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|it| it == "onnx"));
    paths.sort();
    Ok(paths)
}
