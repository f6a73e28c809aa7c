//! What a learner does with batches.

mod anchor;
mod learner;
mod model;
mod negatives;
mod rows;
mod windows;

pub(crate) use self::anchor::Anchor;
pub(crate) use self::learner::{Learner, Setting, batches_at_once};
pub(crate) use self::model::Model;
pub(crate) use self::rows::Rows;
