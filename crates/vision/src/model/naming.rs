//! Where transformers and timm keep each layer. Stages, blocks and units are counted from 0.

use pretrained::Tensors;

#[derive(Clone, Copy, Debug)]
pub(super) enum Naming {
    Transformers { halves_first_stage: bool, halves_before_3x3: bool },
    Timm,
}

/// A convolution, and the batch norm after it.
pub(super) struct Names {
    pub convolution: String,
    pub norm: String,
}

impl Names {
    fn within(module: String) -> Self {
        Self { convolution: format!("{module}.convolution"), norm: module + ".normalization" }
    }

    fn new(prefix: &str, convolution: &str, norm: &str) -> Self {
        Self { convolution: format!("{prefix}{convolution}"), norm: format!("{prefix}{norm}") }
    }

    pub fn are_in(&self, tensors: &Tensors) -> bool {
        tensors.contains(&format!("{}.weight", self.convolution))
    }
}

impl Naming {
    /// One 7×7 convolution, or three of 3×3.
    pub fn stem(self, tensors: &Tensors) -> Vec<Names> {
        let deep = [("conv1.0", "conv1.1"), ("conv1.3", "conv1.4"), ("conv1.6", "bn1")]
            .map(|(convolution, norm)| Names::new("", convolution, norm));
        match self {
            Self::Transformers { .. } => vec![Names::within("resnet.embedder.embedder".into())],
            Self::Timm if deep[0].are_in(tensors) => deep.into(),
            Self::Timm => vec![Names::new("", "conv1", "bn1")],
        }
    }

    pub fn unit(self, stage: usize, block: usize, unit: usize) -> Names {
        let (prefix, number) = (self.block(stage, block), unit + 1);
        match self {
            Self::Transformers { .. } => Names::within(format!("{prefix}layer.{unit}")),
            Self::Timm => Names::new(&prefix, &format!("conv{number}"), &format!("bn{number}")),
        }
    }

    /// The convolution in a block's shortcut, if any, and whether pooling does its striding.
    pub fn shortcut(self, stage: usize, block: usize, tensors: &Tensors) -> Option<(Names, bool)> {
        let prefix = self.block(stage, block);
        let candidates = match self {
            Self::Transformers { .. } => vec![(Names::within(prefix + "shortcut"), false)],
            Self::Timm => vec![
                (Names::new(&prefix, "downsample.0", "downsample.1"), false),
                (Names::new(&prefix, "downsample.1", "downsample.2"), true),
            ],
        };
        candidates.into_iter().find(|(names, _)| names.are_in(tensors))
    }

    pub fn classifier(self) -> &'static str {
        match self {
            Self::Transformers { .. } => "classifier.1",
            Self::Timm => "fc",
        }
    }

    pub fn stride(self, stage: usize, block: usize) -> usize {
        let halves =
            stage > 0 || matches!(self, Self::Transformers { halves_first_stage: true, .. });
        if block == 0 && halves { 2 } else { 1 }
    }

    /// Which of a block's `units` has its stride.
    pub fn striding_unit(self, units: usize) -> usize {
        let is_early = matches!(self, Self::Transformers { halves_before_3x3: true, .. });
        usize::from(units == 3 && !is_early)
    }

    fn block(self, stage: usize, block: usize) -> String {
        match self {
            Self::Transformers { .. } => format!("resnet.encoder.stages.{stage}.layers.{block}."),
            Self::Timm => format!("layer{}.{block}.", stage + 1),
        }
    }
}
