//! A token costs no allocation in the pool, the graph, the pipeline or the engine.

use convoy_llm::{Checkpoint, Engine, Event, GenerateOptions, LoadOptions, Plan, Request};
use test_support::allocations::CountingAllocator;
use test_support::made_up_model::{MadeUpModel, Recipe};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new();

/// For logits alone, and for two requests that are sampled.
fn allocations_in_200_tokens(ranks: usize) -> [usize; 2] {
    let model = MadeUpModel::new(Recipe::default());
    let checkpoint = Checkpoint::open(&hub::Hub::from_env(), model.path()).unwrap();
    let counts = comm::threads::Job::new(ranks.try_into().unwrap()).run(|comm| {
        let mut pool = sched::Pool::new(2.try_into().unwrap()).unwrap();
        let mut options = LoadOptions::default();
        options.sequences = 2.try_into().ok();
        Plan::new(comm, &checkpoint, &options)?.load(&mut pool)?.run(|session| {
            let mut feed = |len| _ = session.logits(&[7; 300][..len]).unwrap();
            (1..100).for_each(&mut feed);
            let for_logits = ALLOCATOR.during(|| (100..300).for_each(feed));

            let tokenizer = checkpoint.tokenizer()?;
            let (mut engine, mut options) =
                (Engine::new(session, &tokenizer), GenerateOptions::default());
            (options.top_k, options.seed) = (2, Some(1));
            for first in [8, 9] {
                engine.submit(Request::new(vec![first], &options))?;
            }
            let mut generate = |mut tokens: usize| {
                while tokens > 0 {
                    for (_, event) in engine.step().unwrap() {
                        assert!(matches!(event, Event::Token(_)), "{event:?}");
                        tokens = tokens.saturating_sub(1);
                    }
                }
            };
            generate(20);
            Ok::<_, convoy_llm::Error>([for_logits, ALLOCATOR.during(|| generate(200))])
        })
    });
    counts.unwrap()[0].unwrap()
}

#[test]
fn tokens_allocate_nothing() {
    assert_eq!(allocations_in_200_tokens(1), [0, 0]);
    // The thread transport adds a spare buffer when more messages are under way than ever before.
    let counts = allocations_in_200_tokens(3);
    assert!(counts.iter().all(|&count| count <= 8), "{counts:?}");
    assert_eq!(ALLOCATOR.during(|| drop(std::hint::black_box(Box::new(0)))), 1);
}
