//! Going on from an earlier run, with other text.

use convoy_w2v_pipeline::{Format, Init, Layout, Trained};
use test_support::made_up_text::lines;

use crate::checkpoints::run_from;
use crate::{files, options, pool, topic_accuracy};

/// It has two new words of the first topic, and then uses the old ones with no regard to theirs.
fn later_text() -> String {
    let of_a = lines(2, 1500, 20)
        .lines()
        .filter(|line| line.starts_with('a'))
        .collect::<Vec<_>>()
        .join(" a900\na901 ");
    let mixed = lines(3, 1000, 10);
    let mut mixed = Vec::from_iter(mixed.split_whitespace().enumerate());
    mixed.sort_by_key(|(at, _)| at * 7919 % 1009);
    of_a + "\n" + &Vec::from_iter(mixed.iter().map(|it| it.1)).join(" ")
}

#[test]
fn new_words_are_learned_and_old_ones_keep_their_meaning() {
    let (mut options, later) = (options(Layout::Fused), files(&[later_text()]));
    options.epochs = 4.try_into().unwrap();
    let (first, saved) =
        run_from((None, None), 1, &files(&[lines(1, 8000, 30)]), &options).unwrap();
    let mut written = Vec::new();
    first.vectors.write(&mut written, Format::Binary, &mut pool(1)).unwrap();
    let stored = files(&[saved.last().unwrap(), &written]);

    for (path, ranks) in [(&stored.paths[0], 1), (&stored.paths[0], 3), (&stored.paths[1], 2)] {
        let init = Init::read(path).unwrap();
        let (Trained { vectors, counts, .. }, saved) =
            run_from((Some(&init), None), ranks, &later, &options).unwrap();
        assert_eq!(vectors.words().len(), first.vectors.words().len() + 2);
        assert!(topic_accuracy(&vectors) > 0.97, "{} from {path:?}", topic_accuracy(&vectors));
        let [new, absent] = ["a900", "b29"].map(|word| vectors.find(word).unwrap());
        assert!(
            vectors.nearest(&[new], &[], 5, &mut pool(1)).iter().all(|it| it.word.starts_with('a'))
        );
        assert!(
            counts[absent] == 0
                && vectors.vector(absent)
                    == first.vectors.vector(first.vectors.find("b29").unwrap())
        );

        let last = saved.last().map(Vec::as_slice);
        assert!(run_from((Some(&init), last), 2, &later, &options).unwrap().0.vectors == vectors);
        assert!(
            run_from((None, last), 1, &later, &options)
                .unwrap_err()
                .ends_with("must be given again")
        );
    }
}

#[test]
fn old_words_count_however_rare_and_those_that_come_twice_are_told() {
    let init = Init::read(&files(&["rare 1 2\nother 3 4\nrare 5 6\n"]).paths[0]).unwrap();
    let mut options = options(Layout::Fused);
    (options.dim, options.min_count) = (2.try_into().unwrap(), 3);
    let trained = run_from((Some(&init), None), 2, &files(&["x rare x y x"]), &options).unwrap().0;
    assert_eq!(
        (init.left_out(), trained.vectors.words(), &trained.counts[..]),
        (1, &["rare", "other", "x"].map(String::from)[..], &[1, 0, 3][..])
    );
}
