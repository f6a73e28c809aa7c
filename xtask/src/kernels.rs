//! Compiles `kernels/` to the PTX that `conv-cuda` and `graph-cuda` embed, and sees what that takes
//! of a GPU.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::generated::Generated;
use crate::process::{Run, in_root};
use crate::python::python;
use crate::target;

pub const PTX: [Generated; 2] = [
    Generated { sources: "kernels", included: &[], outputs: "crates/conv-cuda/ptx" },
    Generated {
        sources: "kernels/transformer",
        included: &["kernels"],
        outputs: "crates/graph-cuda/ptx",
    },
];

/// A later compiler's PTX would need a later driver.
const PACKAGES: [&str; 2] = ["nvidia-cuda-nvrtc-cu12==12.0.140", "nvidia-cuda-nvcc-cu12==12.0.140"];
const GPUS: [&str; 3] = ["sm_80", "sm_86", "sm_90"];

/// With the user's `nvcc` and the `ptxas` beside it, or else with NVIDIA's pinned compiler.
pub fn compile(nvcc: Option<&Path>) -> Result<()> {
    let ptxas = match nvcc {
        Some(nvcc) => nvcc.with_file_name("ptxas"),
        None => fetched()?.join("cuda_nvcc/bin/ptxas"),
    };
    let mut table =
        format!("{:<24}{:<8}{:>10}{:>14}\n", "kernel", "GPU", "registers", "shared bytes");
    let mut compile = |source: &Path, ptx: &Path| {
        // All but the tensor cores' kernels also load on a V100.
        let is_named = |part| source.to_string_lossy().contains(part);
        let (architecture, gpus) = if is_named("warpgroups") {
            ("compute_90a", &["sm_90a"][..])
        } else if is_named("tf32") || is_named("tensor_cores") {
            ("compute_80", &GPUS[..])
        } else {
            ("compute_70", &GPUS[..])
        };
        match nvcc {
            Some(nvcc) => in_root(nvcc)
                .args(["--ptx", "--std=c++17", "-arch", architecture, "-o"])
                .args([ptx, source])
                .run()?,
            None => {
                let library = fetched()?.join("cuda_nvrtc/lib/libnvrtc.so.12");
                python()?
                    .arg("xtask/peers/compile_ptx.py")
                    .arg(library)
                    .arg(architecture)
                    .args([source, ptx])
                    .run()?;
            }
        }
        for gpu in gpus {
            let output = in_root(&ptxas)
                .args(["--verbose", "--gpu-name", gpu, "-o", "/dev/null"])
                .arg(ptx)
                .output();
            let output = output.with_context(|| format!("cannot start {}", ptxas.display()))?;
            let report = String::from_utf8_lossy(&output.stderr);
            ensure!(output.status.success(), "ptxas failed:\n{report}");
            table += &resources(&report, gpu)?;
        }
        Ok(())
    };
    PTX.iter().try_for_each(|ptx| ptx.make(["cu", "ptx"], &mut compile))?;
    print!("{table}");
    Ok(())
}

fn fetched() -> Result<PathBuf> {
    let folder = target()?.join("cuda-12.0");
    if !folder.join("nvidia/cuda_nvrtc").exists() {
        python()?
            .args(["-m", "pip", "install", "--quiet", "--no-deps", "--target"])
            .arg(&folder)
            .args(PACKAGES)
            .run()?;
    }
    Ok(folder.join("nvidia"))
}

/// A line for each kernel in a report of `ptxas`. Fails if one keeps anything in local memory.
fn resources(report: &str, gpu: &str) -> Result<String> {
    let line = |entry: &str| {
        let name = entry.split('\'').next().unwrap_or_default();
        let before =
            |unit| entry.split_once(unit).and_then(|(text, _)| text.split_whitespace().last());
        for unit in [" bytes stack frame", " bytes spill stores", " bytes spill loads"] {
            ensure!(
                before(unit) == Some("0"),
                "{name} does not fit the registers of {gpu}: {entry}"
            );
        }
        let registers = before(" registers").context("ptxas reports no registers")?;
        Ok(format!(
            "{name:<24}{gpu:<8}{registers:>10}{:>14}\n",
            before(" bytes smem").unwrap_or("0")
        ))
    };
    report.split("Compiling entry function '").skip(1).map(line).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_spill_fails_the_build() {
        let report = |spilt| {
            let frame =
                format!("0 bytes stack frame, {spilt} bytes spill stores, 0 bytes spill loads");
            format!(
                "Compiling entry function 'k' for 'sm_80'\n {frame}\nUsed 96 registers, 512 bytes smem"
            )
        };
        let line = super::resources(&report(0), "sm_80").unwrap();
        assert_eq!(Vec::from_iter(line.split_whitespace()), ["k", "sm_80", "96", "512"]);
        assert!(super::resources(&report(20), "sm_80").is_err());
    }
}
