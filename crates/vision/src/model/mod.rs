//! A classifier as its files describe it.

mod config;
mod exported;
mod labels;
mod layers;
mod naming;
mod open;
mod processors;
mod resnet;
mod stored;
mod transformer;

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use arrays::Plan;
use conv::TensorShape;
use hub::Hub;

use crate::images::{Decoder, Preprocessing};
use crate::{Class, Error, ImageError, Preparation, Scoring};

/// A classifier, or a model that only gives features. Its weights stay in their files until a
/// [`Network`](crate::Network) is made.
///
/// From safetensors it may be a ViT, a DINOv2, a ResNet, a Wide ResNet or a ResNeXt, also with the deep
/// stem and the pooled shortcuts of timm's `d` variants.
#[derive(Debug)]
pub struct Model {
    /// Its outputs are the logits and the features, either of which may be empty.
    pub(crate) plan: Plan,
    preprocessing: Preprocessing,
    labels: Option<Vec<String>>,
    scoring: Scoring,
    /// An ONNX model can end in a softmax that its graph does not show.
    may_give_probabilities: bool,
    files: Vec<PathBuf>,
    decoder: Decoder,
}

impl Model {
    /// Opens a folder, a `.safetensors` or `.onnx` file, or a model of the hub by its name.
    pub fn open(hub: &Hub, model: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_with(hub, model, &Preparation::default())
    }

    /// Likewise, with images prepared in another way than its files say.
    pub fn open_with(
        hub: &Hub,
        model: impl AsRef<Path>,
        preparation: &Preparation,
    ) -> Result<Self, Error> {
        open::open(hub, model.as_ref(), preparation)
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

    /// The memory that its weights take as they are. A backend's plans take several times that.
    pub fn weight_bytes(&self) -> u64 {
        self.plan.weight_bytes()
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

    /// The number of logits for each image. A model with no head has none.
    pub fn classes(&self) -> usize {
        self.plan.outputs()[0].values() / self.group()
    }

    /// The number of features for each image: what its head takes. An ONNX model may show none.
    pub fn features(&self) -> usize {
        self.plan.outputs()[1].values() / self.group()
    }

    /// The images that it takes together.
    pub(crate) fn group(&self) -> usize {
        self.plan.inputs()[0].shape[0]
    }

    /// What is done to an image, in words.
    pub fn describe_preprocessing(&self) -> String {
        self.preprocessing.to_string()
    }

    /// Up to `count` classes for one image's `logits`, from the best down. Outputs of an ONNX model that
    /// are probabilities already stay as they are.
    pub fn top_classes(&self, logits: &[f32], count: usize) -> Vec<Class> {
        let are_shares = logits.iter().all(|&logit| logit >= 0.0)
            && (logits.iter().sum::<f32>() - 1.0).abs() < 1e-3;
        let is_done = self.may_give_probabilities && logits.len() > 1 && are_shares;
        if is_done { Scoring::Raw } else { self.scoring }.top_classes(logits, count)
    }

    /// One preprocessed image.
    pub fn input(&self) -> TensorShape {
        self.preprocessing.output()
    }

    /// The multiplications and additions for one image, counted as direct convolutions.
    pub fn operations(&self) -> f64 {
        self.plan.operations() / self.group() as f64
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
    pub(crate) fn fingerprint(&self) -> Result<u64, Error> {
        let mut hasher = DefaultHasher::new();
        (format!("{:?}", self.preprocessing), self.scoring, self.plan.fingerprint()?)
            .hash(&mut hasher);
        Ok(hasher.finish())
    }
}
