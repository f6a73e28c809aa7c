//! Three ranks take the square roots of twelve numbers, which only rank 0 has.
#![expect(clippy::print_stdout)]

use convoy_dealer::comm::{Rank, threads};
use convoy_dealer::{Access, Dealer, Error, Work};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    threads::Job::new(3.try_into()?).run(|comm| {
        let work = Work {
            lens: |_| [1, 1],
            read: |chunk, input: &mut [f32]| {
                input[0] = chunk as f32;
                Ok(())
            },
            computers: [|_, input: &[f32], output: &mut [f32]| {
                output[0] = input[0].sqrt();
                Ok(())
            }],
            write: |chunk, output: &[f32]| {
                println!("√{chunk} = {}", output[0]);
                Ok::<_, Error>(())
            },
        };
        let on_done = |rank: Rank, chunk| println!("{rank} has done {chunk}");
        Dealer::new(comm, Access::default(), 1)?.run(12, work, on_done)
    })?;
    Ok(())
}
