//! Passes a count round a ring of four ranks.
#![expect(clippy::print_stdout)]

use convoy_comm::{Comm, Error, Rank, Tag, threads};

const COUNT: Tag<u32> = Tag::new(0);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let counts = threads::Job::new(4.try_into()?).run(pass_on)?;
    println!("the ranks received {counts:?}");
    Ok(())
}

/// The same function runs under `mpirun`, through `convoy_comm::mpi::run`.
fn pass_on(comm: &Comm) -> Result<u32, Error> {
    let neighbour = |steps| Rank((comm.rank().0 + steps) % comm.size());
    let (after, before) = (neighbour(1), neighbour(comm.size() - 1));
    if comm.rank() == Rank::ROOT {
        comm.send(after, COUNT, &[1])?;
    }
    let (_, count) = comm.receive_one(before, COUNT)?;
    if comm.rank() != Rank::ROOT {
        comm.send(after, COUNT, &[count + 1])?;
    }
    Ok(count)
}
