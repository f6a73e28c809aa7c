//! Each backend against a plain network, and against PyTorch on real models.

use conv::conformance::random_values;
use conv::reference::{self, relative_error};
use conv::{Backend, Geometry, Layer, Pooling, Shape, TensorShape};
use conv_cuda::{CudaBackend, Gpu, Precision};
use conv_vulkan::VulkanBackend;
use conv_vulkan::compute::Vulkan;
use convoy_vision::{Network, top_classes};
use tempfile::TempDir;
use test_support::made_up_resnet::{self, CLASSES, FEATURES, SIDE, Tensors};
use test_support::stand_in_cuda;

use crate::{are_close, cpu, open};

/// Every 50th logit for [`pattern`], and the best class, from transformers 5.17 and timm 1.0.27.
#[rustfmt::skip]
const FROM_PYTORCH: [(&str, [f64; 20], usize); 2] = [
    ("microsoft/resnet-50", [
        -11.7873, -10.2528, -11.2649, -10.2958, -10.4823, -9.7204, -9.055, -9.9983, -10.4949,
        -9.7343, -11.7002, -11.6848, -5.1606, -7.8656, -9.4115, -8.7641, -10.3522, -9.015,
        -12.3293, -8.1001,
    ], 794),
    ("timm/resnet18.a1_in1k", [
        -8.5995, -8.3745, -9.2549, -8.3119, -9.834, -9.0599, -9.3329, -10.6474, -8.3569, -9.0495,
        -9.7506, -8.169, -7.8004, -6.4138, -6.2359, -5.5849, -9.607, -8.5527, -9.4961, -9.2095,
    ], 815),
];

fn pattern() -> Vec<f32> {
    let value = |at: usize| {
        let (channel, y, x) = (at / (224 * 224), at / 224 % 224, at % 224);
        ((x * x + 3 * x * y + 7 * y * (channel + 1)) / 16 % 64) as f32 / 16.0 - 2.0
    };
    (0..3 * 224 * 224).map(value).collect()
}

fn real_models_agree_with_pytorch<B: Backend + 'static>(backend: impl Fn() -> B) {
    for (name, expected, best) in FROM_PYTORCH {
        let mut network = Network::new(&open(name).unwrap(), backend(), 1).unwrap();
        let logits = network.run(&pattern()).unwrap().logits;
        let error = relative_error(&Vec::from_iter(logits.iter().copied().step_by(50)), &expected);
        assert!(error < 1e-4, "{name}: {error}");
        assert_eq!(top_classes(&logits, 1)[0].index, best);
    }
}

fn narrow(values: Vec<f64>) -> Vec<f32> {
    values.into_iter().map(|value| value as f32).collect()
}

type Image = (TensorShape, Vec<f32>);

/// A convolution, and then its batch norm, as two steps.
fn unit(tensors: &Tensors, names: [String; 2], input: &Image, stride: usize) -> Image {
    let (filter, weights) = &tensors[&format!("{}.weight", names[0])];
    let geometry = Geometry::default().with_stride([stride; 2]).with_padding([filter[2] / 2; 2]);
    let geometry = geometry.with_groups(input.0.channels / filter[1]);
    let shape = Shape::new(input.0, filter[..].try_into().unwrap(), geometry).unwrap();
    let mut values =
        narrow(reference::convolve(&Layer::new(shape, weights).unwrap(), &input.1, None));
    let output = shape.output();
    for (at, value) in values.iter_mut().enumerate() {
        let part =
            |name| tensors[&format!("{}.{name}", names[1])].1[at / (output.height * output.width)];
        let normal = (*value - part("running_mean")) / (part("running_var") + 1e-5).sqrt();
        *value = normal * part("weight") + part("bias");
    }
    (output, values)
}

fn relu((shape, values): Image) -> Image {
    (shape, values.iter().map(|value| value.max(0.0)).collect())
}

/// The made-up network on one image: its features, and its logits.
fn plainly(tensors: &Tensors, pixels: &[f32]) -> [Vec<f32>; 2] {
    let image = ([1, 3, SIDE, SIDE].into(), pixels.to_vec());
    let (shape, stem) = relu(unit(tensors, ["conv1", "bn1"].map(String::from), &image, 2));
    let pooling = Pooling::new([3; 2], [2; 2], [1; 2]).unwrap();
    let mut flow = (
        pooling.output(shape).unwrap(),
        narrow(reference::max_pool(&pooling, shape, &stem).unwrap()),
    );
    for (block, strides) in
        [("layer1.0", &[1, 1][..]), ("layer2.0", &[1, 2, 1]), ("layer2.1", &[1, 1, 1])]
    {
        let shortcut = match strides.contains(&2) {
            true => unit(tensors, [0, 1].map(|at| format!("{block}.downsample.{at}")), &flow, 2),
            false => flow.clone(),
        };
        for (number, &stride) in (1..).zip(strides) {
            let names = ["conv", "bn"].map(|kind| format!("{block}.{kind}{number}"));
            flow = unit(tensors, names, &flow, stride);
            if number == strides.len() {
                flow.1.iter_mut().zip(&shortcut.1).for_each(|(sum, value)| *sum += value);
            }
            flow = relu(flow);
        }
    }
    let features = narrow(reference::global_average_pool(flow.0, &flow.1));
    let rows = tensors["fc.weight"].1.chunks(FEATURES).zip(&tensors["fc.bias"].1);
    let logits = rows
        .map(|(row, bias)| row.iter().zip(&features).map(|(a, b)| a * b).sum::<f32>() + bias)
        .collect();
    [features, logits]
}

fn agrees_with_the_plain_network(
    backend: impl Backend + 'static,
    save: fn(&std::path::Path, &Tensors),
) {
    let (folder, tensors) = (TempDir::new().unwrap(), made_up_resnet::tensors());
    save(folder.path(), &tensors);
    let mut network = Network::new(&open(folder.path()).unwrap(), backend, 3).unwrap();
    for batch in [3, 0, 1, 5] {
        let pixels = random_values(batch * 3 * SIDE * SIDE, batch as u64);
        let outputs = network.run(&pixels).unwrap();
        assert_eq!(outputs.logits.len(), batch * CLASSES);
        for (index, image) in pixels.chunks(3 * SIDE * SIDE).enumerate() {
            let [features, logits] = plainly(&tensors, image);
            assert!(are_close(&outputs.logits[index * CLASSES..][..CLASSES], &logits));
            assert!(are_close(&outputs.features[index * FEATURES..][..FEATURES], &features));
        }
    }
}

/// Software GPUs take minutes over the real models, which CI has no room for.
fn a_gpu_agrees<B: Backend + 'static>(backend: impl Fn() -> B) {
    agrees_with_the_plain_network(backend(), made_up_resnet::save_as_timm);
    if !test_support::is_thin() {
        real_models_agree_with_pytorch(backend);
    }
}

#[test]
fn the_cpu_agrees() {
    agrees_with_the_plain_network(cpu(), made_up_resnet::save_as_timm);
    agrees_with_the_plain_network(cpu(), made_up_resnet::save_as_transformers);
    real_models_agree_with_pytorch(cpu);
}

#[test]
fn vulkan_agrees() {
    let adapters = Vulkan::load().unwrap().adapters().unwrap();
    a_gpu_agrees(|| VulkanBackend::new(adapters[0].open().unwrap()));
}

#[test]
fn cuda_agrees() {
    match Gpu::all() {
        Ok(gpus) => a_gpu_agrees(|| CudaBackend::new(&gpus[0], Precision::F32).unwrap()),
        Err(error) if std::env::var_os(stand_in_cuda::IS_IN_USE).is_some() => panic!("{error}"),
        Err(_) => stand_in_cuda::rerun_this_test([]),
    }
}
