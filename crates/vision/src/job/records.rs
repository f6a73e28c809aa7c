//! Outcomes as a journal keeps them. An image's *line* is its place in the list, from 1.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use journal::Journal;
use serde::{Deserialize, Serialize};

use super::Outcome;
use crate::{Class, Error, ImageError, Listing, Prediction};

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Row {
    /// Each class has its index and its probability. The features are little-endian f32, in Base64.
    Classified {
        top: Vec<(usize, f32)>,
        features: String,
    },
    Failed {
        error: String,
    },
}

fn checksum(path: &Path) -> u32 {
    crc32fast::hash(path.as_os_str().as_bytes())
}

pub(super) fn keep(
    journal: &mut Journal,
    index: usize,
    path: &Path,
    outcome: &Outcome,
) -> Result<(), Error> {
    let row = match outcome {
        Ok(Prediction { top, features }) => Row::Classified {
            top: top.iter().map(|class| (class.index, class.probability)).collect(),
            features: BASE64_STANDARD.encode(bytemuck::cast_slice(features)),
        },
        Err(error) => Row::Failed { error: error.to_string() },
    };
    let row = serde_json::to_string(&row).expect("all of it is plain JSON");
    Ok(journal.add(index + 1, checksum(path), outcome.is_err(), &row)?)
}

fn outcome_in(row: &str) -> Option<Outcome> {
    Some(match serde_json::from_str(row).ok()? {
        Row::Classified { top, features } => Ok(Prediction {
            top: top.into_iter().map(|(index, probability)| Class { index, probability }).collect(),
            features: bytemuck::pod_collect_to_vec(&BASE64_STANDARD.decode(features).ok()?),
        }),
        Row::Failed { error } => Err(ImageError::new(error)),
    })
}

/// Takes the images that the journal has from the `listing`, up to the first that it lacks, and
/// reports them. Returns how many.
pub(super) fn replay<E: From<Error>>(
    journal: &Journal,
    listing: &mut Listing,
    mut report: impl FnMut(usize, &Path, Outcome) -> Result<(), E>,
) -> Result<usize, E> {
    let mut count = 0;
    for ((line, entry), row) in journal.entries().zip(journal.rows()) {
        let outcome = outcome_in(&row.map_err(Error::from)?).filter(|_| line == count + 1);
        let Some(outcome) = outcome else { break };
        let problem = match listing.look_ahead(1)?[..] {
            [(path, _)] if checksum(path) == entry.input => None,
            [(path, _)] => Some(format!("number {line} was not {}", path.display())),
            _ => Some(format!("there are now only {count}")),
        };
        if let Some(problem) = problem {
            return Err(Error::from(journal.mismatch(format_args!("images: {problem}"))).into());
        }
        let listed = listing.take(1).next().expect("it was looked at");
        report(count, &listed.path, outcome)?;
        count += 1;
    }
    Ok(count)
}
