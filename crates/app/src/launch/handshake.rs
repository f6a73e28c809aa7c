//! Makes sure, before any other message, that all ranks run the same program in the same way.

use anyhow::{Result, bail};
use comm::{Comm, Rank};

use crate::cli::Cli;

/// Every release must go on sending this first, in one `all_gather` of bytes. The checksum of the
/// sources is empty where it is not known.
const BUILD: &str = concat!("convoy ", env!("CARGO_PKG_VERSION"), " ", env!("CONVOY_SOURCES"));

/// Collective.
pub fn check(comm: &Comm, cli: &Cli) -> Result<()> {
    let builds = comm.all_gather(BUILD.as_bytes())?;
    let builds = Vec::from_iter(builds.iter().map(Build::parse));
    for (number, build) in builds.iter().enumerate() {
        if let Some(other) = builds[..number].iter().position(|other| other.differs_from(build)) {
            bail!(
                "the ranks were built from different versions: rank {number} has {}, and rank \
                 {other} has {}; install the same on every host",
                build.describe(),
                builds[other].describe(),
            );
        }
    }
    let job = format!("{} {} {:?}", cli.name, cli.common.trace.is_some(), cli.common.timeout);
    if let Some(rank) = comm.first_to_differ(job.as_bytes())? {
        bail!("{rank} and {} differ in their command, --trace or --timeout", Rank::ROOT);
    }
    Ok(())
}

struct Build<'a> {
    version: &'a str,
    sources: &'a str,
}

impl<'a> Build<'a> {
    fn parse(text: &'a [u8]) -> Self {
        let fields = str::from_utf8(text).ok().and_then(|text| text.strip_prefix("convoy "));
        let (version, sources) = fields.and_then(|it| it.split_once(' ')).unwrap_or_default();
        Self { version, sources }
    }

    fn differs_from(&self, other: &Self) -> bool {
        let are_known = !self.sources.is_empty() && !other.sources.is_empty();
        self.version != other.version || are_known && self.sources != other.sources
    }

    fn describe(&self) -> String {
        match (self.version, self.sources) {
            ("", _) => "an older one".into(),
            (version, "") => version.into(),
            (version, sources) => format!("{version} (sources {sources})"),
        }
    }
}
