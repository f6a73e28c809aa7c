//! Which rank plays which role.

use comm::Rank;

use crate::{Error, Options};

/// How the roles are spread over the ranks. Rank 0 dispatches in both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// Every rank reads its own share of the bytes, and learns from it. All must see every file.
    Fused,
    /// Each file has a rank for each stage, and the remaining ranks learn. Only a file's tokenizer
    /// must see it.
    Staged,
}

/// What a rank does. Each number is the index of an input file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Tokenizes, filters, batches and learns, on a share of all files.
    Fused,
    /// Runs the rounds, and nothing else.
    Dispatcher,
    /// Cuts a file into words.
    Tokenizer(usize),
    /// Maps a file's words to ids, and thins them out.
    Filterer(usize),
    /// Packs a file's ids into batches.
    Batcher(usize),
    /// Trains on a file's batches.
    Learner(usize),
    /// Serves the dashboard, and nothing else.
    Visualizer,
}

/// Each rank's role.
#[derive(Clone, Debug)]
pub(crate) struct Roles(pub Vec<Role>);

impl Roles {
    pub(crate) fn assign(options: &Options, ranks: usize, files: usize) -> Result<Self, Error> {
        let visualizer = options.dashboard.map(|_| Role::Visualizer);
        let needed = 4 * files + 1 + visualizer.iter().len();
        match options.layout {
            _ if files == 0 => Err(Error::NoWords),
            Layout::Fused => Ok(Self(vec![Role::Fused; ranks])),
            Layout::Staged if ranks < needed => Err(Error::TooFewRanks { files, needed, ranks }),
            Layout::Staged => {
                let stages = [Role::Tokenizer, Role::Filterer, Role::Batcher];
                let chains = (0..files).flat_map(|file| stages.map(|stage| stage(file)));
                let learners = (0..files).cycle().map(Role::Learner);
                let roles = [Role::Dispatcher].into_iter().chain(chains).chain(learners);
                Ok(Self(roles.take(ranks - visualizer.iter().len()).chain(visualizer).collect()))
            }
        }
    }

    pub(crate) fn of(&self, rank: Rank) -> Role {
        self.0[rank.0]
    }

    pub(crate) fn playing(&self, role: Role) -> impl Iterator<Item = Rank> {
        (0..self.0.len()).map(Rank).filter(move |&rank| self.of(rank) == role)
    }

    pub(crate) fn stage(&self, role: Role) -> Rank {
        self.playing(role).next().expect("each file has every stage")
    }

    /// Those that have a share of the text.
    pub(crate) fn readers(&self) -> Vec<Rank> {
        let reads = |&rank: &Rank| matches!(self.of(rank), Role::Fused | Role::Tokenizer(_));
        (0..self.0.len()).map(Rank).filter(reads).collect()
    }

    pub(crate) fn learners(&self) -> Vec<Rank> {
        let learns = |&rank: &Rank| matches!(self.of(rank), Role::Fused | Role::Learner(_));
        (0..self.0.len()).map(Rank).filter(learns).collect()
    }
}
