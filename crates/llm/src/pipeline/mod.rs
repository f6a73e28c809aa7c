//! Pipeline parallelism: the model as a ring of ranks.
//!
//! Rank 0 embeds the tokens, each rank runs its layers and passes the activations on, and the last
//! returns the wanted rows to rank 0, which holds the output layer. So logits never cross the
//! network, and tied embeddings are stored once.

mod agreement;
mod formats;
mod model;
mod plan;
mod protocol;
mod resources;
mod split;

pub use model::Model;
pub use plan::{LoadOptions, Plan};
pub(crate) use protocol::{Piece, Step};
