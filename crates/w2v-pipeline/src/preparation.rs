//! All that the ranks do together before the first round: open the text, count it, and plan.

use std::path::Path;
use std::sync::Arc;

use comm::{Comm, Reduction};
use cpu_kernels::Isa;
use sched::Pool;

use crate::chain::{Cutter, Filter};
use crate::checkpoint::Checksums;
use crate::held_out::{Spacing, Validation};
use crate::init::Lineage;
use crate::layout::Roles;
use crate::learning::{Anchor, Rows};
use crate::seed::{Purpose, Seed};
use crate::start::Start;
use crate::text::{Corpus, Part, Sections};
use crate::vocabulary::{Census, Phrases, Vocabulary};
use crate::{Error, Event, Init, Observer, Options, Origin, Plan, Role, RoundEnd, footprint};

/// A section has at least what a thread takes at once, for each thread.
const SECTION_BYTES_FOR_A_THREAD: u64 = 128 << 10;

pub(crate) struct Prepared {
    pub plan: Plan,
    pub vocabulary: Vocabulary,
    pub rows: Rows,
    pub lineage: Lineage,
    pub checksums: Checksums,
    pub input: Input,
}

/// What this rank's role uses up.
pub(crate) struct Input {
    pub parts: Vec<Part>,
    /// In the place of those, where learners take over text from one another.
    pub sections: Option<Sections>,
    pub cutter: Cutter,
    pub filter: Option<Filter>,
    pub validation: Validation,
    pub start: Start,
}

/// Collective.
pub(crate) fn prepare(
    comm: &Comm,
    pool: &mut Pool,
    (paths, options, roles): (&[&Path], &Options, Roles),
    (Origin { init, checkpoint }, mut checksums): (Origin, Checksums),
    observer: &mut dyn Observer,
) -> Result<Prepared, Error> {
    let (isa, role) = (Isa::from_env()?, roles.of(comm.rank()));
    let Corpus { parts, files, skipped_lines, caveats } =
        Corpus::open(comm, &roles, paths, options)?;
    caveats.iter().for_each(|caveat| observer.on_event(Event::Caveat(caveat)));
    let init = Init::broadcast(comm, init)?;
    let earlier = init.as_ref().map(|init| &init.vocabulary);

    let mut threads = [pool.threads() as u64];
    comm.all_reduce(Reduction::Max, &mut threads)?;
    let round_end = match options.round_end {
        _ if roles.learners().len() == 1 => RoundEnd::Batches,
        Some(chosen) => chosen,
        None if threads[0] > 1 && files.is_some() && options.round_batches.is_none() => {
            RoundEnd::Time
        }
        None => RoundEnd::Batches,
    };
    let sections = files.filter(|_| round_end == RoundEnd::Time);
    let sections = sections
        .map(|files| Sections::new(files, comm.size(), threads[0] * SECTION_BYTES_FOR_A_THREAD));

    let mut cutter = Cutter { tokenizer: options.tokenizer, phrases: None };
    if let Some(threshold) = options.phrases {
        let (phrases, unjoined) = Phrases::find(comm, pool, &parts, (options, threshold), earlier)?;
        (cutter.phrases, checksums.unjoined) = (Some(Arc::new(phrases)), Some(unjoined));
    }
    let own = match &sections {
        Some(all) => (0..all.each)
            .map(|own| all.parts(comm.rank().0 * all.each + own))
            .collect::<Result<_, _>>()?,
        None => vec![parts.clone()],
    };
    let mut census = Census::take(comm, pool, (own, &cutter), options.min_count, earlier)?;
    checkpoint
        .iter()
        .try_for_each(|it| it.check_text(&census.vocabulary, census.words, checksums.unjoined))?;
    let stored = checkpoint.as_ref().filter(|_| options.phrases.is_some()).map(|it| &it.vocabulary);
    census.vocabulary = Vocabulary::broadcast(comm, stored)?.unwrap_or(census.vocabulary);

    let rows = Rows::new(&census.vocabulary, options)?;
    footprint::check(
        comm,
        &roles,
        options,
        (&census, &rows),
        checkpoint.is_some(),
        observer.saves_checkpoints(),
    )?;
    let mut start = Start::agree(comm, &roles, &census, checkpoint)?;
    let lineage =
        init.as_ref().map(|init| Lineage::new(init, &census.vocabulary)).unwrap_or_default();
    let init = init.filter(|_| roles.learners().contains(&comm.rank()));
    start.anchor = init.map(|init| Anchor::new(init, &lineage, &census.vocabulary, &rows, options));

    let filter = matches!(role, Role::Fused | Role::Tokenizer(_) | Role::Filterer(_))
        .then(|| Filter::new(&census.vocabulary, options.sample));
    let (spacing, seed) =
        (Spacing::for_text_of(census.words), Seed::new(options.seed, Purpose::HeldOut));
    let validation = census.passages.gather(comm, filter.as_ref(), spacing, seed)?;
    let mut plan = Plan::new(options, roles, &census, &validation, skipped_lines, isa);
    (plan.round_end, plan.ngrams) = (round_end, rows.buckets.len());
    plan.phrases = cutter.phrases.as_deref().map_or(0, Phrases::len);
    plan.earlier_words = lineage.indices.iter().flatten().count();
    let input = Input { parts, sections, cutter, filter, validation, start };
    Ok(Prepared { plan, vocabulary: census.vocabulary, rows, lineage, checksums, input })
}
