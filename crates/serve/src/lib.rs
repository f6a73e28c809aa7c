//! An HTTP server for a language model, with OpenAI's and Anthropic's routes and a chat page.
//!
//! HTTP has a thread of its own, and only passes tasks to the [`llm::Engine`]. That runs on the thread
//! that calls [`Server::run`], which is the one that may talk to the other ranks.
//!
//! ```no_run
//! use convoy_serve::{Options, Server, api::Service, llm::Session};
//!
//! fn serve(service: Service, session: &mut Session) -> Result<(), Box<dyn std::error::Error>> {
//!     let listener = std::net::TcpListener::bind("127.0.0.1:8080")?;
//!     Ok(Server::start(listener, service, Options::default())?.run(session)?)
//! }
//! ```

mod driver;
mod generating;
mod guard;
mod metrics;
mod page;
mod routes;

use std::io;
use std::net::TcpListener;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use api::Service;
use llm::Session;

use self::driver::Task;
use self::metrics::Metrics;

// Their types are part of this crate's interface.
pub use {api, llm, web};

/// Who may ask, and how much.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// What a client must send, as a bearer token or as `x-api-key`.
    pub api_key: Option<String>,
    /// Such as `https://example.org`, or `*`: the sites whose pages may call it. None by default.
    pub origins: Vec<String>,
    /// The most choices that are being read, waiting or running. 512 by default.
    pub queue: usize,
    /// How long a client may take over a request's head, its body, or a read. 30 s by default.
    pub patience: Duration,
    /// How many tokens of finished requests the KV cache keeps. By default, as many as four contexts have.
    pub cache_tokens: Option<usize>,
    /// What each rank does, for the page.
    pub ranks: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        let (api_key, origins, cache_tokens, ranks) = Default::default();
        Self {
            api_key,
            origins,
            queue: 512,
            patience: Duration::from_secs(30),
            cache_tokens,
            ranks,
        }
    }
}

impl Options {
    /// Fails if an origin is none. Ask before loading, to fail early.
    pub fn check(&self) -> io::Result<()> {
        guard::Guard::new(self, false).map(drop)
    }
}

/// It takes requests from its start, and answers them while it [runs](Server::run).
pub struct Server {
    http: web::Server,
    tasks: mpsc::Receiver<Task>,
    service: Arc<Service>,
    metrics: Arc<Metrics>,
    cache_tokens: usize,
}

impl Server {
    /// A `listener` on loopback refuses requests for any other host.
    pub fn start(listener: TcpListener, service: Service, options: Options) -> io::Result<Self> {
        let (service, metrics) = (Arc::new(service), Arc::<Metrics>::default());
        let (cache_tokens, patience) =
            (options.cache_tokens.unwrap_or(4 * service.context()), options.patience);
        let (sender, tasks) = mpsc::channel();
        let is_loopback = listener.local_addr()?.ip().is_loopback();
        let routes = routes::all(service.clone(), metrics.clone(), sender, options, is_loopback)?;
        Ok(Self {
            http: web::Server::start(listener, routes, patience)?,
            tasks,
            service,
            metrics,
            cache_tokens,
        })
    }

    /// It makes [`Server::run`] return, once the requests under way have their answers.
    pub fn drain(&self) -> web::Drain {
        self.http.drain()
    }

    /// An error means that the model can run no more. No request can cause one.
    pub fn run(self, session: &mut Session) -> Result<(), llm::Error> {
        let engine = llm::Engine::new(session, self.service.tokenizer()).keeping(self.cache_tokens);
        driver::run(engine, &self.tasks, &self.metrics)
    }
}
