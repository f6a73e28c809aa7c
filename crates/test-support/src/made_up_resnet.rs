//! A tiny ResNet with random weights, saved in either naming, and pictures to show it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::json;

/// The height and the width of its input.
pub const SIDE: usize = 16;
/// The number of its classes.
pub const CLASSES: usize = 7;
/// The number of its pooled features.
pub const FEATURES: usize = 16;

/// By name: the shape and the values.
pub type Tensors = BTreeMap<String, (Vec<usize>, Vec<f32>)>;

/// In timm's naming. A basic block, a grouped bottleneck that halves the image, and another.
pub fn tensors() -> Tensors {
    let units = [
        ("conv1", "bn1", [8, 3, 7, 7]),
        ("layer1.0.conv1", "layer1.0.bn1", [8, 8, 3, 3]),
        ("layer1.0.conv2", "layer1.0.bn2", [8, 8, 3, 3]),
        ("layer2.0.conv1", "layer2.0.bn1", [8, 8, 1, 1]),
        ("layer2.0.conv2", "layer2.0.bn2", [8, 4, 3, 3]),
        ("layer2.0.conv3", "layer2.0.bn3", [FEATURES, 8, 1, 1]),
        ("layer2.0.downsample.0", "layer2.0.downsample.1", [FEATURES, 8, 1, 1]),
        ("layer2.1.conv1", "layer2.1.bn1", [8, FEATURES, 1, 1]),
        ("layer2.1.conv2", "layer2.1.bn2", [8, 8, 3, 3]),
        ("layer2.1.conv3", "layer2.1.bn3", [FEATURES, 8, 1, 1]),
    ];
    let (mut rng, mut tensors) = (Xoshiro256PlusPlus::seed_from_u64(1), Tensors::new());
    let mut add = |name: String, shape: &[usize], centre: f32, spread: f32| {
        let values =
            (0..shape.iter().product()).map(|_| centre + rng.random_range(-spread..spread));
        tensors.insert(name, (shape.to_vec(), values.collect()));
    };
    for (convolution, norm, shape) in units {
        let depth = shape[1..].iter().product::<usize>() as f32;
        add(format!("{convolution}.weight"), &shape, 0.0, 2.0 / depth.sqrt());
        for (part, centre) in
            [("weight", 1.0), ("bias", 0.0), ("running_mean", 0.0), ("running_var", 1.0)]
        {
            add(format!("{norm}.{part}"), &shape[..1], centre, 0.4);
        }
    }
    add("fc.weight".into(), &[CLASSES, FEATURES], 0.0, 0.5);
    add("fc.bias".into(), &[CLASSES], 0.0, 0.5);
    tensors
}

/// With no labels, no cropping, and pixels that go from 0 to 1.
pub fn save_as_timm(folder: &Path, tensors: &Tensors) {
    let preprocessing = json!({
        "input_size": [3, SIDE, SIDE], "crop_pct": 1.0, "mean": [0, 0, 0], "std": [1, 1, 1],
    });
    let config = json!({ "architecture": "resnet10", "pretrained_cfg": preprocessing });
    save(folder, tensors, str::to_owned, &config);
}

/// The same network and preprocessing. Class 3 has the label `thing 3`.
pub fn save_as_transformers(folder: &Path, tensors: &Tensors) {
    let labels = BTreeMap::from_iter((0..CLASSES).map(|index| (index, format!("thing {index}"))));
    save(folder, tensors, in_transformers, &json!({ "model_type": "resnet", "id2label": labels }));
    let processor =
        json!({ "size": { "shortest_edge": SIDE }, "crop_pct": 1.0, "do_normalize": false });
    fs::write(folder.join("preprocessor_config.json"), processor.to_string()).unwrap();
}

fn in_transformers(name: &str) -> String {
    let kind = |is_norm| if is_norm { "normalization" } else { "convolution" };
    let from_zero = |numbered: &str| numbered.as_bytes()[numbered.len() - 1] - b'1';
    let block = |stage, block| format!("resnet.encoder.stages.{}.layers.{block}", from_zero(stage));
    match Vec::from_iter(name.split('.'))[..] {
        ["fc", part] => format!("classifier.1.{part}"),
        [unit, part] => format!("resnet.embedder.embedder.{}.{part}", kind(unit == "bn1")),
        [stage, index, unit, part] => {
            let kind = kind(unit.starts_with("bn"));
            format!("{}.layer.{}.{kind}.{part}", block(stage, index), from_zero(unit))
        }
        [stage, index, _, unit, part] => {
            format!("{}.shortcut.{}.{part}", block(stage, index), kind(unit == "1"))
        }
        _ => panic!("{name} is not timm's"),
    }
}

fn save(folder: &Path, tensors: &Tensors, rename: fn(&str) -> String, config: &serde_json::Value) {
    let views = tensors.iter().map(|(name, (shape, values))| {
        (
            rename(name),
            TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values)).unwrap(),
        )
    });
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("model.safetensors"), safetensors::serialize(views, None).unwrap())
        .unwrap();
    fs::write(folder.join("config.json"), config.to_string()).unwrap();
}

/// Writes a PNG of random pixels around a colour of its own.
pub fn save_picture(path: &Path, seed: u64) {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let colour: [u8; 3] = std::array::from_fn(|_| rng.random_range(0..200));
    let pixels =
        Vec::from_iter((0..20 * 24 * 3).map(|at| colour[at % 3] + rng.random_range(0..56)));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut encoder = png::Encoder::new(File::create(path).unwrap(), 24, 20);
    encoder.set_color(png::ColorType::Rgb);
    encoder.write_header().unwrap().write_image_data(&pixels).unwrap();
}
