//! The stages of a model, and what a plan must know of each.

/// The part of a model that goes to one rank, or to one team of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Embedding,
    Output,
    /// The last also has the final norm.
    Layer(usize),
}

impl Stage {
    /// As a graph numbers it.
    pub fn of_number(number: usize) -> Self {
        match number {
            0 => Self::Embedding,
            1 => Self::Output,
            _ => Self::Layer(number - 2),
        }
    }

    pub fn number(self) -> usize {
        match self {
            Self::Embedding => 0,
            Self::Output => 1,
            Self::Layer(layer) => layer + 2,
        }
    }
}

/// What a stage needs of memory, time and links.
#[derive(Clone, Debug, Default)]
pub(crate) struct Cost {
    /// By their names in the files. A tied output layer has none.
    pub tensors: Vec<String>,
    /// Those among them that are small, and that rounding would harm out of proportion.
    pub sensitive: Vec<String>,
    pub attentions: Vec<Heads>,
    /// The inputs and outputs of its products, for one row.
    pub activations: usize,
    /// In its products, for one row.
    pub multiplications: usize,
    /// Of the experts that a row does not choose.
    pub unused_weights: usize,
    /// The columns of each tensor that a norm needs whole, and of each that only a product does.
    pub residuals: Vec<usize>,
    pub factors: Vec<usize>,
}

impl Cost {
    /// The share of its weights that one row needs.
    pub fn density(&self) -> f64 {
        self.multiplications as f64 / (self.multiplications + self.unused_weights) as f64
    }
}

/// Of one attention, or of a recurrent layer in its place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Heads {
    pub queries: usize,
    pub kv: usize,
    pub dim: usize,
    pub kept: Kept,
}

/// What such a layer keeps of a sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kept {
    All,
    /// So many positions.
    Window(usize),
    /// So many floats.
    State(usize),
}
