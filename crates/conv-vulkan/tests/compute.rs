//! The compute layer, under the validation layer. Any message of that fails the test.
#![expect(unsafe_code)]

use std::fs;

use convoy_conv_vulkan::compute::{Algorithm, Constant, Device, Error, Tensor, Validation, Vulkan};

const SCALE_AND_ADD: &[u8] = include_bytes!("../spirv/scale_and_add.spv");

fn validated(test: impl FnOnce(Device)) {
    let (vulkan, messages) = Vulkan::load_validated(Validation::Synchronization)
        .expect("`cargo xtask test` installs it");
    let device = vulkan.adapters().unwrap()[0].open_with_cache(None).unwrap();
    drop(vulkan);
    test(device);
    assert_eq!(messages.take(), [""; 0]);
}

fn algorithm(
    device: &Device,
    spirv: &[u8],
    constants: &[(u32, Constant)],
) -> Result<Algorithm, Error> {
    // SAFETY: the modules are the build's own, or no SPIR-V at all. Only `SCALE_AND_ADD` is run.
    unsafe { Algorithm::new(device, spirv, constants) }
}

fn scale_and_add(device: &Device, a: f32, x: &Tensor, y: &Tensor) -> Algorithm {
    let mut algorithm = algorithm(device, SCALE_AND_ADD, &[(0, Constant::U32(32))]).unwrap();
    algorithm.bind(&[x, y]).unwrap();
    algorithm.set_push_constants(&a).unwrap();
    algorithm
}

fn ones(device: &Device, len: usize) -> Tensor {
    let (tensor, mut sequence) = (device.tensor(len).unwrap(), device.sequence());
    sequence.upload(&vec![1.0_f32; len], &tensor).unwrap();
    sequence.run().unwrap();
    tensor
}

fn values(device: &Device, tensor: &Tensor) -> Vec<f32> {
    let mut sequence = device.sequence();
    let download = sequence.download(tensor, tensor.words()).unwrap();
    sequence.run().unwrap().to_vec(&download).unwrap()
}

#[test]
fn the_count_covers_the_first_tensor_unless_it_is_set() {
    validated(|device| {
        let (x, y, mut sequence) = (ones(&device, 100), ones(&device, 100), device.sequence());
        let mut algorithm = scale_and_add(&device, 2.0, &x, &y);
        sequence.dispatch(&algorithm).unwrap();
        algorithm.set_workgroups([1, 0, 0]).unwrap();
        sequence.dispatch(&algorithm).unwrap();
        sequence.run().unwrap();
        assert_eq!(values(&device, &y), [&[5.0; 32][..], &[3.0; 68]].concat());
    });
}

#[test]
fn commands_see_earlier_ones_and_keep_the_settings_they_were_recorded_with() {
    validated(|device| {
        let (x, y, mut sequence) = (ones(&device, 1), ones(&device, 1), device.sequence());
        let mut algorithm = scale_and_add(&device, 2.0, &x, &y);
        sequence.dispatch(&algorithm).unwrap();
        let early = sequence.download(&y, 1).unwrap();
        sequence.upload(&[5.0_f32], &x).unwrap();
        algorithm.bind(&[&y, &x]).unwrap();
        algorithm.set_push_constants(&10.0_f32).unwrap();
        sequence.dispatch(&algorithm).unwrap();

        // A later sequence is submitted while this one may still run.
        let submission = sequence.submit().unwrap();
        assert_eq!(values(&device, &x), [35.0]);
        assert!(submission.is_finished().unwrap());
        assert_eq!(submission.wait().unwrap().to_vec::<f32>(&early).unwrap(), [3.0]);
    });
}

#[test]
fn objects_can_be_dropped_in_any_order() {
    for first in 0..5 {
        for backwards in [false, true] {
            validated(|device| {
                let (x, y, mut sequence) =
                    (ones(&device, 1 << 20), ones(&device, 1 << 20), device.sequence());
                let algorithm = scale_and_add(&device, 2.0, &x, &y);
                sequence.dispatch(&algorithm).unwrap();
                let download = sequence.download(&y, 1).unwrap();
                let mut objects: [Box<dyn Send>; 5] = [
                    Box::new(sequence.submit().unwrap()),
                    Box::new(device),
                    Box::new((x, y)),
                    Box::new(algorithm),
                    Box::new(download),
                ];
                objects.rotate_left(first);
                if backwards {
                    objects.reverse();
                }
            });
        }
    }
}

#[test]
fn misuse_gets_typed_errors() {
    validated(|device| {
        let (x, mut sequence) = (ones(&device, 4), device.sequence());
        let mut unset = algorithm(&device, SCALE_AND_ADD, &[]).unwrap();
        assert!(matches!(
            sequence.dispatch(&unset),
            Err(Error::Bindings { expected: 2, given: 0 })
        ));
        assert!(matches!(unset.bind(&[&x]), Err(Error::Bindings { expected: 2, given: 1 })));
        unset.bind(&[&x, &x]).unwrap();
        assert!(matches!(
            sequence.dispatch(&unset),
            Err(Error::PushConstants { expected: 4, given: 0 })
        ));
        assert!(matches!(
            unset.set_push_constants(&0_u64),
            Err(Error::PushConstants { given: 8, .. })
        ));
        for (id, value) in [(1, Constant::U32(1)), (0, Constant::F32(1.0))] {
            assert!(matches!(
                algorithm(&device, SCALE_AND_ADD, &[(id, value)]),
                Err(Error::Constant(_))
            ));
        }
        for bytes in [&b"#version 450"[..], b"odd", b""] {
            assert!(matches!(algorithm(&device, bytes, &[]), Err(Error::Shader(_))));
        }
        assert!(matches!(
            sequence.upload(&[0_u32; 5], &x),
            Err(Error::Transfer { bytes: 20, len: 4 })
        ));
        assert!(matches!(
            sequence.upload(&[0_u8; 5], &x),
            Err(Error::Transfer { bytes: 5, len: 4 })
        ));

        let other = device.adapter().open_with_cache(None).unwrap();
        assert!(matches!(unset.bind(&[&x, &ones(&other, 4)]), Err(Error::Foreign("tensor"))));
        assert!(matches!(other.sequence().dispatch(&unset), Err(Error::Foreign("algorithm"))));
        let (download, finished) =
            (sequence.download(&x, 4).unwrap(), device.sequence().run().unwrap());
        assert!(matches!(finished.to_vec::<f32>(&download), Err(Error::Foreign("download"))));
    });
}

#[test]
fn a_breach_of_a_limit_is_refused() {
    validated(|device| {
        let limits = device.adapter().limits();
        let refused = |error: Option<Error>, expected: &str| {
            assert!(
                matches!(error, Some(Error::Limit { what, .. }) if what.contains(expected)),
                "{error:?}"
            );
        };
        refused(device.tensor(limits.tensor_len + 1).err(), "words");
        refused(device.tensor(0).err(), "words");
        let too_wide = [(0, Constant::U32(limits.workgroup_size[0] + 1))];
        refused(algorithm(&device, SCALE_AND_ADD, &too_wide).err(), "invocations");
        // The product's shared memory is worked out from its constants: this one is its depth.
        let too_deep = [(9, Constant::U32(1)), (13, Constant::U32(limits.shared_bytes / 64))];
        refused(
            algorithm(&device, include_bytes!("../spirv/pointwise.spv"), &too_deep).err(),
            "shared memory",
        );
        let mut plain = algorithm(&device, SCALE_AND_ADD, &[]).unwrap();
        refused(plain.set_workgroups([1, limits.workgroups[1] + 1, 1]).err(), "workgroups");
    });
}

#[test]
fn the_pipeline_cache_is_kept_unless_it_is_damaged() {
    validated(|device| {
        let folder = tempfile::TempDir::new().unwrap();
        let was_loaded = || {
            let device = device.adapter().open_with_cache(Some(folder.path())).unwrap();
            algorithm(&device, SCALE_AND_ADD, &[]).unwrap();
            device.has_loaded_cache()
        };
        assert_eq!([was_loaded(), was_loaded()], [false, true]);
        let path = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
        let whole = fs::read(&path).unwrap();
        let flipped = [&whole[..20], &[!whole[20]], &whole[21..]].concat();
        for damaged in [&flipped[..], &whole[..whole.len() - 1], &whole[..3], &[]] {
            fs::write(&path, damaged).unwrap();
            assert_eq!([was_loaded(), was_loaded()], [false, true]);
        }
        // A folder that cannot be made.
        assert!(!device.adapter().open_with_cache(Some(&path)).unwrap().has_loaded_cache());
    });
}

/// Or the other tests' silence would mean nothing.
#[test]
fn the_validation_layer_is_heard() {
    let (vulkan, messages) = Vulkan::load_validated(Validation::Bounds).unwrap();
    let device = vulkan.adapters().unwrap()[0].open_with_cache(None).unwrap();
    // Its constants are zeros but for `end_term`, the 21st: it reads eight quads from a tensor of
    // one.
    let mut constants = [0_u32; 31];
    constants[20] = 8;
    // SAFETY: the layer rewrites the shader to skip, and report, what is out of bounds.
    let mut sum = unsafe {
        Algorithm::new(
            &device,
            include_bytes!("../spirv/average_pool.spv"),
            &[(9, Constant::U32(1))],
        )
    }
    .unwrap();
    sum.bind(&[&ones(&device, 4), &ones(&device, 4)]).unwrap();
    sum.set_push_constants(&constants).unwrap();
    let mut sequence = device.sequence();
    sequence.dispatch(&sum).unwrap();
    sequence.run().unwrap();
    assert!(messages.take().iter().any(|message| message.contains("out of bounds")));
}
