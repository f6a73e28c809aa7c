//! Adds up four pixels on each NVIDIA GPU, or says why there is none.
#![expect(clippy::print_stdout)]

use convoy_conv_cuda::conv::{Backend, Geometry, Layer, Shape};
use convoy_conv_cuda::{CudaBackend, Gpu, Precision};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let shape = Shape::new([1, 1, 2, 2], [1, 1, 2, 2], Geometry::default())?;
    for gpu in Gpu::all()? {
        let mut backend = CudaBackend::new(&gpu, Precision::F32)?;
        let (plan, mut sum) = (backend.plan(&Layer::new(shape, &[1.0; 4])?)?, [0.0]);
        backend.convolve_host(&plan, &[1.0, 2.0, 3.0, 4.0], &mut sum)?;
        println!("{sum:?} on {gpu}");
    }
    Ok(())
}
