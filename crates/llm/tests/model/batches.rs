//! Many sequences at once.

use std::num::NonZeroUsize;

use convoy_llm::{Checkpoint, Error, GenerateOptions, Generator, LoadOptions, Perplexity, Plan};
use cpu_kernels::{Isa, WeightFormat};
use proptest::prelude::*;
use test_support::made_up_model::{LAYERS, MadeUpModel, Recipe};

use crate::logits::tokens;
use crate::{Setup, reference};

fn options(max_tokens: usize) -> GenerateOptions {
    let mut options = GenerateOptions::default();
    (options.temperature, options.max_tokens, options.seed) = (1.0, max_tokens, Some(3));
    options
}

fn many(ranks: usize, sequences: usize) -> Setup {
    Setup::on(ranks).with(|options| options.sequences = NonZeroUsize::new(sequences))
}

proptest! {
    #![proptest_config(test_support::seeded(25))]

    /// Some prompts share their start, and some are empty or too long.
    #[test]
    fn each_prompt_gets_what_it_would_get_alone(
        ranks in 1..=LAYERS,
        sequences in 1..20usize,
        micro_batch in prop::option::of(1..40usize),
        prompts in prop::collection::vec((0..3usize, prop_oneof![0..30usize, 295..303usize]), 0..24),
        max_tokens in 0..12usize,
        quantize in prop::option::of(Just(WeightFormat::Q4_0)),
    ) {
        let model = MadeUpModel::new(Recipe::default());
        let prompts = Vec::from_iter(prompts.iter().map(|&(skip, len)| tokens(skip + len)[skip..].to_vec()));
        let lone = Setup::on(1).with(|options| options.quantize = quantize);
        let alone = lone.run(model.path(), |session, tokenizer| {
            Ok(Vec::from_iter(prompts.iter().map(|prompt| {
                session.clear();
                let mut generator = Generator::new(tokenizer, &options(max_tokens)).unwrap();
                generator.complete(session, prompt, |_| Ok(())).map_err(|error: Error| error.to_string())
            })))
        });
        let micro_batch = micro_batch.and_then(NonZeroUsize::new);
        let setup = many(ranks, sequences).with(|options| (options.quantize, options.micro_batch) = (quantize, micro_batch));
        let together = setup.run(model.path(), |session, tokenizer| {
            let (mut outcomes, tagged) = (Vec::new(), prompts.iter().cloned().enumerate().map(Ok));
            Generator::new(tokenizer, &options(max_tokens))?.complete_all(session, tagged, |index, outcome| {
                assert_eq!(index, outcomes.len());
                outcomes.push(outcome.map_err(|error| error.to_string()).map(|mut completion| {
                    assert!(completion.cached_tokens < completion.prompt_tokens);
                    completion.cached_tokens = 0;
                    completion
                }));
                Ok::<_, Error>(())
            })?;
            Ok(outcomes)
        });
        prop_assert_eq!(together.unwrap(), alone.unwrap());
    }
}

#[test]
fn an_error_with_batches_in_flight_leaves_the_session_whole() {
    let model = MadeUpModel::new(Recipe::default());
    let outcome = many(4, 8).run(model.path(), |session, tokenizer| {
        let (generator, before) =
            (Generator::new(tokenizer, &options(5))?, session.logits(&tokens(9))?.to_vec());
        let fail = |session: &mut _| {
            let endless = (1..).map(|len| Ok(((), tokens(len))));
            assert!(
                generator.complete_all(session, endless, |(), _| Err(Error::NotFinite)).is_err()
            );
        };
        fail(session);
        assert_eq!(session.logits(&tokens(9))?, before);
        fail(session);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn perplexity_scores_the_second_half_of_whole_windows() {
    let (model, text) = (MadeUpModel::new(Recipe::default()), tokens(70));
    let mut surprises = Vec::new();
    for window in text.chunks_exact(21) {
        let logits = reference::logits(
            &model,
            &reference::plain_frequencies(),
            &[&[1], &window[1..]].concat(),
        );
        for (logits, &next) in logits[10..].iter().zip(&window[11..]) {
            surprises.push(
                logits.iter().map(|logit| logit.exp()).sum::<f64>().ln() - logits[next as usize],
            );
        }
    }
    let expected = (surprises.iter().sum::<f64>() / 30.0).exp();
    let [first, second] = [many(1, 1), many(3, 2)].map(|setup| {
        let setup = setup.with(|options| options.context = NonZeroUsize::new(21));
        setup
            .run(model.path(), |session, tokenizer| {
                Perplexity::measure(session, tokenizer, &text, drop)
            })
            .unwrap()
    });
    assert_eq!((first, first.windows, first.scored_tokens), (second, 3, 30));
    assert!((first.perplexity / expected - 1.0).abs() < 1e-3);
}

/// One rank has only scalar code, which is many times slower than any vector code.
#[test]
fn timed_ranks_agree_on_a_placement() {
    let (scalar, fastest) = (Isa::available().next(), Isa::available().last());
    assert_ne!(scalar, fastest, "this test needs a processor with vector instructions");
    let model = MadeUpModel::new(Recipe::default());
    for (slow, expected) in [(0, [0..1, 1..LAYERS]), (1, [0..LAYERS - 1, LAYERS - 1..LAYERS])] {
        let placements = comm::threads::Job::new(2.try_into().unwrap()).unbuffered().run(|comm| {
            let checkpoint = Checkpoint::open(&hub::Hub::from_env(), model.path())?;
            let (mut pool, mut options) =
                (sched::Pool::new(NonZeroUsize::MIN).unwrap(), LoadOptions::default());
            options.isa = if comm.rank().0 == slow { scalar } else { fastest };
            let layers = |plan: &Plan| [0, 1].map(|rank| plan.layers(comm::Rank(rank)));
            let plan = Plan::new(comm, &checkpoint, &options)?;
            assert_ne!(layers(&plan), expected);
            Ok::<_, Error>(layers(&plan.suited_to_speeds(&mut pool)?))
        });
        assert_eq!(placements.unwrap(), [expected.clone(), expected]);
    }
}
