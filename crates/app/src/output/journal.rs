//! `--resume`: a job keeps what it has finished beside its `--output`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use journal::Journal;
use serde_json::Value;

use super::Output;
use crate::launch::RankContext;

pub struct JournalPlace {
    path: PathBuf,
    resumes: bool,
}

impl JournalPlace {
    /// A pipe or a device has no such place.
    pub fn beside(output: Option<&Output>, resumes: bool) -> Result<Option<Self>> {
        let file = output.filter(|output| !output.is_stream());
        ensure!(!resumes || file.is_some(), "--resume: --output must be a plain file");
        Ok(file.map(|file| Self { path: file.real.with_added_extension("journal"), resumes }))
    }

    /// Without `--resume`, an earlier job's journal is set aside. Users know a row by this `noun`.
    pub fn open(
        &self,
        model: &[PathBuf],
        settings: Value,
        noun: &str,
        rank: &RankContext,
    ) -> Result<Journal> {
        let path = self.path.display();
        if !self.resumes
            && let Some(kept) = Journal::set_aside(&self.path)?
        {
            rank.warn(format_args!(
                "without --resume this job begins anew; an earlier one's {noun}s were moved from {path} to {}",
                kept.display()
            ));
        }
        let journal = Journal::open(&self.path, model, settings).context(self.flag())?;
        if self.resumes {
            rank.note(format_args!("{path} has {} {noun}(s) already", journal.entries().count()));
        }
        Ok(journal)
    }

    /// The one that a problem with the journal is put down to.
    pub fn flag(&self) -> &'static str {
        if self.resumes { "--resume" } else { "--output" }
    }
}
