//! What `/metrics` tells, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use llm::Event;

/// The histogram's bounds, in seconds.
const WAITS: [f64; 10] = [0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, f64::INFINITY];

#[derive(Default)]
pub(crate) struct Metrics(Mutex<Counts>);

#[derive(Default)]
pub(crate) struct Counts {
    /// By their status.
    pub responses: BTreeMap<u16, usize>,
    pub running: usize,
    pub waiting: usize,
    pub cancelled: usize,
    prompt_tokens: usize,
    cached_tokens: usize,
    new_tokens: usize,
    /// How many first tokens came within each of [`WAITS`].
    waits: [usize; WAITS.len()],
    seconds_waited: f64,
}

impl Metrics {
    pub fn update<T>(&self, change: impl FnOnce(&mut Counts) -> T) -> T {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Counts {
    /// A request's first event comes with its `arrival`.
    pub fn note(&mut self, event: &Event, arrival: Option<Instant>) {
        if let Some(seconds) = arrival.map(|it| it.elapsed().as_secs_f64()) {
            self.seconds_waited += seconds;
            self.waits
                .iter_mut()
                .zip(WAITS)
                .for_each(|(count, most)| *count += usize::from(seconds <= most));
        }
        match event {
            Event::Token(_) => self.new_tokens += 1,
            Event::Finished(Ok(completion)) => {
                self.prompt_tokens += completion.prompt_tokens;
                self.cached_tokens += completion.cached_tokens;
            }
            _ => {}
        }
    }
}

impl Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let head =
            |name, kind, help| format!("# HELP convoy_{name} {help}\n# TYPE convoy_{name} {kind}");
        for (name, kind, value, help) in [
            ("sequences_running", "gauge", self.running, "Sequences in the batch."),
            ("sequences_waiting", "gauge", self.waiting, "Sequences that wait for a place in it."),
            (
                "sequences_cancelled_total",
                "counter",
                self.cancelled,
                "Sequences whose client left.",
            ),
            (
                "prompt_tokens_total",
                "counter",
                self.prompt_tokens,
                "Tokens in the prompts of finished sequences.",
            ),
            (
                "cached_tokens_total",
                "counter",
                self.cached_tokens,
                "Those of them that came from the KV cache.",
            ),
            ("generated_tokens_total", "counter", self.new_tokens, "Tokens sampled."),
        ] {
            writeln!(f, "{}\nconvoy_{name} {value}", head(name, kind, help))?;
        }
        writeln!(f, "{}", head("responses_total", "counter", "HTTP responses."))?;
        for (status, count) in &self.responses {
            writeln!(f, "convoy_responses_total{{status=\"{status}\"}} {count}")?;
        }
        let name = "time_to_first_token_seconds";
        writeln!(f, "{}", head(name, "histogram", "From a request's arrival to its first token."))?;
        for (most, count) in WAITS.iter().zip(self.waits) {
            writeln!(
                f,
                "convoy_{name}_bucket{{le=\"{}\"}} {count}",
                most.to_string().replace("inf", "+Inf")
            )?;
        }
        let count = self.waits[WAITS.len() - 1];
        writeln!(f, "convoy_{name}_sum {}\nconvoy_{name}_count {count}", self.seconds_waited)
    }
}
