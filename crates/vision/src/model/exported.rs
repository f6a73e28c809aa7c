//! An ONNX model as a classifier: how it takes images, and which of its outputs is what.

use arrays::{Element, Squashing, Trace, Value};
use onnx::Declared;

use crate::{Error, Scoring};

/// What transformers calls the outputs of a model with no head, from the best for features down.
const FEATURES: [&str; 3] = ["image_embeds", "pooler_output", "last_hidden_state"];

pub(super) struct Exported {
    model: onnx::Model,
    has_channels_last: bool,
    /// Its height and its width, where it fixes them.
    pub size: [Option<usize>; 2],
}

/// Each has a first axis for the images of a group.
pub(super) struct Traced {
    pub logits: Option<Value>,
    pub features: Option<Value>,
    /// The one that the model itself would have applied.
    pub scoring: Option<Scoring>,
}

impl Exported {
    pub fn new(model: onnx::Model) -> Result<Self, Error> {
        let shape = match model.inputs() {
            [Declared { element: Element::Float, shape, .. }] => {
                shape.clone().unwrap_or(vec![None; 4])
            }
            _ => Vec::new(),
        };
        let (has_channels_last, size) = match shape[..] {
            [_, Some(3), height, width] | [_, None, height, width @ (None | Some(4..))] => {
                (false, [height, width])
            }
            [_, height, width, Some(3)] => (true, [height, width]),
            _ => {
                let inputs =
                    Vec::from_iter(model.inputs().iter().map(Declared::to_string)).join("; ");
                let what = format!(
                    "inputs ({inputs}): a classifier takes floats for images of 3 channels"
                );
                return Err(unsupported(&model, what));
            }
        };
        Ok(Self { model, has_channels_last, size })
    }

    pub fn files(&self) -> impl Iterator<Item = &std::path::Path> {
        self.model.files()
    }

    pub fn trace(&self, trace: &mut Trace, [height, width]: [usize; 2]) -> Result<Traced, Error> {
        let named = |name: &str| self.model.outputs().iter().position(|output| output.name == name);
        let is_features = |output: &Declared| FEATURES.contains(&&*output.name);
        let is_scores =
            |output: &Declared| output.element == Element::Float && !is_features(output);
        let scores = named("logits").or(self.model.outputs().iter().position(is_scores));
        let features = FEATURES.into_iter().find_map(named);
        let wanted = Vec::from_iter(scores.into_iter().chain(features));

        let order = if self.has_channels_last { [0, 2, 3, 1] } else { [0, 1, 2, 3] };
        let two = order.map(|axis| [2, 3, height, width][axis]);
        let Some(group) = self.model.group(&[two.into()], &wanted)?.filter(|_| !wanted.is_empty())
        else {
            return Err(unsupported(
                &self.model,
                "outputs: none has floats for each image by itself".into(),
            ));
        };
        let images = trace.input(&[group, 3, height, width], Element::Float)?.transposed(&order)?;
        let mut outputs = self.model.trace(trace, &[images], &wanted)?.into_iter();
        let (mut scores, mut features) = (scores.and_then(|_| outputs.next()), outputs.next());
        if scores
            .as_ref()
            .is_some_and(|it| it.shape()[1..].iter().filter(|&&len| len > 1).count() > 1)
        {
            features = features.or(scores.take());
            scores = None;
        }
        let (logits, scoring) = match scores.as_ref().and_then(|scores| trace.unsquashed(scores)) {
            Some((logits, Squashing::Softmax)) => (Some(logits), Some(Scoring::Softmax)),
            Some((logits, _)) => (Some(logits), Some(Scoring::Sigmoid)),
            None => (scores, None),
        };
        let features = match features {
            Some(tokens) if tokens.rank() == 3 => Some(tokens.sliced(1, 0, 1, 1)?),
            Some(maps) if maps.rank() == 4 => Some(trace.mean(&maps, &[2, 3])?),
            other => other.or(logits.as_ref().and_then(|logits| trace.before_last_layer(logits))),
        };
        Ok(Traced { logits, features, scoring })
    }
}

fn unsupported(model: &onnx::Model, what: String) -> Error {
    let model = model.files().next().map(|path| path.display().to_string()).unwrap_or_default();
    Error::Unsupported { model, what }
}
