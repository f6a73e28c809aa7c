//! Tells a request for this machine from one that a foreign page has sent to it.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};

/// Whether a request calls this machine by one of its own names. If not, a site may have pointed a
/// name of its own at 127.0.0.1, so that a browser lets it read the answers.
pub fn is_for_loopback(headers: &HeaderMap) -> bool {
    headers.get_all(header::HOST).iter().all(|host| {
        Authority::try_from(host.as_bytes()).is_ok_and(|it| {
            let address = it.host().trim_matches(['[', ']']).parse::<IpAddr>();
            it.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|it| it.is_loopback())
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machines_own_names_count() {
        let is_own = |host: &str| {
            is_for_loopback(&HeaderMap::from_iter([(header::HOST, host.parse().unwrap())]))
        };
        assert!(
            ["LocalHost", "localhost:1", "127.0.0.1:8080", "127.0.0.2", "[::1]:80"]
                .into_iter()
                .all(is_own)
        );
        assert!(
            !["", "localhost.example", "127.0.0.1.example:80", "localhost@a.example", "192.0.2.1"]
                .into_iter()
                .any(is_own)
        );
    }
}
