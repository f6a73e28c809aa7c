//! The model over many ranks: a pipeline of groups, each of which shares its layers.
//!
//! Rank 0 embeds the tokens, and each group runs its layers and passes the activations on. The last hands
//! the wanted rows to the ranks of the output layer, which send rank 0 what its samplers need.

mod agreement;
mod forecast;
mod formats;
mod layout;
mod logits;
mod model;
mod options;
mod plan;
mod protocol;
mod resources;
mod runner;
mod split;
mod trials;

pub use forecast::Choice;
pub use model::Model;
pub use options::LoadOptions;
pub use plan::Plan;
pub(crate) use protocol::{Piece, Step};
pub(crate) use runner::Runner;
