//! `convoy w2v similar` and `convoy w2v analogy`.

use anyhow::{Result, bail};
use word_vectors::Vectors;

use crate::cli::{AnalogyArgs, QueryArgs, SimilarArgs};
use crate::console::{self, printable};
use crate::launch::RankContext;

const SUGGESTIONS: usize = 5;

pub fn similar(args: &SimilarArgs, rank: &RankContext) -> Result<()> {
    list_nearest(&args.query, &[&args.word], &[], rank)
}

pub fn analogy(args: &AnalogyArgs, rank: &RankContext) -> Result<()> {
    list_nearest(&args.query, &[&args.b, &args.c], &[&args.a], rank)
}

/// Rank 0 does it all.
fn list_nearest(args: &QueryArgs, plus: &[&str], minus: &[&str], rank: &RankContext) -> Result<()> {
    let mut pool = rank.pool()?;
    if !rank.is_root() {
        return Ok(());
    }
    let vectors = Vectors::read(&args.vectors, args.restrict_vocab.unwrap_or(usize::MAX))?;
    let find_all = |words: &[&str]| {
        words.iter().map(|word| find(&vectors, word, args, rank)).collect::<Result<Vec<_>>>()
    };
    let (minus, plus) = (find_all(minus)?, find_all(plus)?);
    vectors.nearest(&plus, &minus, args.top, &mut pool).iter().try_for_each(|neighbour| match rank
        .flags
        .json
    {
        true => console::print_json(neighbour),
        false => console::print(format_args!(
            "{:7.4}  {}\n",
            neighbour.similarity,
            printable(neighbour.word)
        )),
    })
}

fn find(vectors: &Vectors, word: &str, args: &QueryArgs, rank: &RankContext) -> Result<usize> {
    let Some(index) = vectors.find(word) else {
        let near = printable(&vectors.spelt_like(word, SUGGESTIONS).join(", "));
        let hint = if near.is_empty() { near } else { format!("; did you mean {near}?") };
        bail!("{word:?} is not in {}{hint}", args.vectors.display());
    };
    if vectors.words()[index] != word {
        rank.note(format_args!("note: {word:?} is taken as {:?}", vectors.words()[index]));
    }
    Ok(index)
}
