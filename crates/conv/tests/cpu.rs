//! The CPU backend, through its public face.

use convoy_conv::conformance::{self, Case, Failure};
use convoy_conv::{Algorithm, Backend, Cpu, Error, Geometry, Layer, Shape};
use cpu_kernels::Isa;
use sched::Pool;

fn cpu(isa: Isa, threads: usize) -> Cpu {
    Cpu::new(Pool::new(threads.try_into().unwrap()).unwrap(), isa)
}

fn shape(input: [usize; 4], filter: [usize; 4], padding: usize) -> Shape {
    let geometry = Geometry::default().with_padding([padding; 2]).with_groups(input[1] / filter[1]);
    Shape::new(input, filter, geometry).unwrap()
}

#[test]
fn every_instruction_set_conforms() {
    for isa in Isa::available() {
        let mut cpu = cpu(isa, 2);
        for case in conformance::cases() {
            case.check(&mut cpu).unwrap_or_else(|failure| panic!("{case} on {isa}: {failure}"));
        }
    }
}

#[test]
fn every_algorithm_conforms_where_it_applies() {
    use Algorithm::*;
    for algorithm in [Direct, Pointwise, Depthwise, Winograd, Fourier] {
        let mut cpu = cpu(Isa::from_env().unwrap(), 3).with_algorithm(algorithm);
        let applies = |case: &&Case| match case.check(&mut cpu) {
            Ok(_) => case.to_string().starts_with("convolution"),
            Err(Failure::Backend(Error::NotApplicable(_))) if algorithm != Direct => false,
            Err(failure) => panic!("{case} by {algorithm}: {failure}"),
        };
        assert!(conformance::cases().iter().filter(applies).count() >= 6, "{algorithm}");
    }
}

#[test]
fn the_estimates_pick_the_algorithm_with_far_fewer_operations() {
    for isa in Isa::available() {
        for (shape, expected) in [
            (shape([8, 64, 56, 56], [64, 64, 3, 3], 1), Algorithm::Winograd),
            (shape([2, 32, 128, 128], [32, 32, 16, 16], 0), Algorithm::Fourier),
            (shape([8, 256, 14, 14], [256, 256, 1, 1], 0), Algorithm::Pointwise),
            (shape([8, 512, 7, 7], [512, 1, 3, 3], 1), Algorithm::Depthwise),
            (shape([1, 1, 512, 512], [1, 1, 3, 3], 1), Algorithm::Direct),
        ] {
            let filters = vec![0.0; shape.filter().iter().product()];
            let plan = cpu(isa, 2).plan(&Layer::new(shape, &filters).unwrap()).unwrap();
            assert_eq!(plan.algorithm(), expected, "{shape} on {isa}");
        }
    }
}

#[test]
fn a_transform_that_overflows_is_computed_again() {
    let shape = shape([1, 1, 8, 8], [1, 1, 3, 3], 0);
    for algorithm in [Algorithm::Winograd, Algorithm::Fourier] {
        let mut cpu = cpu(Isa::from_env().unwrap(), 1).with_algorithm(algorithm);
        let plan =
            cpu.plan(&Layer::new(shape, &[0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0]).unwrap());
        let mut output = [0.0; 36];
        cpu.convolve_host(&plan.unwrap(), &[3e38; 64], &mut output).unwrap();
        assert_eq!(output, [3e38; 36], "{algorithm}");
    }
}

#[test]
fn the_largest_strides_paddings_and_dilations_are_planned() {
    let most = i32::MAX as usize;
    for (stride, padding, dilation) in
        [(most, 0, 1), (most, most, 1), (most, most, most), (1, most, most)]
    {
        let geometry = Geometry::default()
            .with_stride([stride; 2])
            .with_padding([padding; 2])
            .with_dilation([dilation; 2]);
        let shape = Shape::new([2, 1, 5, 6], [1, 1, 3, 3], geometry).unwrap();
        Case::convolution(shape, true).check(&mut cpu(Isa::from_env().unwrap(), 2)).unwrap();
    }
}
