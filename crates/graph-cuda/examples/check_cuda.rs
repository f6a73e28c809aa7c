//! Runs the conformance suite on the first GPU: `cargo run -p convoy-graph-cuda --example check_cuda`.
#![expect(clippy::print_stdout)]

use convoy_graph_cuda::conv_cuda::{CudaBackend, Gpu, Precision};
use convoy_graph_cuda::graph::{conformance, cpu_kernels::Isa};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut device = convoy_graph_cuda::device(CudaBackend::new(&Gpu::all()?[0], Precision::F32)?)?;
    for case in conformance::cases(Isa::from_env()?) {
        println!("{case}: {:?}", case.check(&mut device, 0.0)?);
    }
    Ok(())
}
