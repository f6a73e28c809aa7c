//! What a learner does with batches.

mod learner;
mod model;
mod negatives;
mod windows;

pub(crate) use self::learner::{Learner, batches_at_once};
pub(crate) use self::model::Model;
