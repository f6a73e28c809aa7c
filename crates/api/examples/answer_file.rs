//! Answers a file of prompts, or one in OpenAI's batch format, from one process.
#![expect(clippy::print_stdout, clippy::print_stderr)]

use convoy_api::llm::{Checkpoint, LoadOptions, Plan, Prompts, comm, hub, sched};
use convoy_api::{Batch, Service, Settings};

type Failure = Box<dyn std::error::Error>;

fn main() -> Result<(), Failure> {
    let [_, model, prompts] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: answer_file MODEL PROMPTS".into());
    };
    comm::threads::Job::new(1.try_into()?).run(|comm| {
        let checkpoint = Checkpoint::open(&hub::Hub::from_env(), model)?;
        let mut pool = sched::Pool::new(comm.core_share()?.threads)?;
        let mut options = LoadOptions::default();
        options.sequences = Some(8.try_into()?);
        Plan::new(comm, &checkpoint, &options)?.load(&mut pool)?.run(|session| {
            let (tokenizer, context) = (checkpoint.tokenizer()?, session.plan().context());
            let service =
                Service::new(tokenizer, context, Settings::default(), |it| eprintln!("{it}"));
            let print = |row: &str| {
                print!("{row}");
                Ok::<_, Failure>(())
            };
            Batch::new(Prompts::open(prompts.as_ref())?, true).run(session, &service, print, drop)
        })
    })?;
    Ok(())
}
