//! Shows which GPUs two ranks would get: `cargo run -p convoy-backends --example choose_gpus`.
#![expect(clippy::print_stdout)]

use convoy_backends::comm::threads::Job;
use convoy_backends::{Choice, Chooser, Error, Gpu};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    Job::new(2.try_into()?).run(|comm| {
        let gpus = Chooser::new(comm, |notice| println!("{notice:?}")).choose(Choice::default())?;
        println!("{}: {:?}", comm.rank(), Vec::from_iter(gpus.iter().map(Gpu::name)));
        Ok::<_, Error>(())
    })?;
    Ok(())
}
