//! Answers a question on two ranks, with a model that is downloaded on first use.
#![expect(clippy::print_stdout)]

use convoy_llm::comm::{Comm, threads};
use convoy_llm::hub::Hub;
use convoy_llm::sched::Pool;
use convoy_llm::{Checkpoint, GenerateOptions, Generator, LoadOptions, Message, Plan};

type Failure = Box<dyn std::error::Error>;

fn main() -> Result<(), Failure> {
    threads::Job::new(2.try_into()?).run(run_rank)?;
    Ok(())
}

fn run_rank(comm: &Comm) -> Result<(), Failure> {
    let checkpoint = Checkpoint::open(&Hub::from_env(), "HuggingFaceTB/SmolLM2-135M-Instruct")?;
    let mut pool = Pool::new(comm.core_share()?.threads)?;
    let model = Plan::new(comm, &checkpoint, &LoadOptions::default())?.load(&mut pool)?;
    // Only rank 0 runs the closure. The others serve it.
    let completion = model.run(|session| {
        let tokenizer = checkpoint.tokenizer()?;
        let prompt = tokenizer.encode_chat(&[Message::user("Why is the sky blue?")])?;
        let mut generator = Generator::new(&tokenizer, &GenerateOptions::default())?;
        generator.complete(session, &prompt, |_piece| Ok::<_, Failure>(()))
    })?;
    completion.inspect(|completion| println!("{}", completion.text));
    Ok(())
}
