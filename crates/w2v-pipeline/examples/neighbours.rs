//! Trains on a text file on two ranks, and prints a word's neighbours.
#![expect(clippy::print_stdout)]

use convoy_w2v_pipeline::comm::threads;
use convoy_w2v_pipeline::sched::Pool;
use convoy_w2v_pipeline::{Options, train};

type Failure = Box<dyn std::error::Error>;

fn main() -> Result<(), Failure> {
    let mut arguments = std::env::args().skip(1);
    let (file, word) = arguments.next().zip(arguments.next()).ok_or("name a text and a word")?;
    threads::Job::new(2.try_into()?).run(|comm| {
        let mut pool = Pool::new(comm.core_share()?.threads)?;
        if let Some(trained) = train(comm, &mut pool, &[&file], &Options::default(), |_event| ())? {
            let index = trained.vectors.find(&word).ok_or("the word is too rare")?;
            for neighbour in trained.vectors.nearest(&[index], &[], 5, &mut pool) {
                println!("{:.3} {}", neighbour.similarity, neighbour.word);
            }
        }
        Ok::<_, Failure>(())
    })?;
    Ok(())
}
