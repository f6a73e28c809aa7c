//! Measures the links between neighbouring ranks.

use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};

use crate::address::TagId;
use crate::{Comm, Error, Rank};

/// Far more than a link that is shaped lets through in a burst.
const LONG_BYTES: usize = 1 << 20;
const SHORT_ROUNDS: usize = 15;
const LONG_ROUNDS: usize = 3;
/// A rank that slept would add its waking to the latency.
const PATIENCE: Duration = Duration::from_millis(20);

/// What it costs two ranks to send each other a message at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
#[non_exhaustive]
pub struct Link {
    /// In seconds, for a short message.
    pub latency: f64,
    /// In bytes a second, each way.
    pub bandwidth: f64,
}

impl Link {
    /// From figures that are known.
    pub const fn new(latency: f64, bandwidth: f64) -> Self {
        Self { latency, bandwidth }
    }

    /// The worse figures of the two.
    pub fn worse(self, other: Self) -> Self {
        Self::new(self.latency.max(other.latency), self.bandwidth.min(other.bandwidth))
    }
}

impl Comm {
    /// The link from each rank but the last to the next. All ranks get the same figures. It takes
    /// about 60 ms at 1 Gbit/s. Collective.
    pub fn measure_links(&self) -> Result<Vec<Link>, Error> {
        let (Rank(own), before) = (self.rank, self.set_patience(PATIENCE));
        let mut to_next = None;
        for parity in 0..2 {
            if own % 2 == parity && own + 1 < self.size {
                to_next = Some(self.measure_link(Rank(own + 1))?);
            } else if own % 2 != parity && own > 0 {
                self.measure_link(Rank(own - 1))?;
            }
        }
        self.set_patience(before);
        Ok(self.all_gather(to_next.as_slice())?.iter().flatten().copied().collect())
    }

    fn measure_link(&self, peer: Rank) -> Result<Link, Error> {
        let (sent, mut received) = (vec![1; LONG_BYTES], vec![1; LONG_BYTES]);
        // Two at a time: a rank that is ahead takes turns at waiting twice as long and not at all.
        let mut median_time = |len: usize, rounds: usize, together: u32| {
            let time = |_| {
                let start = Instant::now();
                for _ in 0..together {
                    self.exchange(
                        TagId::LINK,
                        [(peer, &sent[..len])],
                        [(peer, &mut received[..len])],
                    )?;
                }
                Ok(start.elapsed() / together)
            };
            let mut times = (0..rounds).map(time).collect::<Result<Vec<_>, Error>>()?;
            Ok::<_, Error>(times.select_nth_unstable(rounds / 2).1.as_secs_f64())
        };
        let latency = median_time(8, SHORT_ROUNDS, 2)?;
        let long = median_time(LONG_BYTES, LONG_ROUNDS, 1)?;
        Ok(Link::new(latency, LONG_BYTES as f64 / (long - latency).max(long / 8.0)))
    }
}
