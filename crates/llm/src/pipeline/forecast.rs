//! Predicts how long a token takes in a layout, from the ranks' trials and their links.

use std::fmt;
use std::ops::Range;

use comm::Link;
use cpu_kernels::rounded_len;

use super::formats::Formats;
use super::layout::Layout;
use super::runner::OVERLAPPED_ROWS;
use super::trials::Pace;
use crate::models::Stage;

/// Each exchange waits for the slowest rank, which adds this share to the computing.
const SKEW: f64 = 0.04;
/// What each further message takes of a rank's time, unless the whole latency is less.
const MESSAGE_SECONDS: f64 = 10e-6;
/// For stopping a GPU and copying both ways. This is a guess.
const GPU_EXCHANGE_SECONDS: f64 = 30e-6;

/// What one row asks of a layer, or of the output layer.
#[derive(Clone, Copy)]
pub(super) struct Work {
    pub bytes: f64,
    pub multiplications: f64,
}

/// A model and a job, in the figures that decide a layout.
#[derive(Clone, Copy)]
pub(super) struct Workload {
    pub layer: Work,
    pub output: Work,
    /// In a layer, and the bytes of one row in all of them.
    pub exchanges: usize,
    pub exchanged_bytes: f64,
    /// Of one row: between two groups, to the output layer, and back from all of that.
    pub passed_bytes: [f64; 3],
    /// How many sequences are decoded at once. With `None`, all steps are full of prompts.
    pub sequences: Option<usize>,
}

impl Workload {
    pub fn new(formats: Formats, sequences: Option<usize>) -> Self {
        let (checkpoint, first) = (formats.checkpoint, Stage::Layer(0));
        let (cost, layers) = (checkpoint.cost(first), checkpoint.layers());
        let factor = |stage, columns| {
            if formats.rounds_inputs(stage) { rounded_len(columns) } else { columns }
        };
        let factors = cost.factors.iter().map(|&columns| factor(first, columns));
        let bytes = |words: usize| (words * size_of::<u32>()) as f64;
        let weights: u64 = (0..layers).map(|layer| formats.weight_bytes(Stage::Layer(layer))).sum();
        // Each sequence reads a few of the experts, and a text that is scored reads them all.
        let share_read =
            sequences.map_or(1.0, |count| 1.0 - (1.0 - cost.density()).powf(count as f64));
        // Scoring a text needs all logits, and sampling only a few.
        let (width, logits) = (cost.residuals[0], sequences.map_or(checkpoint.vocabulary, |_| 0));
        Self {
            layer: Work {
                bytes: weights as f64 / layers as f64 * share_read,
                multiplications: cost.multiplications as f64,
            },
            output: Work {
                bytes: formats.output_bytes() as f64,
                multiplications: checkpoint.cost(Stage::Output).multiplications as f64,
            },
            exchanges: cost.factors.len() + cost.residuals.len(),
            exchanged_bytes: bytes(factors.chain(cost.residuals.iter().copied()).sum()),
            passed_bytes: [width, factor(Stage::Output, width), logits].map(bytes),
            sequences,
        }
    }
}

pub(super) struct Forecast {
    pub workload: Workload,
    /// For each rank.
    pub paces: Vec<Pace>,
    /// From each rank to the next.
    pub links: Vec<Link>,
}

impl Forecast {
    /// How quickly each rank would get through a layer's step.
    pub fn speeds(&self, groups: usize) -> Vec<f64> {
        let (work, rows) = (self.workload.layer, self.rows(groups));
        self.paces.iter().map(|pace| 1.0 / pace.seconds(work, rows)).collect()
    }

    /// The fastest ranks, in their order, and as many as gain more than their messages cost.
    pub fn output_ranks(&self, groups: usize) -> Vec<usize> {
        let (speeds, mut ranks) = (self.speeds(groups), Vec::from_iter(0..self.paces.len()));
        ranks.sort_by(|&a, &b| speeds[b].total_cmp(&speeds[a]));
        let time = |&count: &usize| self.output_seconds(&ranks[..count], groups);
        ranks.truncate((1..=ranks.len()).min_by(|a, b| time(a).total_cmp(&time(b))).unwrap_or(1));
        ranks.sort_unstable();
        ranks
    }

    /// Of all sequences together, where the groups have so many `layers`.
    pub fn tokens_per_second(&self, layout: &Layout, layers: &[usize]) -> f64 {
        let (groups, sequences) = (layout.groups.len(), self.workload.sequences);
        let (rows, is_full) = (self.rows(groups), sequences.is_none_or(|count| count >= groups));
        let times = layout.groups.iter().zip(layers).map(|(team, &layers)| {
            let ranks = team.ranks()[0].0..team.ranks()[0].0 + team.ranks().len();
            layers as f64 * self.layer_seconds(layout, ranks, rows, is_full)
        });
        let output = self.output_seconds(&layout.output_ranks(), groups);
        let link = self.worst_link(0..self.paces.len());
        let passing = rows * self.workload.passed_bytes[0] / link.bandwidth;
        if is_full && groups > 1 {
            rows / (times.fold(passing, f64::max) + link.latency + output)
        } else {
            let lap = times.sum::<f64>() + (groups - 1) as f64 * (link.latency + passing) + output;
            sequences.map_or(rows, |count| count as f64) / lap
        }
    }

    pub fn worst_link(&self, ranks: Range<usize>) -> Link {
        let links = self.links[ranks.start..ranks.end - 1].iter().copied();
        links.fold(Link::new(0.0, f64::INFINITY), Link::worse)
    }

    /// In a step.
    fn rows(&self, groups: usize) -> f64 {
        let full = 2 * OVERLAPPED_ROWS;
        self.workload.sequences.map_or(full as f64, |count| (count as f64 / groups as f64).max(1.0))
    }

    /// Unless the pipeline `is_full`, a group has its hosts to itself.
    fn layer_seconds(&self, layout: &Layout, ranks: Range<usize>, rows: f64, is_full: bool) -> f64 {
        let (Workload { layer, exchanges, exchanged_bytes, .. }, paces) =
            (self.workload, &self.paces);
        let computing = ranks.clone().map(|rank| {
            let on_host =
                |some: &[Pace]| some.iter().filter(|it| it.host == paces[rank].host).count();
            let elbow_room = on_host(paces) as f64 / on_host(&paces[ranks.clone()]) as f64;
            let gain = if is_full { 1.0 } else { paces[rank].gain_alone.min(elbow_room) };
            layout.roles[rank].weights * paces[rank].seconds(layer, rows) / gain
        });
        let (computing, members) = (computing.fold(0.0, f64::max), ranks.len() as f64);
        if ranks.len() == 1 {
            return computing;
        }
        let (link, has_gpus) =
            (self.worst_link(ranks.clone()), paces[ranks].iter().any(|it| it.is_gpu));
        let stop = if has_gpus { GPU_EXCHANGE_SECONDS } else { 0.0 };
        let exchanging = exchanges as f64 * (fan_out(link, members - 1.0) + stop)
            + rows * exchanged_bytes * (members - 1.0) / members / link.bandwidth;
        match rows >= OVERLAPPED_ROWS as f64 && !has_gpus {
            true => (computing * (1.0 + SKEW)).max(exchanging),
            false => computing * (1.0 + SKEW) + exchanging,
        }
    }

    fn output_seconds(&self, ranks: &[usize], groups: usize) -> f64 {
        let (Workload { output, passed_bytes: [_, there, back], .. }, rows) =
            (self.workload, self.rows(groups));
        let speed = |rank: usize| 1.0 / self.paces[rank].seconds(output, rows);
        let (total, link) = (
            ranks.iter().map(|&rank| speed(rank)).sum::<f64>(),
            self.worst_link(0..self.paces.len()),
        );
        let others = || ranks.iter().filter(|&&rank| rank != 0);
        let returned = back * others().map(|&rank| speed(rank)).sum::<f64>() / total;
        // A lone group has the final rows on all its ranks already.
        let receivers = if groups > 1 { ranks.len() as f64 } else { 0.0 };
        1.0 / total
            + fan_out(link, receivers)
            + fan_out(link, others().count() as f64)
            + rows * (receivers * there + returned) / link.bandwidth
    }
}

/// For short messages to so many `peers`, or from them.
fn fan_out(link: Link, peers: f64) -> f64 {
    if peers > 0.0 { link.latency + (peers - 1.0) * link.latency.min(MESSAGE_SECONDS) } else { 0.0 }
}

/// Why a plan has the groups that it has. It prints as a sentence.
#[derive(Clone, Debug)]
pub struct Choice {
    pub(super) link: Link,
    pub(super) sequences: Option<usize>,
    /// Sizes of groups with their tokens a second: the chosen one, and the best other if one fits.
    pub(super) chosen: (usize, f64),
    pub(super) next: Option<(usize, f64)>,
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { link, sequences, chosen: (size, rate), next } = *self;
        let job = match sequences {
            None => "prompts".into(),
            Some(1) => "one answer".into(),
            Some(count) => format!("{count} answers at once"),
        };
        let (microseconds, gigabits) = (link.latency * 1e6, link.bandwidth * 8e-9);
        write!(
            f,
            "with links of {microseconds:.0} µs and {gigabits:.1} Gbit/s, groups of {size} "
        )?;
        write!(f, "should give {job} about {rate:.0} tokens a second, and ")?;
        match next {
            Some((size, rate)) => write!(f, "groups of {size} about {rate:.0}"),
            None => write!(f, "no others fit"),
        }
    }
}
