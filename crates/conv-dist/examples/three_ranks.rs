//! Shares a batch among three ranks, and prints how many images each took.
#![expect(clippy::print_stdout)]

use convoy_conv_dist::comm::{Comm, Rank, threads};
use convoy_conv_dist::conv::cpu_kernels::Isa;
use convoy_conv_dist::conv::sched::Pool;
use convoy_conv_dist::conv::{Cpu, Geometry, Layer, Shape};
use convoy_conv_dist::{BoxedError, Device, Follower, Leader};

fn main() -> Result<(), BoxedError> {
    threads::Job::new(3.try_into()?).run(run_rank)?;
    Ok(())
}

fn run_rank(comm: &Comm) -> Result<(), BoxedError> {
    let cpu = Cpu::new(Pool::new(comm.core_share()?.threads)?, Isa::from_env()?);
    let devices = vec![Device::new(cpu)];
    if comm.rank() != Rank::ROOT {
        return Ok(Follower::new(comm, devices)?.run()?);
    }
    let shape = Shape::new([48, 8, 64, 64], [1, 8, 3, 3], Geometry::default())?;
    let (input, mut output) =
        (vec![1.0; shape.input().values()], vec![0.0; shape.output().values()]);
    let mut leader = Leader::new(comm, &Layer::new(shape, &[1.0; 72])?, devices)?;
    let report = leader.run_in_memory(&input, &mut output)?;
    println!("the first sum is {}, and the ranks took {:?} images", output[0], report.images);
    Ok(())
}
