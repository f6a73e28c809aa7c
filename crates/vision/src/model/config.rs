//! What `config.json` and `preprocessor_config.json` say, and whether it can be run.

use hub::ModelFiles;
use pretrained::read_json;
use serde::Deserialize;
use serde_json::Value;

use super::naming::Naming;
use super::processors::{Processor, Timm};
use super::{labels, transformer};
use crate::images::Preprocessing;
use crate::{Error, Scoring};

pub(super) const FILE: &str = "config.json";
const PREPROCESSOR: &str = "preprocessor_config.json";

/// Of a model that is run from its own weights.
pub(super) enum Architecture {
    ResNet(Naming),
    Transformer(transformer::Settings),
}

pub(super) struct Config {
    /// That of an ONNX model may be beyond Convoy, and yet not be needed.
    pub preprocessing: Result<Preprocessing, String>,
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

impl Architecture {
    pub fn read(files: &ModelFiles) -> Result<Self, Error> {
        let path = files.require(FILE)?;
        let (json, failure): (Value, _) = (read_json(&path)?, |error| Error::file(&path, error));
        if transformer::Settings::MODEL_TYPES.iter().any(|known| json["model_type"] == *known) {
            return Deserialize::deserialize(&json).map(Self::Transformer).map_err(failure);
        }
        let naming = Fields::deserialize(&json).map_err(failure)?.naming();
        naming
            .map(Self::ResNet)
            .map_err(|what| Error::Unsupported { model: files.to_string(), what })
    }
}

impl Config {
    /// An ONNX model has no `architecture`, and need have neither file.
    pub fn read(files: &ModelFiles, architecture: Option<&Architecture>) -> Result<Self, Error> {
        let find = |file| {
            if architecture.is_some() { files.require(file).map(Some) } else { files.find(file) }
        };
        let found = find(FILE)?;
        let json = found.as_deref().map_or(Ok(serde_json::json!({})), read_json::<Value>)?;
        let path = found.unwrap_or_default();
        let fields = Fields::deserialize(&json).map_err(|error| Error::file(&path, error))?;
        let preprocessing = if fields.architecture.is_some() {
            // Early files of timm have these fields at the top.
            Timm::deserialize(fields.pretrained_cfg.as_ref().unwrap_or(&json))
                .map_err(|error| error.to_string())
                .and_then(Timm::preprocessing)
                .map_err(|problem| Error::file(&path, problem))
        } else if let Some(path) = find(PREPROCESSOR)? {
            let processor: Processor = read_json(&path)?;
            let is_resnet = fields.model_type.as_deref() == Some("resnet");
            processor.preprocessing(is_resnet).map_err(|problem| Error::file(&path, problem))
        } else {
            Ok(Preprocessing::IMAGENET)
        };
        let preprocessing = match preprocessing {
            Err(error) if architecture.is_none() => {
                Err(format!("{error}; or give the size, the mean and the deviation"))
            }
            other => Ok(other?),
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
                "architecture {}: only ResNets, Wide ResNets, ResNeXts, ViT and DINOv2 run from their weights; export it to ONNX",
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
