//! Vector arithmetic for neural networks, with the instruction set chosen at run time: matrix
//! products over packed float or quantized weights, attention, the functions around them,
//! word2vec's training steps, and the steps of convolutions.
//!
//! Every call runs on the calling thread, on a piece of work that is small enough to schedule.
//! On one [`Isa`], **a product row's result depends on that row alone**, bit for bit: not on how
//! many rows share the call, nor on how the work is cut up. The vector lanes of a product span
//! different outputs, so each output is one sum, taken in the order of its inputs.
//!
//! ```
//! use convoy_cpu_kernels::{Arena, Isa, PANEL_ROWS, WeightFormat, Weights};
//!
//! let (isa, format) = (Isa::from_env()?, WeightFormat::F16);
//! let mut weights = Weights::zeroed(&mut Arena::new(), format, 2, 3)?;
//! for mut panel in weights.panels_mut() {
//!     panel.fill(isa, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
//! }
//!
//! let mut packed = vec![0; format.packed_input_len(3)];
//! format.pack_inputs(isa, &[1.0, 0.0, -1.0], 3, &mut packed);
//! let mut sums = [[0.0; PANEL_ROWS]];
//! weights.multiply_panel(isa, 0, &packed, &mut sums);
//! assert_eq!(sums[0][..2], [-2.0, -2.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod activations;
mod arena;
mod attention;
mod blocks;
pub mod convolution;
mod delta_rule;
mod elementwise;
mod format;
mod isa;
mod planes;
mod prefetch;
mod product;
mod rounding;
mod simd;
mod weights;
mod word2vec;

pub use activations::{Curve, layer_norm, softmax};
pub use arena::{Arena, Floats};
pub use attention::{CacheFormat, HeadCache, PAGE_POSITIONS, Scoring};
pub use blocks::{GROUP_ROWS, PANEL_ROWS, SlabCodes};
pub use delta_rule::DeltaStep;
pub use elementwise::{Gate, rms_norm, rotate_halves, silu, soft_cap, swiglu};
pub use format::WeightFormat;
pub use isa::{Isa, IsaError};
pub use rounding::{ROUNDED_TOGETHER, round_row, rounded_len};
pub use weights::{PanelMut, Weights, multiply_columns};
pub use word2vec::{Parts, Predictor, Window, Windows, WordVectors};
