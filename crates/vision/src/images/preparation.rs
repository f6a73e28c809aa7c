//! The preprocessing that a user asks for.

use super::{Filter, Fit, Preprocessing, Rounding};

/// What is to differ from a model's own preprocessing. An ONNX file that has no configuration beside it
/// gets ImageNet's usual one, at the size of its input.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Preparation {
    /// The height and the width that the model is given.
    pub size: Option<[u16; 2]>,
    /// The shorter side of an image before its middle is cut out.
    pub resize: Option<u16>,
    /// By Pillow's name for it.
    pub interpolation: Option<String>,
    /// For each channel, of values from 0 to 1.
    pub mean: Option<[f32; 3]>,
    /// Likewise.
    pub deviation: Option<[f32; 3]>,
}

impl Preprocessing {
    pub const IMAGENET: Self = Self {
        size: [224; 2],
        fit: Fit::Cover([256; 2]),
        filter: Filter::BILINEAR,
        rounding: Rounding::Torchvision,
        scale: 1.0 / 255.0,
        mean: [0.485, 0.456, 0.406],
        deviation: [0.229, 0.224, 0.225],
    };

    /// From what the model's files have `configured`, the sides that its input has `fixed`, and what
    /// is `asked`. A configuration that cannot be followed counts only while the asking leaves a gap.
    pub fn chosen(
        configured: Result<Self, String>,
        fixed: [Option<usize>; 2],
        asked: &Preparation,
    ) -> Result<Self, String> {
        let says_all = asked.size.is_some() && asked.mean.is_some() && asked.deviation.is_some();
        let own = configured
            .or_else(|problem| if says_all { Ok(Self::IMAGENET) } else { Err(problem) })?;
        let usual = [0, 1].map(|axis| {
            fixed[axis].map_or(own.size[axis], |len| len.try_into().unwrap_or(u32::MAX))
        });
        let size = asked.size.map_or(usual, |size| size.map(u32::from));
        if let Some(axis) = (0..2).find(|&axis| fixed[axis].is_some() && size[axis] != usual[axis])
        {
            return Err(format!(
                "the model takes only a {} of {}",
                ["height", "width"][axis],
                usual[axis]
            ));
        }
        // The crop keeps its share.
        let scaled = |sides: [u32; 2]| {
            [0, 1].map(|at| {
                (f64::from(sides[at]) * f64::from(size[at]) / f64::from(own.size[at])) as u32
            })
        };
        let fit = match (asked.resize.map(u32::from), own.fit) {
            (Some(side), _) if side < size[0].max(size[1]) => {
                return Err(format!(
                    "a shorter side of {side} is too short for {}×{}",
                    size[0], size[1]
                ));
            }
            (Some(side), _) => Fit::Cover([side; 2]),
            (None, Fit::Cover(sides)) => Fit::Cover(scaled(sides)),
            (None, Fit::Stretch(sides)) => Fit::Stretch(scaled(sides)),
        };
        let filter = asked.interpolation.as_deref().map_or(Ok(own.filter), Filter::named)?;
        let (mean, deviation) =
            (asked.mean.unwrap_or(own.mean), asked.deviation.unwrap_or(own.deviation));
        Self { size, fit, filter, mean, deviation, ..own }.checked()
    }
}
