//! Serves an [`axum::Router`] from a thread of its own, for a program that has no async runtime.
//!
//! It is made for a machine whose cores are busy with other work, and for clients that it cannot trust
//! to go on: one that sends or reads nothing for a while loses its connection.
//!
//! ```
//! use convoy_web::Server;
//! use convoy_web::axum::{Router, routing::get};
//!
//! let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
//! let routes = Router::new().route("/", get(async || "hello"));
//! let server = Server::start(listener, routes, std::time::Duration::from_secs(30))?;
//! println!("http://{}", server.address());
//! # Ok::<(), std::io::Error>(())
//! ```

mod host;
mod server;

pub use axum;
pub use host::is_for_loopback;
pub use server::{Drain, Server};
