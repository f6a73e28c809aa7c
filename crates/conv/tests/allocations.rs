//! Running a plan again allocates nothing.

use convoy_conv::{Algorithm, Backend, Cpu, Geometry, Layer, Shape};
use test_support::allocations::CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new();

#[test]
fn a_second_run_allocates_nothing() {
    let shape = Shape::new([2, 20, 30, 30], [20, 20, 3, 3], Geometry::default()).unwrap();
    let (input, mut output) =
        (vec![1.0; shape.input().values()], vec![0.0; shape.output().values()]);
    for algorithm in [Algorithm::Direct, Algorithm::Winograd, Algorithm::Fourier] {
        let pool = sched::Pool::new(1.try_into().unwrap()).unwrap();
        let mut cpu =
            Cpu::new(pool, cpu_kernels::Isa::from_env().unwrap()).with_algorithm(algorithm);
        let plan = cpu.plan(&Layer::new(shape, &[1.0; 3600]).unwrap()).unwrap();
        let mut run = || cpu.convolve_host(&plan, &input, &mut output).unwrap();
        run();
        assert_eq!(ALLOCATOR.during(run), 0, "{algorithm}");
    }
}
