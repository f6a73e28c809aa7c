//! Where a run begins: at the start, or where a checkpoint ends.

use comm::{Comm, Rank};

use crate::checkpoint::Position;
use crate::layout::Roles;
use crate::vocabulary::Census;
use crate::{Checkpoint, Error};

pub(crate) struct Start {
    /// Only rank 0 has all of it.
    pub position: Position,
    /// The words of this rank's share that have been trained, over all epochs.
    pub words_done: u64,
    /// As in a checkpoint, on the learners of a resumed run.
    pub values: Option<Vec<f32>>,
}

impl Start {
    /// Only rank 0 has the checkpoint. Collective.
    pub fn agree(
        comm: &Comm,
        roles: &Roles,
        census: &Census,
        checkpoint: Option<Checkpoint>,
    ) -> Result<Self, Error> {
        let (own_words, readers) = (comm.all_gather(&[census.own_words])?, roles.readers());
        let shares = Vec::from_iter(readers.iter().map(|&rank| own_words[rank][0]));
        let (position, mut values) = match checkpoint {
            Some(checkpoint) => {
                checkpoint.check_text(&census.vocabulary, census.words)?;
                (checkpoint.header.position, checkpoint.values)
            }
            None => Default::default(),
        };
        let mut position = position.for_shares(&shares);
        comm.broadcast(Rank::ROOT, &mut position.readers)?;
        comm.broadcast(Rank::ROOT, &mut values)?;
        let words_done =
            readers.binary_search(&comm.rank()).map_or(0, |own| position.readers[own][1]);
        let learns = roles.learners().contains(&comm.rank());
        Ok(Self {
            position,
            words_done,
            values: Some(values).filter(|values| learns && !values.is_empty()),
        })
    }
}
