//! Works out a run's memory before any model is made.

use comm::{Comm, Rank};

use crate::layout::Roles;
use crate::learning::Rows;
use crate::vocabulary::Census;
use crate::{Error, Options};

/// Rows are filled up to whole vectors of the widest instruction set.
const ROW_STEP: usize = 16;
/// The most that are held out, which keep their negatives for the whole run.
const VALIDATION_WINDOWS: u64 = 256 * 32;

/// Only rank 0 knows whether the run `resumes`, and whether it `saves` checkpoints. Collective.
pub(crate) fn check(
    comm: &Comm,
    roles: &Roles,
    options: &Options,
    (census, rows): (&Census, &Rows),
    resumes: bool,
    saves: bool,
) -> Result<(), Error> {
    let mut flags = vec![u8::from(resumes), u8::from(saves)];
    comm.broadcast(Rank::ROOT, &mut flags)?;
    let (learners, own) = (roles.learners(), comm.rank());
    let (words, dim) = (census.vocabulary.len(), usize::from(options.dim.get()));

    // In matrices, of which a model has two. Merging keeps a base, and the changes in bytes.
    let of_learner = match learners.len() {
        _ if !learners.contains(&own) => 0,
        1 => 2,
        _ => 5,
    };
    // Every rank is sent a checkpoint that is resumed. The first learner hands its rows to rank 0.
    let of_resuming = if flags[0] == 1 && own != Rank::ROOT { 2 } else { 0 };
    let of_results = if own == Rank::ROOT || own == learners[0] {
        if rows.parts.is_some() { 4 } else { 1 + u64::from(flags[1]) }
    } else {
        0
    };
    let matrix = (rows.len() / 2 * dim.next_multiple_of(ROW_STEP)) as u64;
    let windows = if of_learner > 0 {
        VALIDATION_WINDOWS.min(census.words) / learners.len() as u64
    } else {
        0
    };
    let numbers = (of_learner + of_resuming + of_results) * matrix
        + windows * u64::from(options.negative.get());
    comm.check_memory(4 * numbers)?.map_err(|shortfall| Error::DoesNotFit { words, dim, shortfall })
}
