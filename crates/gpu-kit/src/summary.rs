//! Each timing, then whatever did not pass, and last one table of the whole run.

use crate::journal::{Record, Verdict};
use crate::llm_timing::LlmTimings;
use crate::targets::Target;
use crate::timing::{RESNET, Timings, layers};
use crate::{Kit, Scale};

/// The end of a run.
pub struct Summary {
    /// As `summary.txt` has it.
    pub text: String,
    /// Whether there was a device, every check of correctness ran, and no step failed or hung.
    pub has_passed: bool,
}

impl Summary {
    pub(crate) fn new(kit: &Kit, timings: &Timings, llm: &LlmTimings) -> Self {
        let records = kit.journal.records();
        let is_bad = |record: &Record| match record.verdict {
            Verdict::Failed | Verdict::Hung => true,
            Verdict::NotRun => !record.phase.is_about_speed(),
            Verdict::Passed | Verdict::Absent => false,
        };
        let has_passed = !kit.targets.is_empty() && !records.iter().any(is_bad);
        let mut text =
            each_timing(kit, timings) + &language_model(kit, llm) + &shortfalls(&records);
        if !kit.targets.iter().any(|target| target.is_card) {
            text += "NO REAL GPU was found. What ran was software, with PyTorch on the CPU if at all.\n";
        }
        if kit.scale != Scale::Card {
            text += "The layers and the networks were shrunk, so the speeds say nothing.\n";
        }
        let verdict = if has_passed { "PASSED" } else { "FAILED" };
        text += &format!(
            "convoy {} {verdict}, in {:.0} s\n\n",
            env!("CARGO_PKG_VERSION"),
            kit.journal.seconds()
        );
        Self { text: text + &overview(kit, timings, &records), has_passed }
    }
}

/// PyTorch runs on the first card that CUDA lists.
fn is_on_peers_card(kit: &Kit, target: &Target) -> bool {
    let shares_the_card =
        |cuda: &Target| cuda.backend == "cuda" && cuda.device.name.contains(&target.device.name);
    !target.is_card || target.backend == "cuda" || kit.targets.iter().any(shares_the_card)
}

/// cuDNN's time over the target's.
fn ratio(kit: &Kit, timings: &Timings, target: &Target, what: &str) -> Option<f64> {
    let peer = timings.median(&format!("cudnn {}", target.precision), what);
    Some(peer.filter(|_| is_on_peers_card(kit, target))? / timings.median(&target.name, what)?)
}

fn cell(value: Option<f64>, spell: fn(f64) -> String) -> String {
    value.map_or("-".into(), spell)
}

fn times(ratio: f64) -> String {
    format!("{ratio:.2}×")
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

fn milliseconds(seconds: f64) -> String {
    format!("{:.3}", seconds * 1e3)
}

fn each_timing(kit: &Kit, timings: &Timings) -> String {
    let titles = ["target", "layer", "ms", "over cuDNN", "of peak", "best tile", "its ms"];
    let mut rows = vec![titles.map(String::from)];
    for target in kit.targets {
        for what in layers(kit.scale).iter().map(|layer| layer.0).chain([RESNET]) {
            let (time, best) =
                (timings.median(&target.name, what), timings.best_tile(&target.name, what));
            rows.extend((time.is_some() || best.is_some()).then(|| {
                [
                    target.name.clone(),
                    what.into(),
                    cell(time, milliseconds),
                    cell(ratio(kit, timings, target, what), times),
                    cell(timings.share_of_peak(&target.name, what), percent),
                    best.map_or("-".into(), |best| best.0.clone()),
                    cell(best.map(|best| best.1), milliseconds),
                ]
            }));
        }
    }
    if rows.len() > 1 { table(&rows) + "\n" } else { String::new() }
}

fn language_model(kit: &Kit, timings: &LlmTimings) -> String {
    let titles =
        ["tokens a second", "prefill", "over PyTorch", "decode", "of bandwidth", "32 sequences"];
    let mut rows = vec![titles.map(String::from)];
    for target in kit.llm_targets().filter(|it| timings.decode.contains_key(&it.name)) {
        let [prefill, decode, batched] = [&timings.prefill, &timings.decode, &timings.batched]
            .map(|it| it.get(&target.name).copied());
        let over = |own: Option<f64>, peer: Option<f64>| {
            Some(own? / peer?).filter(|_| is_on_peers_card(kit, target))
        };
        let rate = |rate| cell(rate, |rate| format!("{rate:.1}"));
        rows.push([
            target.backend.into(),
            rate(prefill),
            cell(over(prefill, timings.peer_prefill), times),
            rate(decode),
            cell(over(decode, timings.decode_limit), percent),
            rate(batched),
        ]);
    }
    if rows.len() > 1 { table(&rows) + "\n" } else { String::new() }
}

fn shortfalls(records: &[Record]) -> String {
    let is_told = |record: &&Record| !matches!(record.verdict, Verdict::Passed | Verdict::NotRun);
    let line = |it: &Record| format!("{:?}: {}: {}: {}\n", it.verdict, it.on, it.step, it.detail);
    let not_run = Vec::from_iter(records.iter().filter(|record| record.verdict == Verdict::NotRun));
    let checks = not_run.iter().filter(|record| !record.phase.is_about_speed()).count();
    let mut text = String::from_iter(records.iter().filter(is_told).map(line));
    if !not_run.is_empty() {
        text += &format!(
            "{checks} check(s) and {} timing(s) did not run: see steps.jsonl\n",
            not_run.len() - checks
        );
    }
    text
}

fn overview(kit: &Kit, timings: &Timings, records: &[Record]) -> String {
    let titles =
        ["target", "card", "driver", "passed", "layers over cuDNN", "ResNet-50", "layers of peak"];
    let mut rows = vec![titles.map(String::from)];
    for target in kit.targets {
        let counts = |it: &&Record| {
            it.on == target.name && !it.phase.is_about_speed() && it.verdict != Verdict::Absent
        };
        let checks = Vec::from_iter(records.iter().filter(counts));
        let passed = checks.iter().filter(|record| record.verdict == Verdict::Passed).count();
        // Over all layers or not at all, because any subset would flatter or slight.
        let geometric_mean = |of: &dyn Fn(&str) -> Option<f64>| {
            let layers = layers(kit.scale);
            let logarithms =
                layers.iter().map(|layer| of(layer.0).map(f64::ln)).sum::<Option<f64>>()?;
            Some((logarithms / layers.len() as f64).exp())
        };
        rows.push([
            target.name.clone(),
            target.device.name.clone(),
            target.device.driver.clone(),
            format!("{passed}/{}", checks.len()),
            cell(geometric_mean(&|layer| ratio(kit, timings, target, layer)), times),
            cell(ratio(kit, timings, target, RESNET), times),
            cell(geometric_mean(&|layer| timings.share_of_peak(&target.name, layer)), percent),
        ]);
    }
    table(&rows)
}

/// In Markdown, for a bug report.
fn table<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> String {
    let mut rows =
        Vec::from_iter(rows.iter().map(|row| row.each_ref().map(|it| it.replace('|', "\\|"))));
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    rows.insert(1, widths.map(|width| "-".repeat(width)));
    let line = |row: &[String; COLUMNS]| {
        String::from_iter(row.iter().zip(widths).map(|(cell, width)| format!("| {cell:width$} ")))
            + "|\n"
    };
    rows.iter().map(line).collect()
}
