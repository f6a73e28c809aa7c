//! Finds out what kind of model some files hold, and traces it.

use std::path::{Path, PathBuf};

use arrays::{Element, Trace, Value};
use hub::{Hub, ModelFiles};
use pretrained::Tensors;

use super::config::{self, Architecture, Config};
use super::exported::Exported;
use super::layers::Layers;
use super::transformer::Transformer;
use crate::images::{Decoder, Preprocessing};
use crate::{Error, Model, Preparation, Scoring};

enum Weights {
    Native(Architecture, Tensors),
    Exported(Box<Exported>),
}

/// The model's other files are those beside it, or above the hub's folder `onnx`.
fn beside(file: &Path) -> ModelFiles {
    let folder = Path::new(".").join(file.parent().unwrap_or(file));
    let is_below = folder.ends_with("onnx") && !folder.join(config::FILE).exists();
    ModelFiles::in_folder(if is_below { folder.with_file_name("") } else { folder })
}

/// The model's own weights come before an export. An unsupported model is not downloaded.
fn weights(model: &Path, files: &ModelFiles) -> Result<Weights, Error> {
    let exported = |model| Ok(Weights::Exported(Exported::new(model)?.into()));
    if model.is_file() && onnx::Model::is_named_as_one(model) {
        return exported(onnx::Model::open(model)?);
    }
    let native = Architecture::read(files).and_then(|architecture| {
        Config::read(files, Some(&architecture))?;
        let tensors =
            if model.is_file() { Tensors::in_file(model) } else { Tensors::of_model(files) };
        Ok(Weights::Native(architecture, tensors?))
    });
    let lacks_a_file = |error: &Error| {
        matches!(error, Error::File(pretrained::Error::Hub(hub::Error::NoSuchFile { .. })))
    };
    match native {
        Err(error)
            if !model.is_file()
                && (lacks_a_file(&error) || matches!(error, Error::Unsupported { .. })) =>
        {
            onnx::Model::among(files)?.map_or(Err(error), exported)
        }
        outcome => outcome,
    }
}

pub(super) fn open(hub: &Hub, path: &Path, preparation: &Preparation) -> Result<Model, Error> {
    let files = if path.is_file() { beside(path) } else { hub.model(path)? };
    let weights = weights(path, &files)?;
    let (architecture, fixed) = match &weights {
        Weights::Native(architecture, _) => (Some(architecture), [None; 2]),
        Weights::Exported(exported) => (None, exported.size),
    };
    let Config { preprocessing, labels, scoring } = Config::read(&files, architecture)?;
    let preprocessing =
        Preprocessing::chosen(preprocessing, fixed, preparation).map_err(Error::Preparation)?;

    let mut all_files = Vec::from_iter(path.is_file().then(|| PathBuf::from(path)));
    let (mut trace, name, input) = (Trace::new(), files.to_string(), preprocessing.output());
    let image = |trace: &mut Trace| trace.input(&<[usize; 4]>::from(input), Element::Float);
    let is_exported = matches!(weights, Weights::Exported(_));
    let (logits, features, own_scoring) = match weights {
        Weights::Native(Architecture::ResNet(naming), tensors) => {
            let image = image(&mut trace)?;
            let [logits, features] =
                Layers::read(&name, tensors, naming, input)?.forward(&mut trace, &image)?;
            (Some(logits), Some(features), None)
        }
        Weights::Native(Architecture::Transformer(settings), tensors) => {
            let image = image(&mut trace)?;
            let traced = Transformer::new(&name, &settings, tensors, &mut trace).forward(&image);
            let (logits, features) = traced.map_err(|error| match error {
                Error::Arrays(misfit) => {
                    Error::file(path, format_args!("its weights do not fit: {misfit}"))
                }
                other => other,
            })?;
            (logits, Some(features), None)
        }
        Weights::Exported(exported) => {
            all_files.extend(exported.files().map(PathBuf::from));
            let traced = exported.trace(&mut trace, [input.height, input.width])?;
            (traced.logits, traced.features, traced.scoring)
        }
    };
    all_files.extend(files.found());

    let nothing = trace.floats(&[0], Vec::new())?;
    let outputs = [logits, features].map(|output: Option<Value>| output.unwrap_or(nothing.clone()));
    let mut model = Model {
        plan: trace.finish(outputs.into())?,
        preprocessing,
        labels: None,
        scoring: own_scoring.unwrap_or(scoring),
        may_give_probabilities: is_exported && own_scoring.is_none(),
        files: all_files,
        decoder: Decoder::default(),
    };
    // A softmax of one logit is always 1.
    if model.scoring == Scoring::Softmax && model.classes() == 1 {
        model.scoring = Scoring::Sigmoid;
    }
    // A configuration has labels even for a model with no head.
    if let Some(labels) = labels.filter(|_| model.classes() > 0) {
        model.set_labels(labels, &files.require(config::FILE)?)?;
    }
    Ok(model)
}
