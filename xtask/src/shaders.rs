//! Compiles `shaders/` to the SPIR-V that `conv-vulkan` and `graph-vulkan` embed.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::generated::Generated;
use crate::process::{Run, in_root};
use crate::{root, setup};

pub const SPIRV: [Generated; 2] = [
    Generated { sources: "shaders", included: &[], outputs: "crates/conv-vulkan/spirv" },
    Generated {
        sources: "shaders/transformer",
        included: &["kernels/transformer"],
        outputs: "crates/graph-vulkan/spirv",
    },
];

pub fn compile() -> Result<()> {
    setup::ensure(setup::SHADERS)?;
    SPIRV.iter().try_for_each(|spirv| spirv.make(["comp", "spv"], with_its_variants))
}

/// A line such as `// variants: a a+b` also asks for `NAME.a.spv` with the macro `A`, and for
/// `NAME.a.b.spv` with both.
fn with_its_variants(source: &Path, module: &Path) -> Result<()> {
    let text = fs::read_to_string(root().join(source))?;
    let listed = text.lines().filter_map(|line| line.strip_prefix("// variants: "));
    let variants = listed.flat_map(|line| line.split(' ')).map(|it| Vec::from_iter(it.split('+')));
    for features in [Vec::new()].into_iter().chain(variants) {
        let module = module.with_extension([&features[..], &["spv"]].concat().join("."));
        in_root("glslc")
            .args(features.iter().map(|feature| format!("-D{}", feature.to_uppercase())))
            .args(["-O", "-Werror", "--target-env=vulkan1.1", "-o"])
            .args([&module, source])
            .run()?;
        in_root("spirv-val").args(["--target-env", "vulkan1.1"]).arg(module).run()?;
    }
    Ok(())
}
