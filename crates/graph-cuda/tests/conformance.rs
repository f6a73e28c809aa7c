//! The suite on a real GPU if there is one, and else on the stand-in driver. And what only the
//! stand-in can show: that a wrong kernel, a full GPU and a failed call are errors.

use std::sync::Arc;

use conv_cuda::{CudaBackend, Gpu, Precision};
use convoy_graph_cuda::CudaGpu;
use graph::conformance::{Case, F16_SLACK, cases, network_cases};
use graph::cpu_kernels::{Isa, WeightFormat};
use graph::sched::Pool;
use graph::{Accelerator, Device, Graph, Parameter, Program};
use test_support::{is_thin, stand_in_cuda};

fn all_cases() -> Vec<Case> {
    cases(Isa::from_env().unwrap())
}

fn count_passed(cases: &[Case], device: &mut dyn Device, slack: f64) -> usize {
    let check = |case: &Case| {
        case.check(device, slack).unwrap_or_else(|failure| panic!("{case}: {failure}"))
    };
    cases.iter().filter_map(check).count()
}

/// Without one, the test has been run again on the stand-in.
fn any_gpu() -> Option<Gpu> {
    match Gpu::all() {
        Ok(mut gpus) => return Some(gpus.swap_remove(0)),
        Err(error) if std::env::var_os(stand_in_cuda::IS_IN_USE).is_some() => panic!("{error}"),
        Err(_) => stand_in_cuda::rerun_this_test([]),
    }
    None
}

/// Likewise, once with each value of one of the stand-in's settings. It returns the value at hand.
fn stand_in_with(setting: &str, values: &[&str]) -> Option<(Box<dyn Device>, String)> {
    if let Ok(value) = std::env::var(setting) {
        return Some((CudaGpu::open(&Gpu::all().unwrap()[0]).unwrap().device().unwrap(), value));
    }
    values.iter().for_each(|value| stand_in_cuda::rerun_this_test([(setting, *value)]));
    None
}

#[test]
fn images_are_right_in_both_precisions() {
    let Some(gpu) = any_gpu() else { return };
    let rounding = gpu.has_tf32().then_some((Precision::Tf32, Precision::Tf32.tolerance()));
    for (precision, slack) in [(Precision::F32, 0.0)].into_iter().chain(rounding) {
        let mut device =
            convoy_graph_cuda::device(CudaBackend::new(&gpu, precision).unwrap()).unwrap();
        assert_eq!(count_passed(&all_cases(), &mut device, slack), 9);
        for case in network_cases(Isa::from_env().unwrap()) {
            let outcome = case.check(&mut device, slack);
            assert!(matches!(outcome, Ok(Some(_))), "{case}: {outcome:?}");
        }
    }
}

#[test]
fn transformers_are_right() {
    let Some(gpu) = any_gpu() else { return };
    let mut device = CudaGpu::open(&gpu).unwrap().device().unwrap();
    // The stand-in is slow, so CI has only every third format.
    let formats = Vec::from_iter(WeightFormat::ALL.iter().step_by(if is_thin() { 3 } else { 1 }));
    let mut cases = all_cases();
    cases.retain(|case| match case.to_string().split_once(" in ") {
        Some((_, name)) => formats.iter().any(|format| format.to_string() == name),
        None => true,
    });
    assert_eq!(count_passed(&cases, &mut *device, F16_SLACK), 12 + 2 * formats.len());
}

fn case_named(name: &str) -> Case {
    all_cases().into_iter().find(|case| case.to_string() == name).unwrap()
}

/// They have a product of their own, and their kernels overlap.
#[test]
fn the_h100_and_its_successors_are_right() {
    let Some((mut device, _)) = stand_in_with("STAND_IN_CAPABILITY", &["90", "100"]) else {
        return;
    };
    for format in ["BF16", "Q8_0", "Q6_K", "MXFP4"] {
        let case = case_named(&format!("products in {format}"));
        assert!(case.check(&mut *device, F16_SLACK).unwrap().is_some());
    }
}

#[test]
fn a_gpu_without_those_tensor_cores_does_without() {
    let Some((mut device, _)) = stand_in_with("STAND_IN_CAPABILITY", &["70"]) else { return };
    for name in ["products in F16", "attention", "long attention", "sliding attention"] {
        assert!(case_named(name).check(&mut *device, 0.0).unwrap().is_some());
    }
}

#[test]
fn a_broken_kernel_of_each_kind_fails_the_self_check() {
    const KERNELS: [(&str, &str); 16] = [
        ("route", "experts in Q4_0"),
        ("gemv_small_levels_1", "experts in MXFP4"),
        ("causal_convolution", "recurrent layers"),
        ("delta_rule", "recurrent layers"),
        ("rowwise", "elementwise"),
        ("prepare", "norms"),
        ("store_kv", "long attention"),
        ("attention_to_64", "long attention"),
        ("attention_to_128", "attention over heads of 100"),
        ("attention_to_256", "attention over heads of 202"),
        ("merge_splits", "long attention"),
        ("embed", "products in Q4_0"),
        ("gemv_q4_0_1", "products in Q4_0"),
        ("gemv_q4_0_4", "products in Q4_0"),
        ("gemm_q4_0_32", "products in Q4_0"),
        ("gemm_q4_0_64", "products in Q4_0"),
    ];
    let Some((mut device, broken)) = stand_in_with("STAND_IN_BREAK", &KERNELS.map(|it| it.0))
    else {
        return;
    };
    let (_, name) = KERNELS.into_iter().find(|&(kernel, _)| kernel == broken).unwrap();
    let error = case_named(name).check(&mut *device, F16_SLACK).unwrap_err().to_string();
    assert!(error.starts_with("GPU 0 (Stand-in GPU): the kernels for "), "{error}");
    assert!(error.contains("failed their self-check"), "{error}");
}

#[test]
fn a_broken_kernel_for_arrays_fails_the_self_check() {
    if stand_in_with("STAND_IN_BREAK", &["array_elements", "array_rows", "array_product"]).is_some()
    {
        let backend = CudaBackend::new(&Gpu::all().unwrap()[0], Precision::F32).unwrap();
        let case = network_cases(Isa::from_env().unwrap()).pop().unwrap();
        let error = case.check(&mut convoy_graph_cuda::device(backend).unwrap(), 0.0).unwrap_err();
        assert!(error.to_string().contains("failed their self-check"), "{error}");
    }
}

/// Adds a bias of so many `columns`, a hundred times.
fn run_on(device: Box<dyn Device>, columns: usize) -> Result<(), graph::Error> {
    let (mut graph, mut pool) =
        (Graph::new(Isa::from_env().unwrap()), Pool::new(1.try_into().unwrap()).unwrap());
    let rows = graph.rows(1);
    let input = graph.input(rows, columns);
    let sum = graph
        .add_bias(input, Parameter::new("bias", [1, columns], Arc::new(vec![1.0; columns])))?;
    graph.keep(sum);
    let mut program = Program::new(graph, vec![device], &mut pool)?;
    (0..100).try_for_each(|_| program.run(&mut pool))
}

#[test]
fn a_full_gpu_is_an_error() {
    let Some((device, _)) = stand_in_with("STAND_IN_MEMORY", &["4000000"]) else { return };
    assert_eq!(
        run_on(device, 1 << 20).unwrap_err().to_string(),
        "GPU 0 (Stand-in GPU) failed to find memory: cuMemAlloc failed with CUDA_ERROR_OUT_OF_MEMORY"
    );
}

#[test]
fn a_gpu_that_is_lost_on_the_way_is_an_error() {
    let failures = ["cuGraphLaunch:50", "cuStreamQuery:90", "cuMemcpyDtoHAsync:90"];
    let Some((device, failure)) = stand_in_with("STAND_IN_FAIL", &failures) else { return };
    let error = run_on(device, 4).unwrap_err().to_string();
    assert!(error.contains(failure.split(':').next().unwrap()), "{error}");
}
