//! Compiles `shaders/` to the SPIR-V that `conv-vulkan` embeds.

use anyhow::Result;

use crate::generated::Generated;
use crate::process::{Run, in_root};
use crate::setup;

pub const SPIRV: Generated = Generated { sources: "shaders", outputs: "crates/conv-vulkan/spirv" };

pub fn compile() -> Result<()> {
    setup::ensure(setup::SHADERS)?;
    SPIRV.make(["comp", "spv"], |source, module| {
        in_root("glslc")
            .args(["-O", "-Werror", "--target-env=vulkan1.1", "-o"])
            .args([module, source])
            .run()?;
        in_root("spirv-val").args(["--target-env", "vulkan1.1"]).arg(module).run()
    })
}
