//! The frequencies of the rotary position embedding (RoPE), and the ways to stretch it to longer contexts.

use std::f64::consts::TAU;

use graph::op::Rotation;

use crate::Error;
use crate::files::{Settings, StoredTensor};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rope {
    /// How many of a head's first columns turn.
    pub dim: usize,
    pub base: f64,
    pub scaling: RopeScaling,
    /// Each pair's frequency is divided by its own, if there are any. GGUF stores several scalings so.
    pub divisors: Vec<f32>,
    /// A factor of the columns that turn.
    pub amplitude: f64,
    /// That which the model was first trained on, if the scaling goes by it.
    pub original_context: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum RopeScaling {
    Default,
    Linear {
        factor: f64,
    },
    /// Slows the pairs that turn `few` times within the original context, keeps those that do so
    /// `often`, and blends between the two by their turns.
    Llama3 {
        factor: f64,
        few: f64,
        often: f64,
    },
    /// Likewise, and blends by the pairs' numbers. With `truncates`, that begins and ends at a pair.
    Yarn {
        factor: f64,
        few: f64,
        often: f64,
        truncates: bool,
    },
    /// These take the place of the divisors, in a context that is longer than the original one.
    Long {
        divisors: Vec<f32>,
    },
}

impl Rope {
    pub fn plain(dim: usize, base: f64) -> Self {
        Self {
            dim,
            base,
            scaling: RopeScaling::Default,
            divisors: Vec::new(),
            amplitude: 1.0,
            original_context: 1,
        }
    }

    /// That of the layers that see the whole context.
    pub fn read(settings: &Settings, head_dim: usize, max_context: usize) -> Result<Self, Error> {
        // transformers 5 has the base in the table too, and may have a table for each kind of layer.
        let has =
            |table| settings.optional::<serde_json::Map<_, _>>(["", table]).map(|it| it.is_some());
        let table = match (has("rope_scaling")?, has("rope_parameters/full_attention")?) {
            (true, _) => "rope_scaling",
            (_, true) => "rope_parameters/full_attention",
            _ => "rope_parameters",
        };
        let number = |in_gguf: &str, key: &str| -> Result<_, Error> {
            let inner =
                settings.positive([&format!("rope.{in_gguf}"), &format!("{table}/{key}")])?;
            inner.map_or_else(|| settings.positive(["", key]), |it| Ok(Some(it)))
        };
        let needed = |in_gguf: &str, key: &str| {
            let missing = || {
                settings
                    .error([&format!("rope.{in_gguf}"), &format!("{table}/{key}")], "is missing")
            };
            number(in_gguf, key)?.ok_or_else(missing)
        };

        let kind =
            settings.optional::<String>(["rope.scaling.type", &format!("{table}/rope_type")])?;
        let kind = kind.or(settings.optional(["", &format!("{table}/type")])?);
        let share = number("", "partial_rotary_factor")?.unwrap_or(1.0);
        let dim = settings
            .optional_count(["rope.dimension_count", ""])?
            .unwrap_or((head_dim as f64 * share) as usize);
        let dim = if kind.as_deref() == Some("proportional") { dim / 2 * 2 } else { dim };
        if dim == 0 || dim > head_dim || !dim.is_multiple_of(2) {
            let problem = format!("leaves {dim} columns to turn in pairs, of a head of {head_dim}");
            return Err(settings.error(["rope.dimension_count", "partial_rotary_factor"], problem));
        }
        let divisors =
            |tensor: &str, key: &str| divisors(settings, [tensor, &format!("{table}/{key}")], dim);
        let original =
            number("scaling.original_context_length", "original_max_position_embeddings")?;
        let mut rope = Self {
            divisors: divisors("rope_freqs.weight", "divisors")?.unwrap_or_default(),
            amplitude: number("scaling.attn_factor", "")?.unwrap_or(1.0),
            original_context: original.map_or(max_context, |it| it.ceil() as usize),
            ..Self::plain(dim, number("freq_base", "rope_theta")?.unwrap_or(10_000.0))
        };
        // In GGUF, 0 stands for none.
        let factor = match settings.optional(["rope.scaling.factor", ""])? {
            Some(0.0) => None,
            _ => number("scaling.factor", "factor")?
                .or(settings.optional(["rope.scale_linear", ""])?.filter(|it| *it > 0.0)),
        };
        let stretch = factor.unwrap_or(max_context as f64 / rope.original_context as f64);
        let amplitude = number("scaling.yarn_attn_factor", "attention_factor")?;

        if let Some(long) = divisors("rope_factors_long.weight", "long_factor")? {
            rope.divisors =
                divisors("rope_factors_short.weight", "short_factor")?.unwrap_or_default();
            rope.scaling = RopeScaling::Long { divisors: long };
            if !settings.is_gguf() {
                let usual =
                    (1.0 + stretch.max(1.0).ln() / (rope.original_context as f64).ln()).sqrt();
                rope.amplitude = amplitude.unwrap_or(usual);
            }
            return Ok(rope);
        }
        rope.scaling = match kind.as_deref().unwrap_or(if settings.is_gguf() {
            "linear"
        } else {
            "default"
        }) {
            "default" | "none" => RopeScaling::Default,
            "linear" if settings.is_gguf() => RopeScaling::Linear { factor: factor.unwrap_or(1.0) },
            "linear" => RopeScaling::Linear { factor: needed("", "factor")? },
            // Only the first pairs turn, at the frequencies of a whole head.
            "proportional" => {
                rope.dim = head_dim;
                rope.divisors =
                    (0..head_dim / 2).map(|it| if it < dim / 2 { 1.0 } else { f32::MAX }).collect();
                RopeScaling::Linear { factor: factor.unwrap_or(1.0) }
            }
            "llama3" => {
                needed("", "original_max_position_embeddings")?;
                let [factor, few, often] =
                    ["factor", "low_freq_factor", "high_freq_factor"].map(|key| needed("", key));
                RopeScaling::Llama3 { factor: factor?, few: few?, often: often? }
            }
            "yarn" => {
                let gain = |weight: f64| 1.0 + 0.1 * weight * stretch.max(1.0).ln();
                let weight =
                    |name| settings.optional::<f64>(name).map(|it| it.filter(|it| *it != 0.0));
                let (own, of_all) = (format!("{table}/mscale"), format!("{table}/mscale_all_dim"));
                let own = weight(["", &own])?.or(settings.is_gguf().then_some(1.0));
                let both = own.zip(weight(["rope.scaling.yarn_log_multiplier", &of_all])?);
                rope.amplitude *= amplitude
                    .unwrap_or(both.map_or(gain(1.0), |(own, of_all)| gain(own) / gain(of_all)));
                let truncates = settings
                    .optional(["rope.scaling.yarn_truncate", &format!("{table}/truncate")])?;
                RopeScaling::Yarn {
                    factor: stretch,
                    few: number("scaling.yarn_beta_slow", "beta_slow")?.unwrap_or(1.0),
                    often: number("scaling.yarn_beta_fast", "beta_fast")?.unwrap_or(32.0),
                    truncates: truncates.unwrap_or(true),
                }
            }
            other => {
                let known = "only linear, llama3, yarn, longrope and proportional can be run";
                return Err(settings.unsupported(format!("RoPE scaling {other:.64}: {known}")));
            }
        };
        Ok(rope)
    }

    /// For a job whose sequences can have so many tokens. It is the same for all of them, so that they can
    /// share pages.
    pub fn rotation(&self, context: usize) -> Rotation {
        let divisors = match &self.scaling {
            RopeScaling::Long { divisors } if context > self.original_context => divisors,
            _ => &self.divisors,
        };
        let each = (0..self.dim / 2)
            .map(|pair| self.frequency(pair) / divisors.get(pair).map_or(1.0, |&by| by.into()));
        let mut rotation = Rotation::new(&Vec::from_iter(each));
        rotation.amplitude = self.amplitude as f32;
        rotation
    }

    /// In radians for a position.
    fn frequency(&self, pair: usize) -> f64 {
        let (dim, context) = (self.dim as f64, self.original_context as f64);
        let plain = self.base.powf(-2.0 * pair as f64 / dim);
        let (factor, kept) = match self.scaling {
            RopeScaling::Default | RopeScaling::Long { .. } => return plain,
            RopeScaling::Linear { factor } => return plain / factor,
            RopeScaling::Llama3 { factor, few, often } => {
                (factor, (context * plain / TAU - few) / (often - few))
            }
            RopeScaling::Yarn { factor, few, often, truncates } => {
                let [first, last] =
                    [often, few].map(|turns| dim / 2.0 * (context / TAU / turns).log(self.base));
                let [first, last] =
                    if truncates { [first.floor(), last.ceil()] } else { [first, last] };
                let (first, last) = (first.max(0.0), last.min(dim - 1.0));
                (factor, 1.0 - (pair as f64 - first) / (last - first).max(1e-3))
            }
        };
        let kept = kept.clamp(0.0, 1.0);
        plain * (kept + (1.0 - kept) / factor)
    }
}

/// They are a tensor in GGUF, and a list in `config.json`.
fn divisors(settings: &Settings, name: [&str; 2], dim: usize) -> Result<Option<Vec<f32>>, Error> {
    let are_good = |all: &[f32]| all.len() == dim / 2 && all.iter().all(|&it| it > 0.0);
    let Some(tensor) = settings.tensor(name[0]) else {
        return match settings.optional::<Vec<f32>>(["", name[1]])? {
            Some(all) if !are_good(&all) => {
                Err(settings.error(name, format!("must have {} positive numbers", dim / 2)))
            }
            found => Ok(found),
        };
    };
    let tensor = StoredTensor::of_gguf(tensor)?;
    tensor.check_shape(&[dim / 2])?;
    let all = tensor.vector()?;
    if are_good(&all) { Ok(Some(all)) } else { Err(tensor.error("must be positive")) }
}
