//! How timm and transformers describe a model's preprocessing.

use std::num::NonZeroU16;

use serde::Deserialize;

use crate::images::{Filter, Fit, Preprocessing, Rounding};

/// timm's `pretrained_cfg`. The defaults are timm's.
#[derive(Deserialize)]
pub(super) struct Timm {
    input_size: Option<[NonZeroU16; 3]>,
    interpolation: Option<String>,
    crop_pct: Option<f64>,
    crop_mode: Option<String>,
    mean: Option<[f32; 3]>,
    std: Option<[f32; 3]>,
}

impl Timm {
    pub fn preprocessing(self) -> Result<Preprocessing, String> {
        let [channels, height, width] =
            self.input_size.map_or([3, 224, 224], |size| size.map(|side| side.get().into()));
        if channels != 3 {
            return Err(format!("input_size has {channels} channel(s), but images have 3"));
        }
        let size = [height, width];
        let resized = [uncropped(height, self.crop_pct)?, uncropped(width, self.crop_pct)?];
        let fit = match self.crop_mode.as_deref().unwrap_or("center") {
            "center" => Fit::Cover(resized),
            "squash" => Fit::Stretch(resized),
            other => {
                return Err(format!("crop_mode {other} is not supported: use center or squash"));
            }
        };
        let filter = Filter::named(self.interpolation.as_deref().unwrap_or("bicubic"))?;
        let mean = self.mean.unwrap_or(Preprocessing::IMAGENET.mean);
        let deviation = self.std.unwrap_or(Preprocessing::IMAGENET.deviation);
        let rounding = Rounding::Torchvision;
        Preprocessing { size, fit, filter, rounding, scale: 1.0 / 255.0, mean, deviation }.checked()
    }
}

/// An image processor of transformers.
#[derive(Deserialize)]
pub(super) struct Processor {
    image_processor_type: Option<String>,
    /// The older name. A file may have both.
    feature_extractor_type: Option<String>,
    do_resize: Option<bool>,
    size: Option<Size>,
    do_center_crop: Option<bool>,
    crop_size: Option<Size>,
    crop_pct: Option<f64>,
    /// Pillow's number for a filter.
    resample: Option<usize>,
    do_rescale: Option<bool>,
    rescale_factor: Option<f32>,
    do_normalize: Option<bool>,
    image_mean: Option<[f32; 3]>,
    image_std: Option<[f32; 3]>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged, expecting = "size must be a number, a shortest_edge, or a height and a width")]
enum Size {
    Side(NonZeroU16),
    Shortest { shortest_edge: NonZeroU16 },
    Exact { height: NonZeroU16, width: NonZeroU16 },
}

/// The height and the width of what is kept, and what it is cut from.
type Cut = ([u32; 2], Fit);

fn stretched(size: [u32; 2]) -> Cut {
    (size, Fit::Stretch(size))
}

impl Size {
    fn sides(self) -> [u32; 2] {
        match self {
            Self::Side(side) | Self::Shortest { shortest_edge: side } => [side.get().into(); 2],
            Self::Exact { height, width } => [height.get().into(), width.get().into()],
        }
    }
}

impl Processor {
    /// Those that resize and then crop, and nothing more. One number for the size means a square, or else the
    /// shorter side.
    const SQUARE: [&str; 4] = ["ViT", "DeiT", "Beit", "Siglip"];
    const SHORTER_SIDE: [&str; 4] = ["Bit", "CLIP", "MobileNetV1", "MobileNetV2"];

    /// Its ResNets use this one too.
    fn of_convnext(&self) -> Result<Cut, String> {
        /// From this size up, it stretches images and crops nothing.
        const LARGE: u32 = 384;
        Ok(match self.size.map(|size| (size, size.sides())) {
            None => stretched([LARGE; 2]),
            Some((Size::Exact { .. }, sides)) => stretched(sides),
            Some((_, sides)) if sides[0] >= LARGE => stretched(sides),
            Some((_, sides)) => (sides, Fit::Cover([uncropped(sides[0], self.crop_pct)?; 2])),
        })
    }

    fn resized_and_cropped(&self, is_square: bool) -> Result<Cut, String> {
        let resized = self.size.map_or([224; 2], Size::sides);
        let crops = self.do_center_crop.unwrap_or(self.crop_size.is_some());
        let kept = self.crop_size.filter(|_| crops).map_or(resized, Size::sides);
        if kept[0] > resized[0] || kept[1] > resized[1] {
            return Err("crop_size is larger than size".into());
        }
        match self.size {
            Some(Size::Exact { .. }) => Ok((kept, Fit::Stretch(resized))),
            None | Some(Size::Side(_)) if is_square => Ok((kept, Fit::Stretch(resized))),
            _ if crops => Ok((kept, Fit::Cover(resized))),
            _ => Err("do_center_crop is false, but a batch needs images of one size".into()),
        }
    }

    pub fn preprocessing(self, is_resnet: bool) -> Result<Preprocessing, String> {
        if self.do_resize == Some(false) {
            return Err("do_resize is false, but a batch needs images of one size".into());
        }
        let kind = self.image_processor_type.as_deref().or(self.feature_extractor_type.as_deref());
        let kind = kind.unwrap_or(if is_resnet { "ConvNext" } else { "ViT" });
        let family =
            ["ImageProcessor", "FeatureExtractor"].iter().find_map(|end| kind.split_once(end));
        let family = family.map_or(kind, |both| both.0);
        let (size, fit) = match family {
            "ConvNext" => self.of_convnext()?,
            _ if Self::SQUARE.contains(&family) => self.resized_and_cropped(true)?,
            _ if Self::SHORTER_SIDE.contains(&family) => self.resized_and_cropped(false)?,
            _ => return Err(format!("{kind} is not supported")),
        };
        let is_bilinear = family == "ViT" || family.starts_with("MobileNet");
        let filter = Filter::numbered(self.resample.unwrap_or(if is_bilinear { 2 } else { 3 }))?;
        let scale = match self.do_rescale {
            Some(false) => 1.0,
            _ => self.rescale_factor.unwrap_or(1.0 / 255.0),
        };
        let [mean, deviation] = match self.do_normalize {
            Some(false) => [[0.0; 3], [1.0; 3]],
            _ => [self.image_mean, self.image_std].map(|given| given.unwrap_or([0.5; 3])),
        };
        let rounding = Rounding::Transformers;
        Preprocessing { size, fit, filter, rounding, scale, mean, deviation }.checked()
    }
}

/// The length of which `side` is the share `crop_pct`.
fn uncropped(side: u32, crop_pct: Option<f64>) -> Result<u32, String> {
    match crop_pct.unwrap_or(0.875) {
        share @ 0.1..=1.0 => Ok((f64::from(side) / share) as u32),
        share => Err(format!("crop_pct ({share}) must be from 0.1 to 1")),
    }
}
