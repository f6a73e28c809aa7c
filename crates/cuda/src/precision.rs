//! The two ways to multiply floats.

/// How the matrix products multiply. Sums are always taken in `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Exactly as the other backends do.
    #[default]
    F32,
    /// On tensor cores, with the factors rounded to ten bits of mantissa. It needs an A100, an
    /// RTX 3090 or a later GPU.
    Tf32,
}

impl Precision {
    /// The largest error to expect of a convolution, as a share of its largest output.
    pub fn tolerance(self) -> f64 {
        match self {
            Self::F32 => 1e-4,
            Self::Tf32 => 2e-3,
        }
    }
}
