//! Shows what the passes make of a layer: `cargo run -p convoy-arrays --example fused_layer`.
#![expect(clippy::print_stdout)]

use std::error::Error;

use convoy_arrays::graph::{Processor, conv, cpu_kernels::Isa, sched::Pool};
use convoy_arrays::{Binary, Curve, Element, Network, Trace, Unary};

fn main() -> Result<(), Box<dyn Error>> {
    let (isa, mut trace) = (Isa::from_env()?, Trace::new());
    let x = trace.input(&[1, 2], Element::Float)?;
    let weights = trace.floats(&[2, 3], vec![1.0, 0.0, 1.0, 0.0, 1.0, 1.0])?;
    let sums = trace.matmul(&x, &weights)?;
    let biased = trace.with_number(Binary::Add, &sums, 0.5)?;
    let gates = trace.unary(Unary::Curve(Curve::Sigmoid), &biased)?;
    let y = trace.binary(Binary::Multiply, &biased, &gates)?;

    let cpu = conv::Cpu::new(Pool::new(1.try_into()?)?, isa);
    let mut network = Network::new(&trace.finish(vec![y])?, Processor::new(cpu, None), 1)?;
    network.run(1, &[&[1.0, -2.0]])?;
    println!("{network}{:?}", network.output(0));
    Ok(())
}
