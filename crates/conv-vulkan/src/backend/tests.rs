//! The conformance suite, for every tile and with tiny limits. Any validation message fails.

use conv::conformance::{self, Case, arbitrary_case};
use conv::{Geometry, Shape};
use proptest::prelude::*;

use super::tuning::{GPU_TILES, SOFTWARE_TILES};
use super::*;
use crate::compute::{DeviceKind, Validation, Vulkan};

/// Lends `test` a backend on the most capable device.
fn validated(validation: Validation, test: impl FnOnce(&mut VulkanBackend)) {
    let (vulkan, messages) =
        Vulkan::load_validated(validation).expect("`cargo xtask test` installs it");
    test(&mut VulkanBackend::new(vulkan.adapters().unwrap()[0].open_with_cache(None).unwrap()));
    drop(vulkan);
    assert_eq!(messages.take(), [""; 0]);
}

fn check(backend: &mut VulkanBackend, cases: impl IntoIterator<Item = Case>) {
    for case in cases {
        let outcome = case.check(backend);
        assert!(outcome.is_ok(), "{case}: {outcome:?}, with {:?}", backend.tuning);
    }
}

fn convolution(input: [usize; 4], filter: [usize; 4], padding: usize) -> Case {
    let geometry = Geometry::default().with_padding([padding; 2]).with_groups(input[1] / filter[1]);
    Case::convolution(Shape::new(input, filter, geometry).unwrap(), true)
}

/// With parts of 2500, 500, 100 and 28 words, tensors are cut by images, quads, rows and columns.
fn with_tiny_limits(backend: &mut VulkanBackend, part_lens: &[usize]) {
    let poolings = conformance::cases()
        .into_iter()
        .filter(|case| case.to_string().contains("pooling of 2×19"));
    let cases = [
        convolution([3, 10, 6, 9], [18, 10, 3, 3], 1),
        convolution([3, 10, 6, 9], [18, 10, 1, 1], 0),
        convolution([3, 15, 6, 9], [9, 5, 2, 3], 2),
        convolution([3, 16, 6, 9], [8, 8, 3, 2], 0),
        convolution([3, 10, 6, 9], [10, 1, 3, 3], 1),
    ];
    (backend.tuning.workgroups, backend.tuning.chunk_words, backend.tuning.terms) =
        ([1, 2, 2], 3000, 7);
    for &part_words in part_lens {
        (backend.tuning.part_words, backend.stages) = (part_words, None);
        check(backend, cases);
        backend.tuning.part_words *= 3;
        check(backend, poolings.clone().take(if part_words > 100 { 4 } else { 0 }));
    }
}

/// Each on a thread of its own, because most of the time goes to the driver's compiler. To fit its
/// time, CI sets `CONVOY_TEST_THINLY`: the tiles then take turns on the cases.
#[test]
fn every_tile_conforms() {
    let turns = if test_support::is_thin() { GPU_TILES.len() } else { 1 };
    std::thread::scope(|scope| {
        for (turn, tile) in GPU_TILES.into_iter().chain(SOFTWARE_TILES).enumerate() {
            let test = move |backend: &mut VulkanBackend| {
                backend.tuning.tiles = vec![tile];
                // A shape's three cases share their pipeline.
                let cases = conformance::cases();
                check(
                    backend,
                    cases.chunks(3).skip(turn % turns).step_by(turns).flatten().copied(),
                );
            };
            scope.spawn(move || validated(Validation::Synchronization, test));
        }
    });
}

#[test]
fn sums_longer_than_lavapipes_loops_are_whole() {
    validated(Validation::Synchronization, |backend| {
        check(
            backend,
            [1, 2].map(|channels| convolution([1, channels, 260, 260], [1, channels, 260, 260], 0)),
        );
    });
}

#[test]
fn tensors_past_every_limit_are_split() {
    validated(Validation::Synchronization, |backend| {
        with_tiny_limits(backend, &[2500, 500, 100, 28]);
    });
}

#[test]
fn no_shader_reaches_outside_its_tensors() {
    validated(Validation::Bounds, |backend| with_tiny_limits(backend, &[500]));
}

#[test]
fn random_cases_conform_under_random_limits() {
    validated(Validation::Synchronization, |backend| {
        let backend = std::cell::RefCell::new(backend);
        let inputs = (arbitrary_case(), 400..40_000_usize, 10..200_usize);
        proptest!(test_support::seeded(16), |((case, part_words, terms) in inputs)| {
            let backend = &mut **backend.borrow_mut();
            (backend.tuning.part_words, backend.tuning.terms) = (part_words, terms);
            backend.stages = None;
            check(backend, [case]);
        });
    });
}

#[test]
fn tiles_follow_the_devices_kind_and_limits() {
    validated(Validation::Synchronization, |backend| {
        let mut limits = backend.device.adapter().limits();
        let shape = |batch, filters| {
            Shape::new([batch, 64, 56, 56], [filters, 64, 3, 3], Geometry::default()).unwrap()
        };
        let discrete = Tuning::for_device(DeviceKind::Discrete, &limits);
        assert_eq!(discrete.tile(&shape(32, 256)), GPU_TILES[0]);
        assert_eq!(discrete.tile(&shape(32, 3)), GPU_TILES[5]);
        assert!(discrete.tile(&shape(1, 64)).pixels() < GPU_TILES[0].pixels());
        assert!(
            SOFTWARE_TILES
                .contains(&Tuning::for_device(DeviceKind::Software, &limits).tile(&shape(32, 256)))
        );
        // The least that Vulkan allows.
        (limits.invocations, limits.shared_bytes) = (128, 16_384);
        assert_eq!(Tuning::for_device(DeviceKind::Discrete, &limits).tiles, GPU_TILES[1..]);
    });
}
