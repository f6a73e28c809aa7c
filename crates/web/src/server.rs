//! The runtime, and the life of a connection.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_io_timeout::TimeoutStream;

/// Below the usual limit on open files. Further clients wait to be accepted.
const MOST_CONNECTIONS: usize = 768;
/// For `spawn_blocking`. More would only take cores from the program's own work.
const HELPER_THREADS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Serving,
    Draining,
    Stopped,
}

/// Dropping it closes all connections at once.
pub struct Server {
    address: SocketAddr,
    phase: watch::Sender<Phase>,
    thread: Option<JoinHandle<()>>,
}

/// Ends a [`Server`] gently, from any thread.
#[derive(Clone)]
pub struct Drain(watch::Sender<Phase>);

impl Server {
    /// A client has the `patience` for sending a request's head, and for each read of a response.
    pub fn start(
        listener: std::net::TcpListener,
        routes: Router,
        patience: Duration,
    ) -> io::Result<Self> {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().max_blocking_threads(HELPER_THREADS).build()?;
        let (address, (phase, watched)) = (listener.local_addr()?, watch::channel(Phase::Serving));
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
        let thread = thread::Builder::new().name("http".into()).spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    () = accept(listener, routes, patience, watched.clone()) => {}
                    () = reach(Phase::Stopped, watched) => {}
                }
            });
        })?;
        Ok(Self { address, phase, thread: Some(thread) })
    }

    /// With the port that the system has picked, if it was 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// See [`Drain::start`].
    pub fn drain(&self) -> Drain {
        Drain(self.phase.clone())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.phase.send_replace(Phase::Stopped);
        self.thread.take().map(JoinHandle::join);
    }
}

impl Drain {
    /// Takes no more requests. Once those under way have their responses, the router is dropped.
    pub fn start(&self) {
        self.0.send_modify(|phase| *phase = Phase::Draining.max(*phase));
    }
}

async fn reach(goal: Phase, mut phase: watch::Receiver<Phase>) {
    let _ = phase.wait_for(|&phase| phase >= goal).await;
}

async fn accept(
    listener: TcpListener,
    routes: Router,
    patience: Duration,
    phase: watch::Receiver<Phase>,
) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = reach(Phase::Draining, phase.clone()) => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => match accepted {
                Ok((stream, _)) => _ = connections.spawn(converse(stream, routes.clone(), patience, phase.clone())),
                // Such as too many open files.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

/// A connection's failure is its client's affair.
async fn converse(
    stream: TcpStream,
    routes: Router,
    patience: Duration,
    phase: watch::Receiver<Phase>,
) {
    let _ = stream.set_nodelay(true);
    let mut stream = TimeoutStream::new(stream);
    stream.set_write_timeout(Some(patience));
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(patience);
    let mut connection = pin!(
        builder.serve_connection(TokioIo::new(Box::pin(stream)), TowerToHyperService::new(routes))
    );
    tokio::select! {
        _ = connection.as_mut() => return,
        () = reach(Phase::Draining, phase) => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
