//! Serves a model on port 8080, from one process.
#![expect(clippy::print_stderr)]

use std::net::TcpListener;

use convoy_serve::api::{Service, Settings};
use convoy_serve::llm::{Checkpoint, LoadOptions, Plan, comm, hub, sched};
use convoy_serve::{Options, Server};

type Failure = Box<dyn std::error::Error>;

fn main() -> Result<(), Failure> {
    let model = std::env::args().nth(1).ok_or("usage: serve_model MODEL")?;
    comm::threads::Job::new(1.try_into()?).run(|comm| {
        let checkpoint = Checkpoint::open(&hub::Hub::from_env(), &model)?;
        let mut pool = sched::Pool::new(comm.core_share()?.threads)?;
        let mut options = LoadOptions::default();
        options.sequences = Some(8.try_into()?);
        Plan::new(comm, &checkpoint, &options)?.load(&mut pool)?.run(|session| {
            let (tokenizer, context) = (checkpoint.tokenizer()?, session.plan().context());
            let service =
                Service::new(tokenizer, context, Settings::default(), |it| eprintln!("{it}"));
            let server =
                Server::start(TcpListener::bind("127.0.0.1:8080")?, service, Options::default())?;
            Ok::<_, Failure>(server.run(session)?)
        })
    })?;
    Ok(())
}
