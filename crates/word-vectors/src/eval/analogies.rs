//! Answers "a is to b as c is to what?" with the word nearest to `b − a + c`.

use cpu_kernels::{Arena, Isa, PANEL_ROWS, WeightFormat, Weights};
use sched::Pool;
use serde::Serialize;

use super::Evaluator;
use super::test_set::Questions;
use crate::Error;

/// Enough to pay for a pass over all vectors.
const QUESTIONS_AT_ONCE: usize = 96;

/// The result on a file of analogies.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AnalogyScore {
    /// `correct` over `scored`, if that is not 0.
    pub accuracy: Option<f64>,
    /// The right answers.
    pub correct: usize,
    /// The questions whose four words are known.
    pub scored: usize,
    /// The other questions.
    pub unknown: usize,
    /// In the order of the file.
    pub sections: Vec<Section>,
}

/// The result on one section of a file of analogies.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Section {
    /// Empty for questions that come before any section.
    pub name: String,
    /// The right answers.
    pub correct: usize,
    /// The questions whose four words are known.
    pub scored: usize,
}

pub(super) fn score(
    evaluator: &Evaluator,
    all: &[Questions],
    isa: Isa,
    pool: &mut Pool,
) -> Result<AnalogyScore, Error> {
    let solver = Solver::new(evaluator, isa, pool)?;
    let known = |words: &[String; 4]| {
        let [a, b, c, d] = words.each_ref().map(|word| evaluator.find(word));
        Some([a?, b?, c?, d?])
    };
    let sections = Vec::from_iter(all.iter().map(|Questions { section, questions }| {
        let questions = Vec::from_iter(questions.iter().filter_map(known));
        let correct = pool.map(questions.chunks(QUESTIONS_AT_ONCE), |some| solver.correct(some));
        Section { name: section.clone(), correct: correct.iter().sum(), scored: questions.len() }
    }));
    let correct = sections.iter().map(|section| section.correct).sum();
    let scored = sections.iter().map(|section| section.scored).sum();
    Ok(AnalogyScore {
        accuracy: (scored > 0).then(|| correct as f64 / scored as f64),
        correct,
        scored,
        unknown: all.iter().map(|section| section.questions.len()).sum::<usize>() - scored,
        sections,
    })
}

struct Solver<'a> {
    evaluator: &'a Evaluator<'a>,
    isa: Isa,
    unit_vectors: Weights,
    /// For each word, the first that differs from it in case alone.
    first_spelling: Vec<Option<usize>>,
}

impl<'a> Solver<'a> {
    fn new(evaluator: &'a Evaluator, isa: Isa, pool: &mut Pool) -> Result<Self, Error> {
        let (words, dim) = (evaluator.vectors.words(), evaluator.vectors.dim());
        let mut unit_vectors =
            Weights::zeroed(&mut Arena::new(), WeightFormat::F32, words.len(), dim)
                .map_err(|_| Error::OutOfMemory { words: words.len(), dim })?;
        pool.map(unit_vectors.panels_mut(), |mut panel| {
            let values =
                Vec::from_iter(panel.rows().flat_map(|row| evaluator.vectors.unit_vector(row)));
            panel.fill(isa, &values);
        });
        let first_spelling = words.iter().map(|word| evaluator.find(word)).collect();
        Ok(Self { evaluator, isa, unit_vectors, first_spelling })
    }

    /// How many of `questions` it gets right. The three given words are never the answer.
    fn correct(&self, questions: &[[usize; 4]]) -> usize {
        let (format, dim) = (self.unit_vectors.format(), self.unit_vectors.columns());
        let targets = Vec::from_iter(questions.iter().flat_map(|&[a, b, c, _]| {
            let [a, b, c] = [a, b, c].map(|word| self.evaluator.vectors.unit_vector(word));
            a.zip(b).zip(c).map(|((a, b), c)| b - a + c)
        }));
        let mut packed = vec![0; questions.len() * format.packed_input_len(dim)];
        format.pack_inputs(self.isa, &targets, dim, &mut packed);

        let mut best = vec![(f32::NEG_INFINITY, None); questions.len()];
        let mut scores = vec![[0.0; PANEL_ROWS]; questions.len()];
        for (panel, words) in self.first_spelling.chunks(PANEL_ROWS).enumerate() {
            self.unit_vectors.multiply_panel(self.isa, panel, &packed, &mut scores);
            for ((best, scores), question) in best.iter_mut().zip(&scores).zip(questions) {
                for (&score, &word) in scores.iter().zip(words) {
                    if score > best.0 && word.is_some_and(|word| !question[..3].contains(&word)) {
                        *best = (score, word);
                    }
                }
            }
        }
        best.iter().zip(questions).filter(|((_, answer), [.., d])| *answer == Some(*d)).count()
    }
}
