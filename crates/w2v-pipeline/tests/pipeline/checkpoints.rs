//! Saving and resuming.

use std::fs;

use comm::threads::Job;
use convoy_w2v_pipeline::{
    Checkpoint, Error, Event, Init, Layout, Observer, Options, Origin, RoundEnd, Subwords, Trained,
    train_with,
};
use test_support::made_up_text::lines;

use crate::{Files, files, options, pool, topic_accuracy};

/// Saves after every seventh round, and after the last.
#[derive(Default)]
struct Keeper {
    rounds: u64,
    saved: Vec<Vec<u8>>,
}

impl Observer for Keeper {
    fn on_event(&mut self, event: Event) {
        self.rounds += u64::from(matches!(event, Event::Round(_)));
    }

    fn wants_checkpoint(&mut self, may_be_last: bool) -> bool {
        may_be_last || self.rounds % 7 == 6
    }

    fn save(&mut self, checkpoint: &Checkpoint) -> Result<(), Error> {
        self.saved.push(Vec::new());
        checkpoint.write(self.saved.last_mut().unwrap()).unwrap();
        Ok(())
    }
}

pub fn read(bytes: &[u8]) -> Result<Checkpoint, String> {
    Checkpoint::read(&files(&[bytes]).paths[0]).map_err(|error| error.to_string())
}

fn run(
    from: Option<&[u8]>,
    ranks: usize,
    text: &Files,
    options: &Options,
) -> Result<(Trained, Vec<Vec<u8>>), String> {
    run_from((None, from), ranks, text, options)
}

/// Also returns the checkpoints.
pub fn run_from(
    (init, from): (Option<&Init>, Option<&[u8]>),
    ranks: usize,
    text: &Files,
    options: &Options,
) -> Result<(Trained, Vec<Vec<u8>>), String> {
    let checkpoint = from.map(read).transpose()?;
    let results = Job::new(ranks.try_into().unwrap()).unbuffered().run(|comm| {
        let (mut keeper, mut origin) = (Keeper::default(), Origin::default());
        (origin.init, origin.checkpoint) = (init.cloned(), checkpoint.clone());
        let trained = train_with(origin, comm, &mut pool(1), &text.paths, options, &mut keeper);
        trained.map(|trained| trained.map(|trained| (trained, keeper.saved)))
    });
    Ok(results.map_err(|failure| failure.cause)?.swap_remove(0).unwrap())
}

#[test]
fn a_run_goes_on_in_any_layout_on_any_ranks() {
    let text = files(&[lines(1, 6000, 20)]);
    let jobs = [(Layout::Fused, 1), (Layout::Fused, 3), (Layout::Staged, 6)];
    for (layout, ranks) in jobs {
        let (unbroken, saved) = run(None, ranks, &text, &options(layout)).unwrap();
        let (late, last) = (&saved[saved.len() * 3 / 4], &saved[saved.len() - 1]);
        for (layout, ranks) in jobs {
            let (resumed, saved) = run(Some(late), ranks, &text, &options(layout)).unwrap();
            // No word is trained twice or left out, and what was learned is kept.
            assert_eq!(resumed.summary.words, unbroken.summary.words);
            assert_eq!(resumed.summary.first_loss, unbroken.summary.first_loss);
            assert!(saved.len() <= 5 && topic_accuracy(&resumed.vectors) > 0.98);

            let ended = run(Some(last), ranks, &text, &options(layout)).unwrap().0;
            assert!(
                ended.vectors == unbroken.vectors && ended.summary.words == unbroken.summary.words
            );
        }
    }
}

/// The text is long enough for several sections on each rank.
#[test]
fn rounds_by_time_go_on_by_batches_and_the_reverse() {
    let text = files(&[lines(1, 30_000, 20)]);
    let ending = |end| {
        let mut options = options(Layout::Fused);
        (options.round_end, options.sample) = (Some(end), 1e-3);
        options
    };
    for [first, second] in
        [[RoundEnd::Time, RoundEnd::Batches], [RoundEnd::Batches, RoundEnd::Time]]
    {
        let (unbroken, saved) = run(None, 3, &text, &ending(first)).unwrap();
        let resumed = run(Some(&saved[saved.len() / 2]), 2, &text, &ending(second)).unwrap().0;
        for Trained { summary, vectors, .. } in [unbroken, resumed] {
            assert_eq!(summary.words, 2 * summary.corpus_words);
            assert!(topic_accuracy(&vectors) > 0.98);
        }
    }
}

#[test]
fn phrases_and_ngrams_are_saved_in_version_2() {
    // One long line, which other ranks cut elsewhere.
    let (text, plain) =
        (files(&[lines(1, 3000, 20).replace('\n', " new york ")]), options(Layout::Fused));
    let mut options = plain.clone();
    (options.phrases, options.subwords) =
        (Some(0.5), Some(Subwords { shortest: 2, longest: 3, buckets: 300 }));
    let (unbroken, saved) = run(None, 2, &text, &options).unwrap();
    let last = saved.last().unwrap();
    assert_eq!([last[12], run(None, 1, &files(&["a b"]), &plain).unwrap().1[0][12]], [2, 1]);
    assert_eq!(run(Some(last), 2, &text, &options).unwrap().0.fasttext, unbroken.fasttext);
    assert_eq!(run(Some(&saved[1]), 3, &text, &options).unwrap().0.counts, unbroken.counts);
    assert!(run(Some(last), 1, &text, &plain).unwrap_err().contains("subwords 2,3, not none"));
    assert!(run(Some(last), 1, &files(&["a b"]), &options).unwrap_err().contains("another text"));
}

#[test]
fn another_text_or_other_settings_are_named() {
    let (text, same) = (files(&["a b a c\n"]), options(Layout::Fused));
    let saved = run(None, 1, &text, &same).unwrap().1.swap_remove(0);
    let mut other = same.clone();
    (other.dim, other.learning_rate) = (8.try_into().unwrap(), Some(0.1));
    for (text, options, expected) in [
        ("a b a c", &other, "it was made with dim 16, not 8; lr 0.025, not 0.1"),
        ("a b a c c", &same, "it was made from another text: that had 4 words, and this has 5"),
        ("a b a d", &same, r#"where that had "c" 1 times, this has "d" 1 times"#),
    ] {
        let error = run(Some(&saved), 2, &files(&[text]), options).unwrap_err();
        assert!(error.ends_with(expected), "{error}");
    }
}

/// Put together from the layout in the manual. Every later release must go on reading it.
fn version_1() -> Vec<u8> {
    let header = r#"{"settings": {"mode": "skipgram", "dim": 2, "window": 5, "negative": 5,
        "min-count": 1, "sample": "0", "epochs": 2, "lr": "0.025", "seed": 1, "tokenizer": "words"},
        "corpus_words": 3, "position": {"readers": [[[3, 2]]], "words_trained": 6, "windows": 6,
        "merge_bytes": 0, "rounds": 4, "seconds": 1.5, "losses": {"points": [[1, 9.0]], "best": 0.5}}}"#;
    let values = [1.0_f32, 2.0, 0.5, 0.5, 3.0, 4.0, 0.25, 0.25].map(f32::to_le_bytes).concat();
    let mut bytes = b"CONVOY-W2V\r\n\x01\0\0\0".to_vec();
    for section in
        [header.as_bytes(), b"\x01a\x02bc", &[2_u64, 1].map(u64::to_le_bytes).concat(), &values]
    {
        bytes.extend((section.len() as u64).to_le_bytes().iter().chain(section));
    }
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

#[test]
fn version_1_opens_whole() {
    let mut options = options(Layout::Fused);
    options.dim = 2.try_into().unwrap();
    let Trained { vectors, summary, .. } =
        run(Some(&version_1()), 2, &files(&["a bc a"]), &options).unwrap().0;
    assert_eq!([vectors.vector(0), vectors.vector(1)], [[1.0, 2.0], [3.0, 4.0]]);
    assert_eq!(
        (summary.rounds, summary.words, summary.first_loss, summary.best_loss),
        (5, 6, Some(9.0), Some(0.5))
    );
}

/// The first release wrote it, on two ranks, and was killed in the 28th epoch.
#[test]
fn a_released_checkpoint_resumes() {
    const EPOCHS: u64 = 200;
    let (mut options, text) = (options(Layout::Fused), files(&[include_bytes!("released.txt")]));
    (options.dim, options.epochs) = (4.try_into().unwrap(), (EPOCHS as u32).try_into().unwrap());
    let stored = include_bytes!("released.ckpt");
    let Trained { summary, vectors, .. } = run(Some(stored), 3, &text, &options).unwrap().0;
    assert!(
        summary.rounds > read(stored).unwrap().rounds()
            && summary.words == EPOCHS * summary.corpus_words
    );
    assert!(topic_accuracy(&vectors) > 0.9);
}

#[test]
fn no_damage_goes_unnoticed() {
    let (whole, file) = (version_1(), files(&[""]));
    let problem = |bytes: &[u8]| {
        fs::write(&file.paths[0], bytes).unwrap();
        Checkpoint::read(&file.paths[0]).unwrap_err().to_string()
    };
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 0x40;
        let expected = match at {
            ..12 => "this is no checkpoint",
            12..16 => "this checkpoint has format version",
            _ => "the checkpoint is damaged",
        };
        assert!(problem(&flipped).contains(expected), "at {at}");
        assert!(problem(&whole[..at]).ends_with(if at < 12 {
            "word vectors"
        } else {
            "it is cut off"
        }));
    }
}
