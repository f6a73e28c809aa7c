//! Serves the page and its state on 127.0.0.1, from a thread that shares only a pointer with the run.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use web::axum::Router;
use web::axum::body::Bytes;
use web::axum::extract::Request;
use web::axum::http::{Method, StatusCode, header};
use web::axum::middleware::{self, Next};
use web::axum::response::{Html, IntoResponse};
use web::axum::routing::get;

const PATIENCE: Duration = Duration::from_secs(10);

/// It stops when it is dropped.
pub(crate) struct Server {
    http: web::Server,
    state: Arc<Mutex<Bytes>>,
}

impl Server {
    /// With the port 0, the system picks one.
    pub fn start(port: u16) -> io::Result<Self> {
        let state = Arc::new(Mutex::new(Bytes::from("null")));
        let shared = state.clone();
        let latest = async move || {
            let json = shared.lock().unwrap_or_else(PoisonError::into_inner).clone();
            ([(header::CONTENT_TYPE, "application/json")], json)
        };
        let routes = Router::new()
            .route("/", get(async || Html(super::html("null"))))
            .route("/state.json", get(latest))
            .layer(middleware::from_fn(guard));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        Ok(Self { http: web::Server::start(listener, routes, PATIENCE)?, state })
    }

    pub fn port(&self) -> u16 {
        self.http.address().port()
    }

    pub fn publish(&self, json: Vec<u8>) {
        *self.state.lock().unwrap_or_else(PoisonError::into_inner) = json.into();
    }
}

/// The state has the corpus's words, which no foreign site may read.
async fn guard(request: Request, next: Next) -> impl IntoResponse {
    let response = if request.method() == Method::GET && web::is_for_loopback(request.headers()) {
        next.run(request).await
    } else {
        (StatusCode::FORBIDDEN, "only GET, and only for localhost\n").into_response()
    };
    let headers = [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONNECTION, "close"),
    ];
    (headers, response)
}
