//! What `config.json` and `preprocessor_config.json` say, and whether it can be run.

use std::num::NonZeroU16;

use hub::ModelFiles;
use pretrained::read_json;
use serde::Deserialize;
use serde_json::Value;

use super::labels;
use super::naming::Naming;
use crate::images::{Filter, Fit, Preprocessing, Rounding};
use crate::{Error, Scoring};

pub(super) const FILE: &str = "config.json";
const PREPROCESSOR: &str = "preprocessor_config.json";

pub(super) struct Config {
    pub naming: Naming,
    pub preprocessing: Preprocessing,
    pub labels: Option<Vec<String>>,
    pub scoring: Scoring,
}

/// The fields of both libraries. What the tensors' shapes tell is not read.
#[derive(Deserialize)]
struct Fields {
    model_type: Option<String>,
    problem_type: Option<String>,
    hidden_act: Option<String>,
    downsample_in_first_stage: Option<bool>,
    downsample_in_bottleneck: Option<bool>,
    architecture: Option<String>,
    global_pool: Option<String>,
    model_args: Option<serde_json::Map<String, Value>>,
    pretrained_cfg: Option<Value>,
}

impl Config {
    pub fn read(files: &ModelFiles) -> Result<Self, Error> {
        let path = files.require(FILE)?;
        let json: Value = read_json(&path)?;
        let fields = Fields::deserialize(&json).map_err(|error| Error::file(&path, error))?;
        let naming = fields
            .naming()
            .map_err(|what| Error::Unsupported { model: files.to_string(), what })?;
        let preprocessing = match naming {
            // Early files of timm have these fields at the top.
            Naming::Timm => Timm::deserialize(fields.pretrained_cfg.as_ref().unwrap_or(&json))
                .map_err(|error| error.to_string())
                .and_then(Timm::preprocessing)
                .map_err(|problem| Error::file(&path, problem))?,
            Naming::Transformers { .. } => {
                let path = files.require(PREPROCESSOR)?;
                let processor: Processor = read_json(&path)?;
                processor.preprocessing().map_err(|problem| Error::file(&path, problem))?
            }
        };
        let scoring = match fields.problem_type.as_deref() {
            None | Some("single_label_classification") => Scoring::Softmax,
            Some("multi_label_classification") => Scoring::Sigmoid,
            Some("regression") => Scoring::Raw,
            Some(other) => {
                return Err(Error::file(&path, format!("the problem_type {other} is unknown")));
            }
        };
        let labels = labels::in_config(&json).transpose();
        Ok(Self {
            naming,
            preprocessing,
            scoring,
            labels: labels.map_err(|problem| Error::file(&path, problem))?,
        })
    }
}

impl Fields {
    fn naming(&self) -> Result<Naming, String> {
        // Any other argument could change the network and leave its tensors as they are.
        const SEEN_IN_TENSORS: [&str; 9] = [
            "avg_down",
            "base_width",
            "cardinality",
            "channels",
            "drop_path_rate",
            "drop_rate",
            "layers",
            "stem_type",
            "stem_width",
        ];
        let mut arguments = self.model_args.iter().flat_map(|arguments| arguments.keys());
        if let Some(activation) = self.hidden_act.as_ref().filter(|name| *name != "relu")
            && self.model_type.as_deref() == Some("resnet")
        {
            return Err(format!("activation {activation}: only relu can be run"));
        } else if let Some(pooling) = self.global_pool.as_ref().filter(|name| *name != "avg") {
            return Err(format!("global_pool {pooling}: only avg can be run"));
        } else if let Some(name) = arguments.find(|name| !SEEN_IN_TENSORS.contains(&name.as_str()))
        {
            return Err(format!("{name} in model_args"));
        }
        match (self.architecture.as_deref(), self.model_type.as_deref()) {
            (Some(architecture), _) if is_plain_resnet(architecture) => Ok(Naming::Timm),
            (None, Some("resnet")) => Ok(Naming::Transformers {
                halves_first_stage: self.downsample_in_first_stage == Some(true),
                halves_before_3x3: self.downsample_in_bottleneck == Some(true),
            }),
            (architecture, model_type) => Err(format!(
                "architecture {}: only ResNets, Wide ResNets and ResNeXts can be run",
                architecture.or(model_type).unwrap_or("(config.json names none)")
            )),
        }
    }
}

/// timm has relatives, such as `resnetblur50`, whose tensors are a plain ResNet's.
fn is_plain_resnet(architecture: &str) -> bool {
    let families = ["wide_", "tv_", "gluon_", "ssl_", "swsl_", "ig_"];
    let name = families.iter().find_map(|family| architecture.strip_prefix(family));
    let name = name.unwrap_or(architecture);
    name.strip_prefix("resnet").or(name.strip_prefix("resnext")).is_some_and(|rest| {
        let (depth, width) = rest.split_once('_').unwrap_or((rest, ""));
        let depth = depth.strip_suffix(['c', 'd', 's', 't']).unwrap_or(depth);
        depth.parse::<u32>().is_ok()
            && width.chars().all(|c| c.is_ascii_digit() || "xd".contains(c))
    })
}

/// timm's `pretrained_cfg`. The defaults are timm's.
#[derive(Deserialize)]
struct Timm {
    input_size: Option<[NonZeroU16; 3]>,
    interpolation: Option<String>,
    crop_pct: Option<f64>,
    crop_mode: Option<String>,
    mean: Option<[f32; 3]>,
    std: Option<[f32; 3]>,
}

impl Timm {
    fn preprocessing(self) -> Result<Preprocessing, String> {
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
        let mean = self.mean.unwrap_or([0.485, 0.456, 0.406]);
        let deviation = self.std.unwrap_or([0.229, 0.224, 0.225]);
        let rounding = Rounding::Torchvision;
        Preprocessing { size, fit, filter, rounding, scale: 1.0 / 255.0, mean, deviation }.checked()
    }
}

/// The `ConvNextImageProcessor` of transformers, which its ResNets use. The defaults are its own.
#[derive(Deserialize)]
struct Processor {
    image_processor_type: Option<String>,
    /// The older name. A file may have both.
    feature_extractor_type: Option<String>,
    do_resize: Option<bool>,
    size: Option<Size>,
    crop_pct: Option<f64>,
    /// Pillow's number for a filter.
    resample: Option<usize>,
    do_rescale: Option<bool>,
    rescale_factor: Option<f32>,
    do_normalize: Option<bool>,
    image_mean: Option<[f32; 3]>,
    image_std: Option<[f32; 3]>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "size must be a number, a shortest_edge, or a height and a width")]
enum Size {
    Side(NonZeroU16),
    Shortest { shortest_edge: NonZeroU16 },
    Exact { height: NonZeroU16, width: NonZeroU16 },
}

impl Processor {
    /// From this size up, it stretches images and crops nothing.
    const LARGE: u16 = 384;

    fn preprocessing(self) -> Result<Preprocessing, String> {
        if self.do_resize == Some(false) {
            return Err("do_resize is false, but a batch needs images of one size".into());
        }
        let kind = self.image_processor_type.or(self.feature_extractor_type);
        if let Some(kind) = kind.filter(|kind| !kind.starts_with("ConvNext")) {
            return Err(format!("{kind} is not supported: use ConvNextImageProcessor"));
        }
        let stretched = |size: [u16; 2]| (size.map(u32::from), Fit::Stretch(size.map(u32::from)));
        let (size, fit) = match self.size {
            None => stretched([Self::LARGE; 2]),
            Some(Size::Exact { height, width }) => stretched([height.get(), width.get()]),
            Some(Size::Side(side) | Size::Shortest { shortest_edge: side }) => match side.get() {
                side @ Self::LARGE.. => stretched([side; 2]),
                side => ([side.into(); 2], Fit::Cover([uncropped(side.into(), self.crop_pct)?; 2])),
            },
        };
        let filter = Filter::numbered(self.resample.unwrap_or(3))?;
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
