//! The chat page.

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::routing::get;

/// The page can reach only this server, run only its own script, and be framed by no site.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = [
        ("/", "text/html; charset=utf-8", include_str!("chat.html")),
        ("/chat.css", "text/css; charset=utf-8", include_str!("chat.css")),
        ("/chat.js", "text/javascript; charset=utf-8", include_str!("chat.js")),
    ];
    files.into_iter().fold(Router::new(), |routes, (path, kind, text)| {
        routes.route(
            path,
            get(async move || ([(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, POLICY)], text)),
        )
    })
}
