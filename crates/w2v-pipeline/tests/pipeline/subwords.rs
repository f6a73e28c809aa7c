//! Character n-grams, and fastText's files. `cargo xtask compare w2v` has fastText itself read those.

use convoy_w2v_pipeline::word_vectors::{FastText, Search, Term, Vectors};
use convoy_w2v_pipeline::{Layout, Mode, Subwords, Trained};
use test_support::made_up_text::lines;

use crate::{files, options, pool, run, topic_accuracy};

fn trained(
    text: &str,
    (layout, ranks): (Layout, usize),
    mode: Mode,
    buckets: u32,
) -> (Trained, Vec<u8>) {
    let (mut options, mut bytes) = (options(layout), Vec::new());
    (options.mode, options.subwords) = (mode, Some(Subwords { shortest: 2, longest: 4, buckets }));
    let trained = run(ranks, &files(&[text]), &options).trained;
    trained.fasttext.as_ref().unwrap().write(&mut bytes).unwrap();
    (trained, bytes)
}

#[test]
fn an_unseen_word_lies_among_those_that_are_spelt_like_it() {
    for (job, mode) in [
        ((Layout::Fused, 1), Mode::SkipGram),
        ((Layout::Fused, 4), Mode::Cbow),
        ((Layout::Staged, 6), Mode::SkipGram),
    ] {
        let (trained, bytes) = trained(&lines(1, 4000, 30), job, mode, 5000);
        assert!(
            topic_accuracy(&trained.vectors) > 0.97 && trained.summary.best_loss < Some(2.0),
            "{:?}",
            trained.summary
        );
        let file = files(&[bytes]);
        assert_eq!(FastText::read(&file.paths[0]).unwrap(), trained.fasttext);

        let (vectors, mut pool) = (Vectors::read(&file.paths[0], usize::MAX).unwrap(), pool(1));
        assert!(
            (0..vectors.words().len())
                .all(|word| vectors.vector(word) == trained.vectors.vector(word))
        );
        let search = Search::new(&vectors, &mut pool);
        let unseen @ Term::Unseen(_) = search.term("D177").unwrap() else { panic!("it is known") };
        assert!(
            search.nearest(&[unseen], &[], 20, &mut pool).iter().all(|it| it.word.starts_with('d'))
        );
    }
}

#[test]
fn a_damaged_model_is_an_error_or_other_numbers() {
    let (whole, file) = (trained("ab ba", (Layout::Fused, 1), Mode::SkipGram, 3).1, files(&[""]));
    let read = |bytes: &[u8]| {
        std::fs::write(&file.paths[0], bytes).unwrap();
        FastText::read(&file.paths[0]).map(|model| model.map(|it| it.vectors()))
    };
    for at in 4..whole.len() {
        assert!(read(&whole[..at]).unwrap_err().to_string().ends_with("is cut off"), "at {at}");
        let mut flipped = whole.clone();
        flipped[at] ^= 0xc0;
        assert!(
            read(&flipped).ok().is_none_or(|vectors| vectors.unwrap().words().len() == 2),
            "at {at}"
        );
    }
}
