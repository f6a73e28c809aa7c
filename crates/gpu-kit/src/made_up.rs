//! The arrays, the pictures and the ResNet-50 that the kit makes up.

use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use conv::conformance::random_values;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::json;

use crate::Scale;

const CLASSES: usize = 1000;

/// ResNet-50, or a narrow copy of it for software.
pub struct ResNet {
    /// Of the input.
    pub side: usize,
    /// The stem's filters.
    pub width: usize,
    /// Of each stage.
    pub blocks: &'static [usize],
    pub batch: usize,
}

impl ResNet {
    pub fn at(scale: Scale) -> Self {
        match scale {
            Scale::Card => Self { side: 224, width: 64, blocks: &[3, 4, 6, 3], batch: 8 },
            Scale::Software => Self { side: 32, width: 4, blocks: &[3, 4, 6, 3], batch: 1 },
            Scale::Thin => Self { side: 16, width: 4, blocks: &[1], batch: 1 },
        }
    }
}

pub fn save_array(path: &Path, shape: [usize; 4]) -> Result<()> {
    let values = random_values(shape.iter().product(), shape[0] as u64);
    Ok(npy::Writer::new(File::create(path)?, &shape)?.write_at(0, &values)?)
}

/// Noise on slopes of colour, which differ enough for each picture to have features of its own.
pub fn save_pictures(folder: &Path, count: usize) -> Result<()> {
    const WIDTH: usize = 320;
    const HEIGHT: usize = 240;
    fs::create_dir_all(folder)?;
    for number in 0..count {
        let noise = random_values(3 * WIDTH * HEIGHT, number as u64);
        let level = |(at, value): (usize, &f32)| {
            let place = [at / 3 % WIDTH, at / 3 / WIDTH, 100][at % 3] as f32;
            (128.0 + 0.3 * noise[at % 3] * place + 30.0 * value) as u8
        };
        let file = File::create(folder.join(format!("{number:02}.png")))?;
        let mut encoder = png::Encoder::new(file, WIDTH as u32, HEIGHT as u32);
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_compression(png::Compression::NoCompression);
        encoder
            .write_header()?
            .write_image_data(&Vec::from_iter(noise.iter().enumerate().map(level)))?;
    }
    Ok(())
}

/// Each one's name, shape and values.
#[derive(Default)]
struct Tensors(Vec<(String, Vec<usize>, Vec<f32>)>);

impl Tensors {
    fn add(&mut self, name: String, shape: &[usize], centre: f32, spread: f32) {
        let values = random_values(shape.iter().product(), self.0.len() as u64);
        self.0.push((name, shape.to_vec(), values.iter().map(|it| centre + spread * it).collect()));
    }

    /// With a `gain` of 1, the activations keep their size through the ReLU.
    fn add_unit(
        &mut self,
        [convolution, norm]: [String; 2],
        [filters, channels, side]: [usize; 3],
        gain: f32,
    ) {
        let spread = (6.0 / (channels * side * side) as f32).sqrt();
        self.add(convolution + ".weight", &[filters, channels, side, side], 0.0, spread);
        for (part, centre) in
            [("weight", gain), ("bias", 0.1), ("running_mean", 0.0), ("running_var", 1.0)]
        {
            self.add(format!("{norm}.{part}"), &[filters], centre, 0.1);
        }
    }
}

/// In timm's naming.
pub fn save_resnet(folder: &Path, scale: Scale) -> Result<()> {
    let (ResNet { side, width, blocks, .. }, mut tensors) = (ResNet::at(scale), Tensors::default());
    tensors.add_unit(["conv1", "bn1"].map(String::from), [width, 3, 7], 1.0);
    let mut channels = width;
    for (stage, &count) in blocks.iter().enumerate() {
        let inner = width << stage;
        for block in 0..count {
            let names =
                |names: [&str; 2]| names.map(|name| format!("layer{}.{block}.{name}", stage + 1));
            tensors.add_unit(names(["conv1", "bn1"]), [inner, channels, 1], 1.0);
            tensors.add_unit(names(["conv2", "bn2"]), [inner, inner, 3], 1.0);
            tensors.add_unit(names(["conv3", "bn3"]), [4 * inner, inner, 1], 0.2);
            if block == 0 {
                tensors.add_unit(
                    names(["downsample.0", "downsample.1"]),
                    [4 * inner, channels, 1],
                    0.8,
                );
            }
            channels = 4 * inner;
        }
    }
    tensors.add("fc.weight".into(), &[CLASSES, channels], 0.0, 1.0 / (channels as f32).sqrt());
    tensors.add("fc.bias".into(), &[CLASSES], 0.0, 0.1);

    let views = tensors.0.iter().map(|(name, shape, values)| {
        Ok((name, TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values))?))
    });
    fs::create_dir_all(folder)?;
    safetensors::serialize_to_file(
        views.collect::<Result<Vec<_>>>()?,
        None,
        &folder.join("model.safetensors"),
    )?;
    let config =
        json!({ "architecture": "resnet50", "pretrained_cfg": { "input_size": [3, side, side] } });
    Ok(fs::write(folder.join("config.json"), config.to_string())?)
}
