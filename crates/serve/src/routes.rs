//! The routes, and what all of them share: the guard, the limits on a body, and the shape of an error.

use std::io;
use std::sync::{Arc, mpsc};

use api::{Endpoint, Refusal, Service};
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, FromRequest, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::driver::Task;
use crate::guard::Guard;
use crate::metrics::Metrics;
use crate::{Options, generating, page};

/// A body may have this much for each token of the context, which even escaped text stays far below.
const BYTES_FOR_A_TOKEN: usize = 64;
const LEAST_BODY_LIMIT: usize = 4 << 20;

pub(crate) struct Shared {
    pub service: Arc<Service>,
    pub tasks: mpsc::Sender<Task>,
    metrics: Arc<Metrics>,
    guard: Guard,
    places: Arc<Semaphore>,
    options: Options,
}

type App = State<Arc<Shared>>;

pub(crate) struct Failure(pub Refusal);

pub(crate) fn all(
    service: Arc<Service>,
    metrics: Arc<Metrics>,
    tasks: mpsc::Sender<Task>,
    options: Options,
    is_loopback: bool,
) -> io::Result<Router> {
    let (guard, places) =
        (Guard::new(&options, is_loopback)?, Arc::new(Semaphore::new(options.queue)));
    let shared = Arc::new(Shared { service, tasks, metrics, guard, places, options });
    let mut routes = Router::new();
    for &(path, endpoint) in Endpoint::ALL {
        routes = routes.route(
            path,
            post(move |State(shared): App, request: Request| {
                generating::answer(shared, endpoint, request)
            }),
        );
    }
    let routes = routes
        .route("/v1/messages/count_tokens", post(count_tokens))
        .route(
            "/v1/models",
            get(async |State(shared): App| {
                Json(json!({ "object": "list", "data": [shared.model()], "has_more": false }))
            }),
        )
        .route("/v1/models/{*name}", get(async |State(shared): App| Json(shared.model())))
        .route("/tokenize", post(tokenize))
        .route(
            "/metrics",
            get(async |State(shared): App| shared.metrics.update(|it| it.to_string())),
        )
        .route_layer(middleware::from_fn_with_state(shared.clone(), with_key))
        .route("/health", get(async || Json(json!({ "status": "ok" }))))
        .merge(page::routes())
        .fallback(async || Failure(Refusal::new(404, "there is no such route")))
        .method_not_allowed_fallback(async || {
            Failure(Refusal::new(405, "this route takes another method"))
        })
        .layer(DefaultBodyLimit::max(shared.body_limit()));
    let routes = shared.guard.cors().into_iter().fold(routes, Router::layer);
    Ok(routes
        .layer(middleware::from_fn_with_state(shared.clone(), from_known_site))
        .with_state(shared))
}

impl Shared {
    /// So many `more` of the places in the queue, for a request that `has` some already.
    pub fn take_places(&self, has: usize, more: usize) -> Result<OwnedSemaphorePermit, Refusal> {
        let most = self.options.queue;
        self.places.clone().try_acquire_many_owned(more as u32).map_err(|_| match has + more {
            all if all > most => Refusal::new(
                400,
                format_args!("the request has {all} choices, and the queue holds {most}"),
            ),
            _ => Refusal::new(
                429,
                format_args!("the queue is full, with {most} choices; try again later"),
            ),
        })
    }

    /// Reads a request's JSON, and does `work` on it where that holds up no other client. The place in
    /// the queue is taken first, so that the queue bounds the memory for bodies too.
    pub async fn read<T: Send + 'static>(
        &self,
        request: Request<Body>,
        work: impl FnOnce(&Service, Value) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<(T, OwnedSemaphorePermit), Refusal> {
        let (place, service, patience) =
            (self.take_places(0, 1)?, self.service.clone(), self.options.patience);
        let body = tokio::time::timeout(patience, Bytes::from_request(request, &())).await;
        let body = body.map_err(|_| {
            Refusal::new(400, format_args!("the body took more than {patience:?} to come"))
        })?;
        let body = body.map_err(|rejection| match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => Refusal::new(
                413,
                format_args!("the limit for a body is {} bytes", self.body_limit()),
            ),
            _ => Refusal::new(400, rejection),
        })?;
        let done = tokio::task::spawn_blocking(move || {
            let json =
                serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body));
            let json = json.map_err(|error| {
                Refusal::new(
                    400,
                    format_args!("the body is not JSON, or is nested too deeply: {error}"),
                )
            })?;
            Ok((work(&service, json)?, place))
        });
        done.await.map_err(|error| Refusal::new(500, error))?
    }

    fn body_limit(&self) -> usize {
        LEAST_BODY_LIMIT.max(BYTES_FOR_A_TOKEN * self.service.context())
    }

    /// With the fields that either kind of client wants.
    fn model(&self) -> Value {
        let name = &self.service.settings().name;
        json!({
            "id": name, "object": "model", "created": 0, "owned_by": "convoy",
            "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z",
            "max_model_len": self.service.context(), "ranks": self.options.ranks,
        })
    }
}

async fn from_known_site(State(shared): App, request: Request, next: Next) -> impl IntoResponse {
    let response = match shared.guard.check_site(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(refusal) => Failure(refusal).into_response(),
    };
    shared.metrics.update(|it| *it.responses.entry(response.status().as_u16()).or_default() += 1);
    ([(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], response)
}

async fn with_key(State(shared): App, request: Request, next: Next) -> Result<Response, Failure> {
    shared.guard.check_key(request.headers())?;
    Ok(next.run(request).await)
}

async fn tokenize(State(shared): App, request: Request) -> Result<Json<Value>, Failure> {
    Ok(Json(shared.read(request, Service::tokenize).await?.0))
}

async fn count_tokens(State(shared): App, request: Request) -> Result<Json<Value>, Failure> {
    let (job, _) =
        shared.read(request, |service, body| service.accept(Endpoint::Messages, body)).await?;
    Ok(Json(json!({ "input_tokens": job.requests[0].prompt().len() })))
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status =
            StatusCode::from_u16(self.0.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let retry =
            (status == StatusCode::TOO_MANY_REQUESTS).then_some([(header::RETRY_AFTER, "1")]);
        (status, retry, Json(self.0.to_json())).into_response()
    }
}
