//! Scores on vectors that are small enough to work out by hand.

use convoy_w2v_pipeline::{Evaluator, Score, TestSet, Vectors};

use crate::{files, pool};

/// `KING` would be the nearest answer, if it were not a given word in another case.
const VECTORS: &str = "\
man 1 0 0
woman 0 2 0
King 3 0 3
KING 0 1 0.7
queen 0 1 1
stone 1 1 -1
";

fn score(text: &str) -> (Score, Vec<usize>) {
    let files = files(&[VECTORS, text]);
    let vectors = Vectors::read(&files.paths[0], usize::MAX).unwrap();
    let set = TestSet::read(&files.paths[1]).unwrap();
    (Evaluator::new(&vectors).score(&set, &mut pool(2)).unwrap(), set.skipped_lines().to_vec())
}

#[test]
fn analogies_ignore_case_the_given_words_and_unknown_questions() {
    let text = ": royal\nMan woman king QUEEN\nman woman king stone\nman woman prince princess\n\
                \n: other\nthree words only\nwoman man queen king\n";
    let (Score::Analogies(score), skipped) = score(text) else { panic!("these are analogies") };
    assert_eq!((score.correct, score.scored, score.unknown, skipped), (2, 3, 1, vec![7]));
    let sections = score.sections.iter().map(|it| (it.name.as_str(), it.correct, it.scored));
    assert_eq!(Vec::from_iter(sections), [("royal", 1, 2), ("other", 1, 1)]);
}

#[test]
fn pairs_are_scored_however_a_spreadsheet_saved_them() {
    // The cosines are 0, ½, 1/√2 and 1/√3, and two of the similarities tie.
    let tabs = "# a comment\nman\twoman\t1.5\nking\tqueen\t8.5\nman\tking\t8.5\n\
                man\tstone\t2.5\nman\tx\t1\n";
    for text in [
        tabs.to_owned(),
        tabs.replace('\t', " "),
        tabs.replace('\n', "\tanother column\n"),
        tabs.replace('\t', ",").replace("man,k", "\"man\",k") + ",,\n",
        tabs.replace('\t', ";").replace('.', ",").replace("# a comment", "Word 1;Word 2;Mean"),
    ] {
        let (Score::Pairs(score), _) = score(&text) else { panic!("these are pairs") };
        assert_eq!((score.scored, score.unknown), (4, 1));
        assert!((score.spearman.unwrap() - 0.632_455_5).abs() < 1e-6, "{score:?}");
        assert!((score.pearson.unwrap() - 0.666_425_2).abs() < 1e-6, "{score:?}");
    }
}

#[test]
fn a_score_that_is_not_defined_is_none() {
    assert!(matches!(score("a b c d").0, Score::Analogies(score) if score.accuracy.is_none()));
    assert!(matches!(score("man woman 1").0, Score::Pairs(score) if score.spearman.is_none()));
}

#[test]
fn prose_is_no_test_set() {
    let files = files(&["It was a dark and stormy night.\nThe rain fell hard.\nNobody came.\n"]);
    let error = TestSet::read(&files.paths[0]).unwrap_err().to_string();
    assert!(error.contains("0.txt: expected lines of four words"), "{error}");
}
