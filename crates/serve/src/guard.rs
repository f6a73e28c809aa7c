//! Who may ask: hosts, origins and the key.

use std::io;

use api::Refusal;
use axum::http::{HeaderMap, HeaderValue, Uri, header};
use subtle::ConstantTimeEq;
use tower_http::cors::{AllowHeaders, AllowOrigin, Any, CorsLayer};

use crate::Options;

pub(crate) struct Guard {
    is_loopback: bool,
    api_key: Option<String>,
    allows_any_origin: bool,
    origins: Vec<HeaderValue>,
    /// Those of the origins, for a proxy in front that passes its own name on.
    hosts: Vec<String>,
}

impl Guard {
    pub fn new(options: &Options, is_loopback: bool) -> io::Result<Self> {
        let (mut origins, mut hosts) = (Vec::new(), Vec::new());
        for given in options.origins.iter().filter(|it| *it != "*") {
            let parts = given
                .to_lowercase()
                .parse()
                .ok()
                .filter(|it: &Uri| it.path() == "/")
                .map(Uri::into_parts);
            let (scheme, host) =
                parts.and_then(|it| it.scheme.zip(it.authority)).ok_or_else(|| {
                    io::Error::new(
                        io::ErrorKind::InvalidInput,
                        format!("{given:?} is no origin, such as https://example.org"),
                    )
                })?;
            origins.push(format!("{scheme}://{host}").try_into().map_err(io::Error::other)?);
            hosts.push(host.to_string());
        }
        let allows_any_origin = options.origins.iter().any(|it| it == "*");
        Ok(Self {
            is_loopback,
            api_key: options.api_key.clone(),
            allows_any_origin,
            origins,
            hosts,
        })
    }

    /// Only if any origin is allowed.
    pub fn cors(&self) -> Option<CorsLayer> {
        let origins = match &self.origins[..] {
            _ if self.allows_any_origin => AllowOrigin::any(),
            [] => return None,
            some => AllowOrigin::list(some.to_vec()),
        };
        Some(
            CorsLayer::new()
                .allow_origin(origins)
                .allow_methods(Any)
                .allow_headers(AllowHeaders::mirror_request()),
        )
    }

    /// A browser sends a foreign page's POST even where it would not show that page the response.
    pub fn check_site(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let host = headers.get(header::HOST).and_then(|it| it.to_str().ok()).unwrap_or_default();
        if self.is_loopback
            && !web::is_for_loopback(headers)
            && !self.hosts.iter().any(|it| it.eq_ignore_ascii_case(host))
        {
            return Err(Refusal::new(403, "this server only answers for localhost"));
        }
        let is_own = |origin: &HeaderValue| {
            origin.to_str().is_ok_and(|it| it.split_once("://").is_some_and(|it| it.1 == host))
        };
        let is_allowed =
            |origin| self.allows_any_origin || is_own(origin) || self.origins.contains(origin);
        if headers.get_all(header::ORIGIN).iter().all(is_allowed) {
            Ok(())
        } else {
            Err(Refusal::new(403, "pages of this origin may not call this server"))
        }
    }

    pub fn check_key(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let Some(key) = &self.api_key else { return Ok(()) };
        let bearer = headers
            .get(header::AUTHORIZATION)
            .and_then(|it| it.as_bytes().split_at_checked("Bearer ".len()));
        let bearer =
            bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer ")).map(|it| it.1);
        let mut given =
            bearer.into_iter().chain(headers.get("x-api-key").map(HeaderValue::as_bytes));
        if given.any(|it| it.ct_eq(key.as_bytes()).into()) {
            Ok(())
        } else {
            Err(Refusal::new(401, "the API key is missing or wrong"))
        }
    }
}
