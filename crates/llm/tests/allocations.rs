//! A token costs no allocation in the pool, the graph or the pipeline.

use convoy_llm::{Checkpoint, LoadOptions, Plan};
use test_support::allocations::CountingAllocator;
use test_support::made_up_model::{MadeUpModel, Recipe};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new();

fn allocations_in_200_tokens(ranks: usize) -> usize {
    let model = MadeUpModel::new(Recipe::default());
    let checkpoint = Checkpoint::open(&hub::Hub::from_env(), model.path()).unwrap();
    let counts = comm::threads::Job::new(ranks.try_into().unwrap()).run(|comm| {
        let mut pool = sched::Pool::new(2.try_into().unwrap()).unwrap();
        Plan::new(comm, &checkpoint, &LoadOptions::default())?.load(&mut pool)?.run(|session| {
            let mut feed = |len| _ = session.logits(&[7; 300][..len]).unwrap();
            (1..100).for_each(&mut feed);
            Ok::<_, convoy_llm::Error>(ALLOCATOR.during(|| (100..300).for_each(feed)))
        })
    });
    counts.unwrap()[0].unwrap()
}

#[test]
fn tokens_allocate_nothing() {
    assert_eq!(allocations_in_200_tokens(1), 0);
    // The thread transport adds a spare buffer when more messages are under way than ever before.
    assert!(allocations_in_200_tokens(3) <= 8);
    assert_eq!(ALLOCATOR.during(|| drop(std::hint::black_box(Box::new(0)))), 1);
}
