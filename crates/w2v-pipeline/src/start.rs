//! Where a run begins: at the start, or where a checkpoint ends.

use comm::{Comm, Rank};

use crate::checkpoint::{Passes, Position};
use crate::layout::Roles;
use crate::learning::Anchor;
use crate::vocabulary::Census;
use crate::{Checkpoint, Error};

pub(crate) struct Start {
    /// Only rank 0 has more than its `readers`.
    pub position: Position,
    /// For each reader, the words in each of its sections.
    pub sections: Vec<Vec<u64>>,
    /// On the learners of a run that has an init.
    pub anchor: Option<Anchor>,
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
        let own_words = comm.all_gather(&census.own_words)?;
        let sections = Vec::from_iter(roles.readers().iter().map(|&rank| own_words[rank].to_vec()));
        let shares = Vec::from_iter(sections.iter().map(|lens| lens.iter().sum()));
        let (mut position, mut values) =
            checkpoint.map(|it| (it.header.position, it.values)).unwrap_or_default();
        let mut whole = position.readers.iter().flat_map(Passes::stretches).copied().collect();
        comm.broadcast(Rank::ROOT, &mut whole)?;
        comm.broadcast(Rank::ROOT, &mut values)?;
        position.readers = Passes::divide(&whole, &shares);
        let learns = roles.learners().contains(&comm.rank());
        Ok(Self {
            position,
            sections,
            anchor: None,
            values: Some(values).filter(|values| learns && !values.is_empty()),
        })
    }
}
