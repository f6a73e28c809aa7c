//! Answers a file of prompts, many at once, with a row for each line in the file's order.

mod line;

use std::collections::{BTreeMap, VecDeque};

use journal::{Journal, JournalError};
use llm::{Engine, PromptLine, Prompts, RequestId, Session};
use serde_json::{Value, json};

use self::line::Line;
use crate::formats::merged;
use crate::{Service, Settings};

/// Without a journal, rows wait for earlier ones. Only so many for each slot may begin after the oldest.
const LEAD: usize = 64;

/// A file of prompts, in Convoy's own format or in OpenAI's for batches.
pub struct Batch {
    /// Those that the journal lacks, though it has later ones.
    missing: VecDeque<PromptLine>,
    prompts: std::iter::Fuse<Prompts>,
    journal: Option<Journal>,
    is_json: bool,
    tally: Tally,
}

/// How far a [`Batch`] has come.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Tally {
    /// The lines that have their row, those from the journal too.
    pub lines: usize,
    /// How many of those rows are errors.
    pub failed: usize,
    /// How many of this run's are plain text.
    pub in_text: usize,
    /// The tokens of this run's prompts.
    pub prompt_tokens: usize,
    /// Those of its answers.
    pub new_tokens: usize,
}

impl Batch {
    /// A line in OpenAI's format gets a row of JSON in any case.
    pub fn new(prompts: Prompts, is_json: bool) -> Self {
        let (missing, journal, tally) = Default::default();
        Self { missing, prompts: prompts.fuse(), journal, is_json, tally }
    }

    /// For [`Journal::open`]: all of a `service` that rows depend on, and `further` settings.
    pub fn settings(service: &Service, further: Value) -> Value {
        merged(settings_of(service), further)
    }

    /// Keeps each row in the `journal` as soon as it is done, and leaves out the lines that this has
    /// already. Fails if those were other prompts.
    pub fn with_journal<E: From<llm::Error> + From<JournalError>>(
        mut self,
        journal: Journal,
    ) -> Result<Self, E> {
        for (number, kept) in journal.entries() {
            loop {
                match self.prompts.next().transpose()? {
                    Some(line) if line.number < number => self.missing.push_back(line),
                    Some(line) if line.number == number && line::checksum(&line) == kept.input => {
                        break;
                    }
                    _ => {
                        return Err(journal
                            .mismatch(format_args!("prompts: line {number} has changed"))
                            .into());
                    }
                }
            }
            self.tally.lines += 1;
            self.tally.failed += usize::from(kept.has_failed);
        }
        Ok(Self { journal: Some(journal), ..self })
    }

    /// So far.
    pub fn tally(&self) -> Tally {
        self.tally
    }

    /// `write` gets the rows in order: as they come, or with a journal all at the end. `progress` is
    /// called after each line. A line that is bad fails alone.
    pub fn run<E: From<llm::Error> + From<JournalError>>(
        &mut self,
        session: &mut Session,
        service: &Service,
        mut write: impl FnMut(&str) -> Result<(), E>,
        mut progress: impl FnMut(Tally),
    ) -> Result<(), E> {
        let lead = LEAD * session.plan().concurrency();
        let mut engine = Engine::new(session, service.tokenizer()).for_one_pass();
        // By their numbers; and for each request, its line's number and which of its choices it is.
        let mut open = BTreeMap::<usize, Line>::new();
        let mut owners = BTreeMap::<RequestId, (usize, usize)>::new();
        loop {
            while engine.has_room()
                && open.len() < lead
                && let Some(given) =
                    self.missing.pop_front().map(Ok).or_else(|| self.prompts.next())
            {
                let (line, ids) = Line::submit(given?, service, &mut engine);
                owners.extend(
                    ids.into_iter().enumerate().map(|(choice, id)| (id, (line.number, choice))),
                );
                open.insert(line.number, line);
            }
            if open.is_empty() {
                break;
            }
            for (id, event) in engine.step()? {
                let (number, choice) = owners[&id];
                if let llm::Event::Finished(_) = event {
                    owners.remove(&id);
                }
                open.entry(number).and_modify(|line| line.take(choice, event));
            }
            let (has_journal, mut are_all_done) = (self.journal.is_some(), true);
            let is_due = |_: &usize, line: &mut Line| {
                are_all_done &= line.is_done();
                are_all_done || has_journal && line.is_done()
            };
            for (_, line) in open.extract_if(.., is_due) {
                let row = line.row(self.is_json);
                match &mut self.journal {
                    Some(journal) => {
                        journal.add(line.number, line.input, line.has_failed(), &row)?;
                    }
                    None => write(&row)?,
                }
                line.count(&mut self.tally, self.is_json);
                progress(self.tally);
            }
        }
        self.journal.iter().flat_map(Journal::rows).try_for_each(|row| write(&row?))
    }

    /// Deletes the journal. Call it once the rows are safe elsewhere.
    pub fn finish(self) -> Result<Tally, JournalError> {
        self.journal.map_or(Ok(()), Journal::delete).map(|()| self.tally)
    }
}

fn settings_of(service: &Service) -> Value {
    let Settings { name: _, options, system, raw, stop, logprobs, schema } = service.settings();
    // With the digits that the user gave.
    let float = |value: f32| value.to_string().parse::<f64>().ok();
    json!({
        "ctx": service.context(), "max_tokens": options.max_tokens, "temperature": float(options.temperature),
        "top_k": options.top_k, "top_p": float(options.top_p), "min_p": float(options.min_p),
        "repeat_penalty": float(options.repeat_penalty), "presence_penalty": float(options.presence_penalty),
        "frequency_penalty": float(options.frequency_penalty), "logit_bias": options.logit_bias, "seed": options.seed,
        "system": system, "raw": raw, "stop": stop, "logprobs": logprobs, "json_schema": schema,
    })
}
