//! `convoy w2v similar` and `convoy w2v analogy`.

use std::io;

use anyhow::{Context, Result, bail, ensure};
use sched::Pool;
use serde::Serialize;
use word_vectors::{Neighbour, Search, Term, Vectors};

use crate::cli::{AnalogyArgs, QueryArgs, SimilarArgs};
use crate::console::{self, printable};
use crate::launch::{Incomplete, RankContext};

const SUGGESTIONS: usize = 5;

#[derive(Serialize)]
struct Row<'a> {
    /// Where there are many.
    #[serde(skip_serializing_if = "Option::is_none")]
    query: Option<&'a str>,
    #[serde(flatten)]
    neighbour: Neighbour<'a>,
}

pub fn similar(args: &SimilarArgs, rank: &RankContext) -> Result<()> {
    let [plus, minus] = [[&args.words[..], &args.positive].concat(), args.negative.clone()];
    with_asker(&args.query, rank, |asker| match plus.is_empty() && minus.is_empty() {
        true => asker.answer_lines(),
        false => {
            asker.answer([&plus, &minus].map(|words| words.iter().map(String::as_str).collect()))
        }
    })
}

pub fn analogy(args: &AnalogyArgs, rank: &RankContext) -> Result<()> {
    with_asker(&args.query, rank, |asker| asker.answer([vec![&args.b, &args.c], vec![&args.a]]))
}

/// Rank 0 does it all.
fn with_asker(
    args: &QueryArgs,
    rank: &RankContext,
    ask: impl FnOnce(&mut Asker) -> Result<()>,
) -> Result<()> {
    let mut pool = rank.pool()?;
    if !rank.is_root() {
        return Ok(());
    }
    let vectors = &Vectors::read(&args.vectors, args.restrict_vocab.unwrap_or(usize::MAX))?;
    ask(&mut Asker { search: Search::new(vectors, &mut pool), vectors, pool, args, rank })
}

/// The words that count for a neighbour, and those that count against it.
type Query<'w> = [Vec<&'w str>; 2];

struct Asker<'a> {
    vectors: &'a Vectors,
    search: Search<'a>,
    pool: Pool,
    args: &'a QueryArgs,
    rank: &'a RankContext<'a>,
}

impl<'a> Asker<'a> {
    fn answer(&mut self, query: Query) -> Result<()> {
        let neighbours = self.nearest(query)?;
        self.print(None, neighbours)
    }

    /// A line that fails does not stop the others.
    fn answer_lines(&mut self) -> Result<()> {
        let (mut asked, mut failed) = (0, 0);
        for line in text::Lines::new(io::stdin().lock()) {
            let query = &line.context("cannot read standard input")?.text;
            let outcome = self.nearest(self.parse(query));
            (asked, failed) = (asked + 1, failed + usize::from(outcome.is_err()));
            match outcome {
                Ok(neighbours) => self.print(Some(query), neighbours)?,
                Err(error) if self.rank.flags.json => {
                    console::print_json(
                        &serde_json::json!({ "query": query, "error": error.to_string() }),
                    )?;
                }
                Err(error) => {
                    console::print(format_args!("{}\n  error: {error}\n\n", printable(query)))?;
                }
            }
        }
        ensure!(asked > 0, "no WORD is given, and standard input has no query");
        ensure!(
            failed == 0,
            Incomplete(format!("{failed} of {asked} queries could not be answered"))
        );
        Ok(())
    }

    /// As `king - man + woman`, or `king -man woman`.
    fn parse<'w>(&self, line: &'w str) -> Query<'w> {
        let (mut query, mut side) = (Query::default(), 0);
        let is_known = |word| matches!(self.search.term(word), Some(Term::Known(_)));
        for word in line.split_whitespace() {
            let sign = ["+", "-"].iter().position(|sign| word.starts_with(sign));
            match sign {
                Some(sign) if word.len() == 1 && word != line => side = sign,
                Some(sign) if word.len() > 1 && !is_known(word) => query[sign].push(&word[1..]),
                _ => query[std::mem::take(&mut side)].push(word),
            }
        }
        query
    }

    fn nearest(&mut self, [plus, minus]: Query) -> Result<Vec<Neighbour<'a>>> {
        ensure!(!plus.is_empty() || !minus.is_empty(), "it has no word");
        let terms = |words: Vec<&str>| {
            words.into_iter().map(|word| self.term(word)).collect::<Result<Vec<_>>>()
        };
        let (minus, plus) = (terms(minus)?, terms(plus)?);
        Ok(self.search.nearest(&plus, &minus, self.args.top, &mut self.pool))
    }

    fn term(&self, word: &str) -> Result<Term> {
        let Some(term) = self.search.term(word) else {
            let near = printable(&self.vectors.spelt_like(word, SUGGESTIONS).join(", "));
            let hint = if near.is_empty() { near } else { format!("; did you mean {near}?") };
            bail!("{word:?} is not in {}{hint}", self.args.vectors.display());
        };
        match term {
            Term::Known(index) if self.vectors.words()[index] == word => {}
            Term::Known(index) => self
                .rank
                .note(format_args!("note: {word:?} is taken as {:?}", self.vectors.words()[index])),
            _ => self
                .rank
                .note(format_args!("note: {word:?} is unseen, and gets the vector of its n-grams")),
        }
        Ok(term)
    }

    fn print(&self, query: Option<&str>, neighbours: Vec<Neighbour>) -> Result<()> {
        if self.rank.flags.json {
            return neighbours
                .into_iter()
                .try_for_each(|neighbour| console::print_json(&Row { query, neighbour }));
        }
        let lines =
            neighbours.iter().map(|it| format!("{:7.4}  {}\n", it.similarity, printable(it.word)));
        let lines = String::from_iter(lines);
        console::print(
            query.map_or(lines.clone(), |query| format!("{}\n{lines}\n", printable(query))),
        )
    }
}
