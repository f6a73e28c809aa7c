//! From the arguments to the list of images.

use std::fs::File;
use std::io;

use anyhow::{Context, Result, bail};
use vision::{Listing, PathList, Skipped};

use crate::cli::ClassifyArgs;
use crate::console::some_paths;
use crate::launch::RankContext;

/// A job begins once so many have been found. Of a shorter list, all is known by then.
pub const FIRST_IMAGES: usize = 1000;

/// Fails if there is nothing to classify, before a model is fetched for it.
pub fn start_listing(args: &ClassifyArgs, rank: &RankContext) -> Result<Listing> {
    let list = match &args.files_from {
        Some(path) if path == "-" => Some(PathList::new("standard input", io::stdin())),
        Some(path) => {
            let file =
                File::open(path).with_context(|| format!("--files-from {}", path.display()))?;
            Some(PathList::new(path, file))
        }
        None => None,
    };
    let mut listing = Listing::start(args.paths.clone(), list)?;
    let first = listing.look_ahead(FIRST_IMAGES)?;
    rank.will_read(first.iter().map(|image| image.0))?;
    let refusal = match first[..] {
        [] => {
            let places =
                args.paths.iter().chain(&args.files_from).map(|path| path.display().to_string());
            Some(format!("there are no images in {}", Vec::from_iter(places).join(", ")))
        }
        [(path, Some(problem)), ..]
            if first.len() < FIRST_IMAGES && first.iter().all(|it| it.1.is_some()) =>
        {
            Some(format!("{}: {problem}", path.display()))
        }
        _ => None,
    };
    if let Some(refusal) = refusal {
        listing.skipped().into_iter().for_each(|skipped| warn_of(skipped, rank));
        bail!(refusal);
    }
    Ok(listing)
}

pub fn warn_of(skipped: &Skipped, rank: &RankContext) {
    for (paths, why) in [
        (skipped.hidden(), "hidden"),
        (skipped.repeated(), "a folder that is listed by another path"),
    ] {
        if let Some(first) = paths.iter().min() {
            rank.warn(format_args!("skipped as {why}: {}", some_paths(first, paths.len())));
        }
    }
}
