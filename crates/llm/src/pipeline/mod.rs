//! The model as a ring of ranks.
//!
//! Rank 0 embeds the tokens, each rank runs its layers and passes the activations on, and the last
//! returns one row to rank 0, which holds the output layer. So logits never cross the network, and
//! tied embeddings are stored once.

mod model;
mod plan;
mod protocol;
mod session;
mod split;

pub use model::Model;
pub use plan::{LoadOptions, Plan};
pub use session::Session;
