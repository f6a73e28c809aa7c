//! The compiled shaders of `shaders/transformer/`, and their specialization constants.
#![expect(unsafe_code)]

use graph_gpu::{Form, Kernel};
use vulkan::{Algorithm, Constant, Device, Error};

use crate::tuning::Tuning;

macro_rules! spirv {
    ($name:literal) => {
        &include_bytes!(concat!("../spirv/", $name, ".spv"))[..]
    };
}

/// # Safety
///
/// In no dispatch does it reach outside its tensors.
pub(crate) unsafe fn compile(
    device: &Device,
    tuning: &Tuning,
    kernel: Kernel,
) -> Result<Algorithm, Error> {
    let mut constants = vec![(0, tuning.threads(kernel))];
    let mut reducing = |plain, with_subgroups| {
        constants.extend(tuning.lanes(kernel).map(|lanes| (1, lanes)));
        if tuning.lanes(kernel).is_some() { with_subgroups } else { plain }
    };
    let number = |format| Kernel::number_of(format) as usize;
    let (spirv, own) = match kernel {
        Kernel::Rowwise => (spirv!("rowwise"), vec![]),
        Kernel::Embed(format) => (spirv!("embed"), vec![number(format)]),
        Kernel::Prepare => (reducing(spirv!("prepare"), spirv!("prepare.subgroups")), vec![]),
        Kernel::Gemv(format, tokens) => {
            let spirv = match tuning.gemv_form(format) {
                Form::Bytes => reducing(spirv!("gemv.byte_dot"), spirv!("gemv.subgroups.byte_dot")),
                _ => reducing(spirv!("gemv"), spirv!("gemv.subgroups")),
            };
            let ahead = tuning.gemv_slabs_ahead(format, tokens);
            (spirv, vec![number(format), tokens, tuning.gemv_rows(), ahead])
        }
        Kernel::Gemm(format, _) => {
            let spirv = match tuning.gemm_form(format) {
                Form::Bytes => spirv!("gemm.byte_dot"),
                Form::Halves => spirv!("gemm.half_floats"),
                _ => spirv!("gemm"),
            };
            (spirv, vec![number(format)])
        }
        Kernel::StoreKv => (spirv!("store_kv"), vec![]),
        Kernel::Attention { queries, head_dim } => {
            let spirv = reducing(spirv!("attention"), spirv!("attention.subgroups"));
            (spirv, vec![queries, head_dim.div_ceil(8)])
        }
        Kernel::MergeSplits => (spirv!("merge_splits"), vec![]),
        Kernel::Route => (spirv!("route"), vec![]),
        Kernel::CausalConvolution => (spirv!("causal_convolution"), vec![]),
        Kernel::DeltaRule => (spirv!("delta_rule"), vec![]),
        Kernel::ArrayElements => (spirv!("array_elements"), vec![]),
        Kernel::ArrayRows => (spirv!("array_rows"), vec![]),
        Kernel::ArrayProduct => (spirv!("array_product"), vec![]),
        other => unreachable!("{other:?} is of a later graph-gpu"),
    };
    let constants = constants.into_iter().chain((2..).zip(own));
    let constants = Vec::from_iter(constants.map(|(id, value)| (id, Constant::U32(value as u32))));
    // SAFETY: `cargo xtask build` has validated the module, and the rest is the caller's duty.
    unsafe { Algorithm::new(device, spirv, &constants) }
}
