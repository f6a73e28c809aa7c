//! The conformance suite, for every tile and with tiny limits. Any validation message fails.

use conv::conformance::{self, Case, Failure, arbitrary_case, random_values};
use conv::{Geometry, Shape};
use proptest::prelude::*;

use super::tile::{GPU_TILES, SOFTWARE_TILES};
use super::*;
use vulkan::{Validation, Vulkan};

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
    let turns = if test_support::is_thin() { GPU_TILES.len() + GPU_TRIALS.len() } else { 1 };
    let tiles = GPU_TILES.into_iter().chain(GPU_TRIALS).chain(SOFTWARE_TILES);
    std::thread::scope(|scope| {
        for (turn, tile) in tiles.enumerate() {
            let test = move |backend: &mut VulkanBackend| {
                backend.force_tile(&tile.to_string()).unwrap();
                backend.algorithm = Some(conv::Algorithm::Direct);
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
    validated(Validation::Bounds, |backend| {
        with_tiny_limits(backend, if test_support::is_thin() { &[] } else { &[500] });
        winograd_with_tiny_limits(backend);
    });
}

/// Parts have two images of the input and one of the output, and two tiles go through at once.
fn winograd_with_tiny_limits(backend: &mut VulkanBackend) {
    (backend.algorithm, backend.stages) = (Some(conv::Algorithm::Winograd), None);
    let tuning = &mut backend.tuning;
    (tuning.workgroups, tuning.terms, tuning.part_words) = ([1, 2, 7], 2, 1500);
    check(backend, [convolution([3, 10, 6, 9], [18, 10, 3, 3], 1)]);
}

#[test]
fn winograd_conforms() {
    validated(Validation::Synchronization, |backend| {
        backend.algorithm = Some(conv::Algorithm::Winograd);
        let outcomes = conformance::cases().into_iter().map(|case| (case, case.check(backend)));
        let applies = |(case, outcome): &(Case, Result<f64, Failure>)| match outcome {
            Err(Failure::Backend(conv::Error::NotApplicable(_))) => false,
            outcome => {
                outcome.as_ref().is_ok_and(|&error| error < 2e-5) || panic!("{case}: {outcome:?}")
            }
        };
        let ran = outcomes.filter(applies).filter(|(case, _)| case.to_string().contains("×3×3"));
        // Five shapes, with padding, dilation, groups, long sums and no images among them.
        assert_eq!(ran.count(), 5 * 3);
        winograd_with_tiny_limits(backend);
    });
}

#[test]
fn winograd_conforms_on_random_shapes() {
    validated(Validation::Synchronization, |backend| {
        backend.algorithm = Some(conv::Algorithm::Winograd);
        let backend = std::cell::RefCell::new(backend);
        let pair = |range: std::ops::Range<usize>| [range.clone(), range];
        let inputs = (1..4_usize, pair(1..11), pair(9..24), pair(0..4), pair(1..4), any::<bool>());
        proptest!(test_support::seeded(8), |((batch, [channels, filters], size, padding, dilation, fused) in inputs)| {
            let geometry = Geometry::default().with_padding(padding).with_dilation(dilation);
            let shape = Shape::new([batch, channels, size[0], size[1]], [filters, channels, 3, 3], geometry);
            check(&mut backend.borrow_mut(), [Case::convolution(shape.unwrap(), fused)]);
        });
    });
}

/// Bit for bit, so a flag that stayed set, or was never set, would show.
#[test]
fn winograd_leaves_only_runs_with_infinities_to_the_direct_shader() {
    validated(Validation::Synchronization, |backend| {
        let geometry = Geometry::default().with_padding([1; 2]);
        let shape = Shape::new([1, 4, 8, 8], [4, 4, 3, 3], geometry).unwrap();
        let (filters, finite) = (random_values(144, 1), random_values(256, 2));
        let mut infinite_filters = filters.clone();
        infinite_filters[0] = f32::INFINITY;
        // Finite, but the transform overflows.
        let mut huge = finite.clone();
        huge[9] = f32::MAX / 2.0;
        let mut results = |filters: &[f32], inputs: &[&Vec<f32>]| {
            [conv::Algorithm::Direct, conv::Algorithm::Winograd].map(|algorithm| {
                backend.algorithm = Some(algorithm);
                let plan = backend.plan(&Layer::new(shape, filters).unwrap()).unwrap();
                Vec::from_iter(inputs.iter().map(|input| {
                    let mut output = [0.0; 256];
                    backend.convolve_host(&plan, input, &mut output).unwrap();
                    output.map(f32::to_bits)
                }))
            })
        };
        let [direct, winograd] = results(&filters, &[&finite, &huge, &finite]);
        assert!(winograd[0] != direct[0] && winograd[1] == direct[1] && winograd[2] == winograd[0]);
        let [direct, winograd] = results(&infinite_filters, &[&finite]);
        assert_eq!(winograd, direct);
    });
}

#[test]
fn winograd_is_chosen_where_channels_and_tiles_are_many() {
    validated(Validation::Synchronization, |backend| {
        let limits = backend.device.adapter().limits();
        for kind in [DeviceKind::Discrete, DeviceKind::Software] {
            let tuning = Tuning::for_device(kind, &limits);
            let pays = |input: [usize; 4], filters| {
                let geometry = Geometry::default().with_padding([1; 2]);
                let shape = Shape::new(input, [filters, input[1], 3, 3], geometry).unwrap();
                winograd::pays(&shape, &winograd::products(&shape, &tuning).unwrap(), &tuning)
            };
            assert!(pays([8, 256, 14, 14], 256) && !pays([8, 3, 56, 56], 64), "{kind:?}");
        }
    });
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
