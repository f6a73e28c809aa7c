//! Prints a model's logits after each of some token ids, as a line of JSON for each.
//!
//!     cargo run --release --example logits -- MODEL ID...
#![expect(clippy::print_stdout)]

use convoy_llm::{Checkpoint, LoadOptions, Plan, comm, hub, sched};

type Failure = Box<dyn std::error::Error>;

fn main() -> Result<(), Failure> {
    let model = std::env::args().nth(1).ok_or("usage: logits MODEL ID...")?;
    let tokens = std::env::args().skip(2).map(|id| id.parse()).collect::<Result<Vec<u32>, _>>()?;
    comm::threads::Job::new(1.try_into()?).run(|comm| {
        let checkpoint = Checkpoint::open(&hub::Hub::from_env(), &model)?;
        let mut pool = sched::Pool::new(comm.core_share()?.threads)?;
        Plan::new(comm, &checkpoint, &LoadOptions::default())?.load(&mut pool)?.run(|session| {
            for len in 1..=tokens.len() {
                println!("{}", serde_json::to_string(session.logits(&tokens[..len])?)?);
            }
            Ok::<_, Failure>(())
        })
    })?;
    Ok(())
}
