//! A ResNet as its files describe it.

mod config;
mod forward;
mod labels;
mod layers;
mod naming;

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use conv::TensorShape;
use hub::{Hub, ModelFiles};
use pretrained::Tensors;

use self::config::Config;
use self::layers::{Layers, Unit};
use crate::images::{Decoder, Preprocessing};
use crate::{Error, ImageError, Scoring};

/// A ResNet in host memory, with its batch norms folded into its filters.
///
/// Its depth, widths and groups are read from its tensors. So it may be a ResNet, a Wide ResNet or
/// a ResNeXt, also with the deep stem and the pooled shortcuts of timm's `d` variants.
#[derive(Debug)]
pub struct Model {
    pub(crate) layers: Layers,
    pub(crate) preprocessing: Preprocessing,
    labels: Option<Vec<String>>,
    scoring: Scoring,
    files: Vec<PathBuf>,
    decoder: Decoder,
}

impl Model {
    /// Opens a folder, a `.safetensors` file in such a folder, or a model of the hub by its name.
    pub fn open(hub: &Hub, model: impl AsRef<Path>) -> Result<Self, Error> {
        let model = model.as_ref();
        let (files, tensors) = match model.parent().filter(|_| model.is_file()) {
            Some(folder) => {
                (ModelFiles::in_folder(Path::new(".").join(folder)), Some(Tensors::in_file(model)?))
            }
            None => (hub.model(model)?, None),
        };
        // Before the weights, so that an unsupported model is not downloaded.
        let Config { naming, preprocessing, labels, scoring } = Config::read(&files)?;
        let tensors = tensors.map_or_else(|| Tensors::of_model(&files), Ok)?;
        let layers = Layers::read(&files.to_string(), tensors, naming, preprocessing.output())?;
        // A softmax of one logit is always 1.
        let is_binary = scoring == Scoring::Softmax && layers.classifier.bias.len() == 1;
        let mut model = Self {
            scoring: if is_binary { Scoring::Sigmoid } else { scoring },
            files: files.found().into_iter().chain(model.is_file().then(|| model.into())).collect(),
            layers,
            preprocessing,
            labels: None,
            decoder: Decoder::default(),
        };
        if let Some(labels) = labels {
            model.set_labels(labels, &files.require(config::FILE)?)?;
        }
        Ok(model)
    }

    /// Takes the labels from a file: one on each line, a JSON list, a JSON object from each index
    /// to its label, or a `config.json` that has labels. There must be one for each class.
    pub fn read_labels(&mut self, path: &Path) -> Result<(), Error> {
        self.set_labels(labels::read(path)?, path)
    }

    fn set_labels(&mut self, labels: Vec<String>, source: &Path) -> Result<(), Error> {
        let (count, classes) = (labels.len(), self.classes());
        if count != classes {
            let problem = format!("it has {count} label(s), but the model has {classes} classes");
            return Err(Error::file(source, problem));
        }
        self.labels = Some(labels);
        Ok(())
    }

    /// The files of its configuration and its weights.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// By its configuration's `problem_type`. A single logit takes a sigmoid.
    pub fn scoring(&self) -> Scoring {
        self.scoring
    }

    /// The memory that its filters take as they are. A backend's plans take several times that.
    pub fn weight_bytes(&self) -> u64 {
        self.layers.units().map(|unit| size_of_val(&unit.filters[..]) as u64).sum()
    }

    /// Whether the classes have names.
    pub fn has_labels(&self) -> bool {
        self.labels.is_some()
    }

    /// The name of a class, or `class 7` where there is none.
    pub fn label(&self, index: usize) -> Cow<'_, str> {
        let label = self.labels.as_ref().and_then(|labels| labels.get(index));
        label.map_or_else(|| format!("class {index}").into(), Cow::from)
    }

    /// The number of logits for each image.
    pub fn classes(&self) -> usize {
        self.layers.classifier.shape.output().channels
    }

    /// The number of pooled features for each image.
    pub fn features(&self) -> usize {
        self.layers.classifier.shape.input().channels
    }

    /// One preprocessed image.
    pub fn input(&self) -> TensorShape {
        self.preprocessing.output()
    }

    /// The multiplications and additions for one image, counted as direct convolutions.
    pub fn operations(&self) -> f64 {
        self.layers.units().map(|unit| unit.shape.operations()).sum()
    }

    /// Decodes an image, turns it upright, and preprocesses it as the model's configuration says.
    ///
    /// # Panics
    ///
    /// If `pixels` is not as long as [`Model::input`].
    pub fn load_image(&self, path: &Path, pixels: &mut [f32]) -> Result<(), ImageError> {
        assert_eq!(pixels.len(), self.input().values());
        self.decoder.with_image(path, |image| self.preprocessing.apply(image, pixels))?
    }

    /// Tells models apart by all that bears on their results. The labels do not.
    pub(crate) fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (format!("{:?}", self.preprocessing), self.scoring).hash(&mut hasher);
        for unit in self.layers.units() {
            unit.shape.hash(&mut hasher);
            hasher.write(bytemuck::cast_slice(&unit.filters));
            hasher.write(bytemuck::cast_slice(&unit.bias));
        }
        hasher.finish()
    }
}
