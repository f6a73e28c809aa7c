//! Where a run begins: at the start, or where a checkpoint ends.

use comm::{Comm, Rank};

use crate::checkpoint::{Passes, Position};
use crate::layout::Roles;
use crate::vocabulary::Census;
use crate::{Checkpoint, Error};

pub(crate) struct Start {
    /// Only rank 0 has all of it.
    pub position: Position,
    /// Over this rank's share.
    pub passes: Passes,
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
        let (mut position, mut values) = match checkpoint {
            Some(checkpoint) => {
                checkpoint.check_text(&census.vocabulary, census.words)?;
                (checkpoint.header.position, checkpoint.values)
            }
            None => Default::default(),
        };
        let mut whole = position.readers.iter().flat_map(Passes::stretches).copied().collect();
        comm.broadcast(Rank::ROOT, &mut whole)?;
        comm.broadcast(Rank::ROOT, &mut values)?;
        position.readers = Passes::divide(&whole, &shares);
        let own = readers.binary_search(&comm.rank()).map(|own| position.readers[own].clone());
        let learns = roles.learners().contains(&comm.rank());
        Ok(Self {
            position,
            passes: own.unwrap_or_default(),
            values: Some(values).filter(|values| learns && !values.is_empty()),
        })
    }
}
