//! The backend on a real GPU if there is one, and else on the stand-in driver.

use conv::conformance::{self, Case, arbitrary_case};
use conv::{Backend, Geometry, Shape};
use proptest::prelude::*;
use test_support::stand_in_cuda;

use crate::tiles::{F32_TILES, Tile};
use crate::{CudaBackend, Gpu, Precision};

/// Runs the calling test again on the stand-in, once with each list of settings, and there runs
/// `test` with that list's number.
fn on_stand_in(runs: &[&[(&str, &str)]], test: impl FnOnce(usize)) {
    if let Ok(number) = std::env::var("RUN")
        && std::env::var_os(stand_in_cuda::IS_IN_USE).is_some()
    {
        return test(number.parse().unwrap());
    }
    for (number, settings) in runs.iter().enumerate() {
        stand_in_cuda::rerun_this_test(
            settings.iter().copied().chain([("RUN", &*number.to_string())]),
        );
    }
}

fn on_any_gpu(test: impl FnOnce()) {
    if Gpu::all().is_ok() { test() } else { on_stand_in(&[&[]], |_| test()) }
}

fn backend(precision: Precision) -> CudaBackend {
    CudaBackend::new(&Gpu::all().unwrap()[0], precision).unwrap()
}

fn conforms(precision: Precision) {
    let mut backend = backend(precision);
    for tile in &backend.tiles() {
        backend.force_tile(tile).unwrap();
        for case in conformance::cases() {
            let outcome = case.within(precision.tolerance()).check(&mut backend);
            assert!(outcome.is_ok(), "{case} with {tile}: {outcome:?}");
        }
        let layer = conv::Layer::new(small_shape(1), &[0.0; 15]).unwrap();
        let plan = backend.plan(&layer).unwrap();
        assert!(backend.describe(&plan).ends_with(&format!("32_{tile}")));
    }
}

fn small_shape(batch: usize) -> Shape {
    Shape::new([batch, 3, 30, 30], [5, 3, 1, 1], Geometry::default()).unwrap()
}

fn small_case(batch: usize) -> Case {
    Case::convolution(small_shape(batch), true)
}

#[test]
fn every_f32_tile_conforms() {
    on_any_gpu(|| conforms(Precision::F32));
}

#[test]
fn every_tf32_tile_conforms() {
    let test = || conforms(Precision::Tf32);
    if Gpu::all().is_ok_and(|gpus| gpus[0].has_tf32()) {
        test();
    } else {
        on_stand_in(&[&[]], |_| test());
    }
}

#[test]
fn random_cases_conform_in_chunks_of_any_size() {
    on_any_gpu(|| {
        let backend = std::cell::RefCell::new(backend(Precision::F32));
        let inputs = (arbitrary_case(), 1..50_000_usize);
        proptest!(test_support::seeded(100), |((case, chunk) in inputs)| {
            let backend = &mut *backend.borrow_mut();
            backend.longest_chunk = chunk;
            let outcome = case.check(backend);
            prop_assert!(outcome.is_ok(), "{case}: {outcome:?}");
        });
    });
}

/// Their sums also meet in room that the launch before has used.
#[test]
fn few_pixels_with_many_terms_are_split_on_every_tile() {
    on_stand_in(&[&[]], |_| {
        let shape = Shape::new([1, 300, 5, 6], [21, 300, 3, 3], Geometry::default()).unwrap();
        let filters = vec![0.0; 21 * shape.depth()];
        for precision in [Precision::F32, Precision::Tf32] {
            let mut backend = backend(precision);
            for tile in backend.tiles() {
                backend.force_tile(&tile).unwrap();
                let plan = backend.plan(&conv::Layer::new(shape, &filters).unwrap()).unwrap();
                assert!(plan.splits > 2, "{}", backend.describe(&plan));
                let case = Case::convolution(shape, true).within(precision.tolerance());
                assert!(case.check(&mut backend).is_ok(), "{tile}");
            }
        }
    });
}

#[test]
fn a_batch_larger_than_the_gpus_memory_is_chunked() {
    on_stand_in(&[&[("STAND_IN_MEMORY", "2500000")]], |_| {
        let mut backend = backend(Precision::F32);
        let shape = Shape::new([200, 4, 30, 30], [4, 4, 1, 1], Geometry::default()).unwrap();
        assert!(backend.allocate(shape.input()).unwrap_err().to_string().contains("OUT_OF_MEMORY"));
        let (filters, input) =
            (conformance::random_values(16, 1), conformance::random_values(720_000, 2));
        let (layer, mut output) = (conv::Layer::new(shape, &filters).unwrap(), vec![0.0; 720_000]);
        let plan = backend.plan(&layer).unwrap();
        backend.convolve_host(&plan, &input, &mut output).unwrap();
        let expected = conv::reference::convolve(&layer, &input, None);
        assert!(conv::reference::relative_error(&output, &expected) <= conformance::TOLERANCE);
    });
}

#[test]
fn a_failure_of_any_call_is_reported_with_its_gpu() {
    let calls = [
        "cuDevicePrimaryCtxRetain:1",
        "cuStreamCreate:2",
        "cuMemGetInfo:1",
        "cuMemAlloc:9",
        "cuMemHostAlloc:4",
        "cuEventCreate:3",
        "cuModuleLoadData:2",
        "cuModuleGetFunction:3",
        "cuFuncSetAttribute:3",
        "cuLaunchKernelEx:9",
        "cuMemcpyHtoDAsync:8",
        "cuMemcpyDtoHAsync:3",
        "cuEventRecord:9",
        "cuStreamWaitEvent:4",
        "cuEventSynchronize:7",
        "cuCtxSynchronize:1",
    ];
    let runs = calls.map(|call| [("STAND_IN_FAIL", call)]);
    on_stand_in(&runs.each_ref().map(|run| &run[..]), |number| {
        let error = match CudaBackend::new(&Gpu::all().unwrap()[0], Precision::F32) {
            Ok(mut backend) => small_case(2).check(&mut backend).unwrap_err().to_string(),
            Err(error) => error.to_string(),
        };
        let call = calls[number].split(':').next().unwrap();
        assert!(error.starts_with(&format!("GPU 0 (Stand-in GPU): {call} failed")), "{error}");
    });
}

#[test]
fn a_kernel_that_differs_from_the_reference_stays_refused() {
    on_stand_in(&[&[("STAND_IN_BREAK", "f32_32x32")]], |_| {
        let mut backend = backend(Precision::F32);
        backend.force_tile("32x32").unwrap();
        for _ in 0..2 {
            let error = small_case(1).check(&mut backend).unwrap_err().to_string();
            assert!(error.contains("the kernel f32_32x32 failed its self-check"), "{error}");
        }
    });
}

#[test]
fn old_drivers_and_gpus_are_told_apart() {
    let cases = [
        (("STAND_IN_VERSION", "11040"), "is for CUDA 11.4, but 12.0 is needed"),
        (("STAND_IN_STUB", "1"), "is the CUDA toolkit's stub"),
        (("CUDA_VISIBLE_DEVICES", ""), "shows no GPU"),
        (("STAND_IN_CAPABILITY", "61"), "capability 6.1, but Convoy needs 7.0"),
        (("STAND_IN_CAPABILITY", "70"), "capability 7.0, but tf32 needs 8.0"),
    ];
    on_stand_in(&cases.each_ref().map(|case| std::slice::from_ref(&case.0)), |number| {
        let outcome = Gpu::all().and_then(|gpus| {
            small_case(1).check(&mut CudaBackend::new(&gpus[0], Precision::F32)?).unwrap();
            CudaBackend::new(&gpus[0], Precision::Tf32)
        });
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(cases[number].1), "{error}");
    });
}

/// NVIDIA gives an A100 19.5 TFLOP/s in f32, and 156 in tf32.
#[test]
fn the_peak_is_the_data_sheets() {
    on_stand_in(&[&[]], |_| {
        let gpu = &Gpu::all().unwrap()[0];
        let to_a100 = 108.0 / gpu.multiprocessors() as f64;
        let peak =
            |precision| (to_a100 * gpu.peak_gflops(precision).unwrap() / 100.0).round() / 10.0;
        assert_eq!([peak(Precision::F32), peak(Precision::Tf32)], [19.5, 155.9]);
    });
}

#[test]
fn tiles_shrink_where_large_ones_would_leave_multiprocessors_idle() {
    let best = |batch, filters, multiprocessors| {
        let shape =
            Shape::new([batch, 512, 14, 14], [filters, 512, 1, 1], Geometry::default()).unwrap();
        let tile = Tile::best(&F32_TILES, &shape, multiprocessors);
        [tile.pixels, tile.filters]
    };
    assert_eq!([best(1024, 256, 108), best(1024, 64, 108)], [[128, 128], [128, 64]]);
    assert_eq!([best(1, 256, 132), best(2, 256, 2)], [[32, 32], [128, 128]]);
}
