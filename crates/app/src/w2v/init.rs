//! `--init`, and the settings that a run takes over from it.

use anyhow::{Context, Result};
use comm::Rank;
use w2v_pipeline::{Init, Mode, Subwords, Tokenizer};

use crate::cli::{Inherited, TrainArgs};
use crate::launch::RankContext;

/// Only rank 0 reads it. Collective.
pub fn read(args: &TrainArgs, rank: &RankContext) -> Result<(Option<Init>, Inherited)> {
    let init = args
        .init
        .as_deref()
        .filter(|_| rank.is_root())
        .map(Init::read)
        .transpose()
        .context("--init")?;
    if let Some(count @ 1..) = init.as_ref().map(Init::left_out) {
        rank.warn(format_args!(
            "--init: {count} word(s) come twice or have over 255 bytes, and are left out"
        ));
    }
    let mut numbers = Vec::from_iter(init.iter().flat_map(|init| {
        let [shortest, longest, buckets] =
            init.subwords().map_or([0; 3], |it| [it.shortest, it.longest, it.buckets]);
        let (is_cbow, is_whitespace) =
            (init.mode() == Some(Mode::Cbow), init.tokenizer() == Some(Tokenizer::Whitespace));
        [init.dim() as u32, is_cbow.into(), is_whitespace.into(), shortest, longest, buckets]
    }));
    rank.comm.broadcast(Rank::ROOT, &mut numbers)?;
    let [dim, is_cbow, is_whitespace, shortest, longest, buckets] =
        numbers.try_into().unwrap_or_default();
    let inherited = Inherited {
        dim: (dim as u16).try_into().ok(),
        is_cbow: is_cbow == 1,
        is_whitespace: is_whitespace == 1,
        subwords: (buckets > 0).then_some(Subwords { shortest, longest, buckets }),
    };
    Ok((init, inherited))
}
