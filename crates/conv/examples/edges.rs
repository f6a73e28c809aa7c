//! Finds the vertical edge in a small image, with a Sobel filter.
#![expect(clippy::print_stdout)]

use convoy_conv::cpu_kernels::Isa;
use convoy_conv::sched::Pool;
use convoy_conv::{Backend, Cpu, Geometry, Layer, Shape};

const SOBEL: [f32; 9] = [-1.0, 0.0, 1.0, -2.0, 0.0, 2.0, -1.0, 0.0, 1.0];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let image = [0.0, 0.0, 0.0, 1.0, 1.0, 1.0].repeat(5);
    let shape = Shape::new([1, 1, 5, 6], [1, 1, 3, 3], Geometry::default())?;
    let mut cpu = Cpu::new(Pool::new(std::thread::available_parallelism()?)?, Isa::from_env()?);
    let plan = cpu.plan(&Layer::new(shape, &SOBEL)?)?;

    let mut edges = vec![0.0; shape.output().values()];
    cpu.convolve_host(&plan, &image, &mut edges)?;
    edges.chunks(shape.output().width).for_each(|row| println!("{row:?}"));
    Ok(())
}
