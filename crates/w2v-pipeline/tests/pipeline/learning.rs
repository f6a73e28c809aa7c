//! The vectors are good, and repeatable, however the work is spread.

use convoy_w2v_pipeline::{Layout, Merge, Mode};
use test_support::made_up_text::lines;

use crate::{files, options, run, topic_accuracy, try_run};

#[test]
fn topics_are_learned_in_every_mode_and_layout() {
    let files = files(&[lines(1, 6000, 40)]);
    for mode in [Mode::SkipGram, Mode::Cbow] {
        for (layout, ranks, threads, fraction, merge) in [
            (Layout::Fused, 1, 1, 1.0, Merge::Adasum),
            (Layout::Fused, 1, 3, 1.0, Merge::Adasum),
            (Layout::Fused, 2, 2, 1.0, Merge::Mean),
            (Layout::Fused, 5, 1, 1.0, Merge::Adasum),
            (Layout::Fused, 4, 1, 0.5, Merge::Adasum),
            (Layout::Staged, 5, 1, 1.0, Merge::Adasum),
            (Layout::Staged, 7, 2, 0.7, Merge::Adasum),
        ] {
            let mut options = options(layout);
            (options.mode, options.learner_fraction, options.merge) = (mode, fraction, merge);
            options.epochs = 4.try_into().unwrap();
            let trained = try_run(ranks, threads, &files.paths, &options).unwrap().trained;
            let (accuracy, summary) = (topic_accuracy(&trained.vectors), trained.summary);
            let job = format!("{options:?} on {ranks} ranks");
            assert!(accuracy > 0.97, "{accuracy}: {job}");
            assert!(summary.best_loss.unwrap() < summary.first_loss.unwrap() - 1.0, "{job}");
        }
    }
}

#[test]
fn words_that_only_another_rank_reads_are_learned_too() {
    let text = lines(1, 12_000, 60);
    let mut sorted = Vec::from_iter(text.lines());
    sorted.sort_by_key(|line| line.as_bytes()[0]);
    let mut options = options(Layout::Fused);
    options.epochs = 4.try_into().unwrap();
    assert!(topic_accuracy(&run(4, &files(&[sorted.join("\n")]), &options).trained.vectors) > 0.97);
}

#[test]
fn adasum_keeps_the_loss_of_one_learner_and_the_mean_does_not() {
    let files = files(&[lines(1, 20_000, 300)]);
    let loss = |ranks, merge| {
        let mut options = options(Layout::Fused);
        options.merge = merge;
        options.epochs = 4.try_into().unwrap();
        run(ranks, &files, &options).trained.summary.validation_loss.unwrap()
    };
    let (one, adasum, mean) =
        (loss(1, Merge::Adasum), loss(8, Merge::Adasum), loss(8, Merge::Mean));
    assert!(adasum < one + 0.15 && mean > one + 0.5, "{one}, {adasum}, {mean}");
}

#[test]
fn a_seed_gives_the_same_vectors_every_time() {
    let files = files(&[lines(1, 8000, 300)]);
    for (ranks, fraction) in [(1, 1.0), (3, 1.0), (4, 0.5)] {
        let vectors = |seed| {
            let mut options = options(Layout::Fused);
            (options.seed, options.learner_fraction, options.sample) = (seed, fraction, 1e-3);
            run(ranks, &files, &options).trained.vectors
        };
        assert!(vectors(7) == vectors(7) && vectors(7) != vectors(8), "on {ranks} ranks");
    }
}

#[test]
fn a_round_is_the_picked_learners_batches() {
    let files = files(&[lines(1, 200, 30)]);
    for (fraction, trainers) in [(0.0, 1), (0.4, 2), (1.0, 5)] {
        let mut options = options(Layout::Fused);
        (options.learner_fraction, options.target_loss) = (fraction, Some(100.0));
        options.batch_size = 20.try_into().unwrap();
        options.round_batches = Some(3.try_into().unwrap());
        assert_eq!(run(5, &files, &options).trained.summary.windows, trainers * 3 * 20);
    }
}

#[test]
fn only_rows_that_changed_are_sent() {
    let mut options = options(Layout::Fused);
    options.merge = Merge::Mean;
    options.dim = 200.try_into().unwrap();
    options.batch_size = 10.try_into().unwrap();
    options.round_batches = Some(1.try_into().unwrap());
    let summary = run(2, &files(&[lines(1, 240, 1000)]), &options).trained.summary;
    // A learner changes at most 20 inputs and 60 outputs in a round. Each goes out and comes back.
    let (most_rows, row_bytes) = (summary.rounds * 2 * 80 * 2, 4 + 200);
    assert!(summary.vocabulary > 1000 && summary.merge_bytes > 0);
    assert!(summary.merge_bytes < most_rows * row_bytes, "{summary:?}");
}

#[test]
fn subsampling_keeps_what_its_formula_says_and_passages_are_held_out() {
    let files = files(&["x ".repeat(200_000)]);
    let mut options = options(Layout::Fused);
    let run_whole = run(1, &files, &options);
    let held_out = 200_000 / 2048 * 32;
    assert_eq!(run_whole.plan.validation_windows as u64, held_out);
    assert_eq!(run_whole.trained.summary.windows, 2 * (200_000 - held_out));

    options.sample = 0.01;
    let kept = run(3, &files, &options).trained.summary.windows as f64;
    assert!((kept / run_whole.trained.summary.windows as f64 - 0.11).abs() < 0.003, "{kept}");
}
