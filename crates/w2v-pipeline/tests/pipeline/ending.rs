//! Every run ends, with a result or with a clear error.

use comm::threads::Job;
use convoy_w2v_pipeline::{Layout, Merge, Options, Role, train};
use proptest::prelude::*;
use test_support::made_up_text::lines;
use test_support::seeded;

use crate::{files, options, pool, run, try_run};

/// Layouts and rank counts for two files.
const JOBS: [(Layout, usize); 5] = [
    (Layout::Fused, 1),
    (Layout::Fused, 2),
    (Layout::Fused, 7),
    (Layout::Staged, 9),
    (Layout::Staged, 12),
];

#[test]
fn all_input_is_used_up_when_the_target_is_never_met() {
    let unequal = [lines(1, 20_000, 30), lines(2, 2, 30)];
    let fewer_lines_than_ranks = ["a b c\n".to_owned(), "c d".to_owned()];
    let one_empty = [String::new(), lines(3, 500, 30)];
    for texts in [unequal, fewer_lines_than_ranks, one_empty] {
        let words = texts.join(" ").split_whitespace().count() as u64;
        for (layout, ranks) in JOBS {
            let mut options = options(layout);
            options.target_loss = Some(0.0);
            let summary = run(ranks, &files(&texts), &options).trained.summary;
            assert_eq!((summary.words, summary.reached_target), (2 * words, false));
        }
    }
}

#[test]
fn a_target_met_in_round_one_stops_stages_that_have_much_left_to_send() {
    let files = files(&[lines(1, 30_000, 30), lines(2, 3, 30)]);
    for (layout, ranks) in JOBS {
        let mut options = options(layout);
        options.target_loss = Some(100.0);
        options.epochs = u32::MAX.try_into().unwrap();
        options.round_batches = Some(2.try_into().unwrap());
        let summary = run(ranks, &files, &options).trained.summary;
        assert_eq!((summary.rounds, summary.reached_target), (1, true));
        assert!(summary.windows <= 400 * summary.learners as u64);
    }
}

#[test]
fn a_run_stops_at_the_first_round_that_meets_its_target() {
    let files = files(&[lines(1, 5000, 30), lines(2, 5000, 30)]);
    for (layout, ranks) in JOBS {
        let mut options = options(layout);
        options.target_loss = Some(2.0);
        options.epochs = 50.try_into().unwrap();
        let run = run(ranks, &files, &options);
        let (last, earlier) = run.rounds.split_last().unwrap();
        assert!(last.loss.unwrap() <= 2.0 && last.fraction_done < 0.5);
        assert!(!earlier.is_empty() && earlier.iter().all(|round| round.loss.unwrap() > 2.0));
        assert_eq!(run.trained.summary.validation_loss, last.loss);
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn any_small_job_trains_each_window_once_an_epoch(
        line_counts in prop::collection::vec(0..50_usize, 1..4),
        staged: bool,
        mean: bool,
        extra_ranks in 0..5_usize,
        threads in 1..3_usize,
        fraction in 0.0..=1.0,
        batch_size in 1..100_u32,
        round_batches in prop::option::of(1..6_u64),
    ) {
        prop_assume!(line_counts.iter().any(|&count| count > 0));
        let texts = (1..).zip(line_counts).map(|(seed, count)| lines(seed, count, 30));
        let texts = Vec::from_iter(texts);
        let words = texts.concat().split_whitespace().count() as u64;
        let mut options = options(if staged { Layout::Staged } else { Layout::Fused });
        options.merge = if mean { Merge::Mean } else { Merge::Adasum };
        options.learner_fraction = fraction;
        options.batch_size = batch_size.try_into().unwrap();
        options.round_batches = round_batches.map(|batches| batches.try_into().unwrap());
        let ranks = extra_ranks + if staged { 4 * texts.len() + 1 } else { 1 };
        let run = try_run(ranks, threads, &files(&texts).paths, &options).unwrap();
        let summary = run.trained.summary;
        prop_assert_eq!((summary.words, summary.windows), (2 * words, 2 * words));
    }
}

#[test]
fn in_the_staged_layout_only_a_files_tokenizer_needs_it() {
    let files = files(&[lines(1, 300, 30), lines(2, 300, 30)]);
    let roles = run(10, &files, &options(Layout::Staged)).plan.roles().to_vec();
    let chain = |file| [Role::Tokenizer(file), Role::Filterer(file), Role::Batcher(file)];
    let learners = [0, 1, 0].map(Role::Learner);
    assert_eq!(roles, [&[Role::Dispatcher][..], &chain(0), &chain(1), &learners].concat());

    let results = Job::new(10.try_into().unwrap()).unbuffered().run(|comm| {
        let paths = [0, 1].map(|file| match roles[comm.rank().0] == Role::Tokenizer(file) {
            true => files.paths[file].clone(),
            false => "/no/such/file".into(),
        });
        train(comm, &mut pool(1), &paths, &options(Layout::Staged), |_| ())
    });
    assert!(results.unwrap()[0].is_some());
}

#[test]
fn what_cannot_be_trained_gets_a_clear_error() {
    let (text, blank) = (files(&[lines(1, 300, 30), lines(2, 300, 30)]), files(&["", " ...\n"]));
    let error = |ranks, paths: &[_], options: &Options| try_run(ranks, 1, paths, options).err();
    let assert_says = |error: Option<String>, expected| {
        assert!(error.as_ref().is_some_and(|error| error.contains(expected)), "{error:?}");
    };
    assert_says(error(8, &text.paths, &options(Layout::Staged)), "at least 9 ranks");
    for (layout, ranks) in JOBS {
        let with = |change: fn(&mut Options)| {
            let mut options = options(layout);
            change(&mut options);
            error(ranks, &text.paths, &options)
        };
        assert_says(error(ranks, &blank.paths, &options(layout)), "the text holds no words");
        assert_says(with(|options| options.min_count = 9999), "occurs 9999 times");
        assert_says(with(|options| options.learning_rate = Some(1e20)), "is no longer finite");
        assert_says(with(|options| options.sample = f64::NAN), "sample must be from 0 to 1");
    }
}

#[test]
fn a_weight_that_the_loss_never_reads_is_checked_too() {
    // The loss is measured on the text's opening, whose words have no neighbours.
    let text = "alone\n".repeat(600) + &lines(1, 100, 30);
    let mut options = options(Layout::Fused);
    options.learning_rate = Some(1e20);
    let error = try_run(1, 1, &files(&[text]).paths, &options).err().unwrap();
    assert!(error.ends_with("a weight is no longer finite"), "{error}");
}

#[test]
fn ranks_that_were_given_different_jobs_say_so() {
    let files = files(&["a b c\n", "a b c d\n"]);
    let cause = |file: fn(usize) -> usize, seed: fn(usize) -> u64| {
        let job = Job::new(2.try_into().unwrap()).run(|comm| {
            let mut options = options(Layout::Fused);
            options.seed = seed(comm.rank().0);
            train(comm, &mut pool(1), &[&files.paths[file(comm.rank().0)]], &options, |_| ())
        });
        job.unwrap_err().cause
    };
    assert!(cause(|rank| rank, |_| 1).ends_with("1.txt: it has 8 bytes here, but 6 on rank 0"));
    assert!(cause(|_| 0, |rank| rank as u64).contains("were given different options"));
}
