//! `convoy serve`.

use std::net::TcpListener;

use anyhow::{Context, Result};
use api::{Service, Settings};
use serve::{Options, Server};

use super::{Purpose, open, options, plan, setup, tokenizer, usual_sequences};
use crate::cli::ServeArgs;
use crate::console;
use crate::launch::{self, RankContext};

pub fn serve(args: &ServeArgs, rank: &RankContext) -> Result<()> {
    let mut settings = Settings::default();
    settings.name = setup::model_name(&args.model);
    settings.options = options(&args.sampling)?;
    settings.options.max_tokens = args.sampling.max_tokens.unwrap_or(usize::MAX);
    let mut options = Options::default();
    (options.api_key, options.origins) = (args.api_key.clone(), args.allow_origin.clone());
    (options.queue, options.cache_tokens) = (args.queue, args.cache_tokens);
    options.patience = args.client_timeout.unwrap_or(options.patience);
    options.check().context("--allow-origin")?;

    // Before loading, so that a port in use shows at once. Early clients wait to be accepted.
    let listener = rank.is_root().then(|| listen(args, rank)).transpose()?;
    let models = open(&args.model, Purpose::Generating, rank)?;
    let plan = plan(&models, &args.model, args.sequences.unwrap_or(usual_sequences(rank)), rank)?;
    let tokenizer =
        rank.is_root().then(|| tokenizer(&models.target, &plan, &args.model, rank)).transpose()?;
    if tokenizer.as_ref().is_some_and(|it| !it.has_chat_template()) {
        rank.warn("the model has no chat template, so only /v1/completions can answer");
    }
    if !launch::is_rank_0() {
        // Rank 0 gets the signal too, and ends the job once its answers are done.
        on_first_signal(|| ());
    }
    setup::load_with_parts(plan, rank, |session, parts| {
        let (listener, tokenizer) = listener.zip(tokenizer).expect("rank 0 has both");
        let service =
            Service::new(tokenizer, session.plan().context(), settings, |it| console::warn(it));
        let url = format!("http://{}", listener.local_addr()?);
        options.ranks = parts;
        let server =
            Server::start(listener, service, options).context("cannot start the server")?;
        let drain = server.drain();
        on_first_signal(move || {
            console::log("finishing the running answers; another signal ends them\n");
            drain.start();
        });
        if rank.flags.json {
            console::print_json(&serde_json::json!({ "url": url }))?;
        }
        rank.note(format_args!("listening on {url}"));
        Ok(server.run(session)?)
    })
}

fn listen(args: &ServeArgs, rank: &RankContext) -> Result<TcpListener> {
    let ServeArgs { host, port, .. } = args;
    let listener = TcpListener::bind((host.trim_matches(['[', ']']), *port))
        .with_context(|| format!("cannot listen on --host {host} --port {port}"))?;
    if args.api_key.is_none() && !listener.local_addr()?.ip().is_loopback() {
        rank.warn(format_args!(
            "whoever can reach {host} can use the model; set --api-key or CONVOY_API_KEY"
        ));
    }
    Ok(listener)
}

fn on_first_signal(act: impl FnOnce() + Send + 'static) {
    let mut act = Some(act);
    launch::on_signal(move |_| act.take().map(|act| act()).is_some());
}
