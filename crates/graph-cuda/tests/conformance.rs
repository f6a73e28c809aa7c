//! The suite on a real GPU if there is one, and else on the stand-in driver.

use conv_cuda::{CudaBackend, Gpu, Precision};
use graph::conformance::cases;
use graph::cpu_kernels::Isa;
use test_support::stand_in_cuda;

#[test]
fn all_that_it_claims_is_right_in_both_precisions() {
    let gpu = match Gpu::all() {
        Ok(mut gpus) => gpus.swap_remove(0),
        Err(error) if std::env::var_os(stand_in_cuda::IS_IN_USE).is_some() => panic!("{error}"),
        Err(_) => return stand_in_cuda::rerun_this_test([]),
    };
    let rounding = gpu.has_tf32().then_some((Precision::Tf32, Precision::Tf32.tolerance()));
    for (precision, slack) in [(Precision::F32, 0.0)].into_iter().chain(rounding) {
        let mut device = convoy_graph_cuda::device(CudaBackend::new(&gpu, precision).unwrap());
        let passed = cases(Isa::from_env().unwrap()).into_iter().filter_map(|case| {
            case.check(&mut device, slack).unwrap_or_else(|failure| panic!("{case}: {failure}"))
        });
        assert_eq!(passed.count(), 7);
    }
}
