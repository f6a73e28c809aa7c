//! Jobs on the thread transport, where no send is buffered.

use std::error::Error;
use std::fs;

use comm::{Comm, Rank, threads};
use convoy_vision::{Classifier, Images, Model, Network, Options, Outcome, top_classes};
use proptest::prelude::*;
use tempfile::TempDir;
use test_support::made_up_resnet::save_picture;

use crate::{are_close, cpu, pool, tiny_model};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Every fifth is damaged.
fn pictures(count: usize) -> (TempDir, Images) {
    let folder = TempDir::new().unwrap();
    for index in 0..count {
        let path = folder.path().join(format!("{index:03}.png"));
        if index % 5 == 4 {
            fs::write(path, "").unwrap();
        } else {
            save_picture(&path, index as u64);
        }
    }
    let images = Images::find([folder.path()]);
    (folder, images)
}

/// Odd ranks have two devices.
fn take_part(
    comm: &Comm,
    (model, images, options): (&Model, &Images, Options),
    report: impl FnMut(usize, Outcome) -> Result<()>,
) -> Result<Vec<usize>> {
    let networks = (0..=comm.rank().0 % 2).map(|_| Network::new(model, cpu(), 2).unwrap());
    let mut classifier = Classifier::new(comm, model, networks.collect(), pool(), options)?;
    if comm.rank() == Rank::ROOT {
        classifier.lead(images, report)
    } else {
        Ok(classifier.follow().map(|()| Vec::new())?)
    }
}

fn job(ranks: usize) -> threads::Job {
    threads::Job::new(ranks.try_into().unwrap()).unbuffered()
}

proptest! {
    #![proptest_config(test_support::seeded(12))]

    #[test]
    fn each_image_gets_its_own_outcome_in_order(
        count in prop_oneof![0..3_usize, 0..90_usize], ranks in 1..5_usize, batch in 1..9_usize,
    ) {
        let (model, (_folder, images), mut options) = (tiny_model(), pictures(count), Options::default());
        (options.batch, options.features) = (batch.try_into()?, true);
        let (outcomes, shares) = job(ranks).run(|comm| {
            let mut outcomes = Vec::new();
            let shares = take_part(comm, (&model, &images, options), |index, outcome| {
                assert_eq!(index, outcomes.len());
                outcomes.push(outcome);
                Ok(())
            });
            shares.map(|shares| (outcomes, shares))
        })?.swap_remove(0);
        prop_assert_eq!([outcomes.len(), shares.iter().sum()], [count; 2]);
        prop_assert!(count < 20 || !shares.contains(&0));

        let mut network = Network::new(&model, cpu(), 1)?;
        for (path, outcome) in images.paths().iter().zip(outcomes) {
            let mut pixels = vec![0.0; model.input().values()];
            if let Err(error) = model.load_image(path, &mut pixels) {
                prop_assert_eq!(outcome, Err(error));
                continue;
            }
            let (alone, prediction) = (network.run(&pixels)?, outcome?);
            prop_assert!(are_close(&prediction.features, &alone.features));
            prop_assert_eq!(prediction.top.len(), 5);
            let (best, expected) = (prediction.top[0], top_classes(&alone.logits, 1)[0]);
            prop_assert_eq!(best.index, expected.index);
            prop_assert!((best.probability - expected.probability).abs() < 1e-4);
        }
    }
}

#[test]
fn the_others_end_well_if_reporting_fails() {
    let (model, (_folder, images)) = (tiny_model(), pictures(200));
    let ends = job(3).run(|comm| {
        let end = take_part(comm, (&model, &images, Options::default()), |_, _| Err("full".into()));
        Ok::<_, String>(end.err().map(|error| error.to_string()))
    });
    assert_eq!(ends.unwrap(), [Some("full".into()), None, None]);
}

#[test]
fn ranks_with_other_options_are_refused() {
    let (model, images) = (tiny_model(), Images::default());
    let failure = job(3).run(|comm| {
        let mut options = Options::default();
        options.features = comm.rank() == Rank(2);
        take_part(comm, (&model, &images, options), |_, _| Ok(()))
    });
    assert_eq!(failure.unwrap_err().cause, "rank 2 and rank 0 have different models or options");
}
