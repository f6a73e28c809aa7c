//! The two requests for a file: what it is, and its bytes.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ureq::config::RedirectAuthHeaders;
use ureq::http::{Method, Request, Response};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Timeout};

use crate::checksum::is_intact;
use crate::environment::Environment;
use crate::error::{Error, at};
use crate::retry::{Patience, Setback, parse_retry_after};
use crate::{Hub, Progress, Retry};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// For a question that the cache has an answer to.
const QUICK_TIMEOUT: Duration = Duration::from_secs(3);
const MOST_REDIRECTS: usize = 5;
pub(crate) const BUFFER_BYTES: usize = 256 << 10;

pub(crate) enum Answer {
    Found(RemoteFile),
    Absent,
    Refused(u16),
}

pub(crate) struct RemoteFile {
    pub commit: String,
    pub etag: String,
    pub size: u64,
}

pub(crate) struct Client<'a> {
    hub: &'a Hub,
    agent: Agent,
    name: &'a str,
}

impl<'a> Client<'a> {
    pub(crate) fn new(hub: &'a Hub, name: &'a str) -> Result<Self, Error> {
        #[allow(deprecated, reason = "the other provider adds minutes of C to every fresh build")]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        // The system's roots, because clusters often sit behind a proxy with its own certificate.
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(crypto);
        let proxy = Environment::of_process().proxy(&hub.endpoint).map_err(|error| {
            let problem = format!("HTTPS_PROXY, HTTP_PROXY or ALL_PROXY names no proxy: {error}");
            Error::Download { url: format!("{}/{name}", hub.endpoint), problem }
        })?;
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(proxy)
            .user_agent(concat!("convoy/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_connect(Some(CONNECT_TIMEOUT));
        Ok(Self { hub, agent: config.build().into(), name })
    }

    pub(crate) fn describe(&self, revision: &str, file: &str) -> Result<Answer, Error> {
        let url = self.url(revision, file);
        self.persist(&url, file, |patience| self.ask(&url, patience.silence(), None))
    }

    /// Gives up at the first trouble.
    pub(crate) fn describe_quickly(&self, revision: &str, file: &str) -> Option<Answer> {
        self.ask(&self.url(revision, file), QUICK_TIMEOUT, Some(QUICK_TIMEOUT)).ok()
    }

    /// Follows redirects until one has the facts, as the one to the hub's storage does.
    fn ask(
        &self,
        url: &str,
        silence: Duration,
        in_all: Option<Duration>,
    ) -> Result<Answer, Setback> {
        let (mut url, mut commit) = (url.to_owned(), None);
        for _ in 0..MOST_REDIRECTS {
            let response = self.send(Method::HEAD, &url, None, [Some(silence), in_all])?;
            let (status, header) =
                (response.status().as_u16(), |name: &str| header(&response, name));
            commit = header("x-repo-commit").map(String::from).or(commit);
            let has_facts = header("x-linked-etag").and(header("x-linked-size")).is_some();
            match (status, header("location").filter(|_| !has_facts)) {
                (300..=399, Some(path)) if path.starts_with('/') => {
                    url = format!("{}{path}", origin(&url));
                }
                (300..=399, Some(location)) => url = location.into(),
                (404, _) if header("x-error-code") != Some("RepoNotFound") => {
                    return Ok(Answer::Absent);
                }
                (401 | 403 | 404, _) => return Ok(Answer::Refused(status)),
                (200..=399, _) => {
                    let unlike =
                        || Setback::Lasting("the server does not answer as a hub does".into());
                    return remote_file(commit, header).map(Answer::Found).ok_or_else(unlike);
                }
                _ => return Err(Setback::Lasting(format!("HTTP {status}"))),
            }
        }
        Err(Setback::Lasting("too many redirects".into()))
    }

    /// Up to `len` bytes of a file's start. Gives up at the first trouble.
    pub(crate) fn peek(&self, revision: &str, file: &str, len: u64) -> Option<Vec<u8>> {
        let (url, mut start) = (self.url(revision, file), Vec::new());
        let response = self.send(Method::GET, &url, None, [Some(CONNECT_TIMEOUT), None]).ok()?;
        let body = response.status().is_success().then(|| response.into_body())?;
        body.into_reader().take(len).read_to_end(&mut start).ok().map(|_| start)
    }

    /// Completes `partial`, which may hold the start of the file, and checks the whole.
    pub(crate) fn fetch(
        &self,
        file: &str,
        remote: &RemoteFile,
        partial: &File,
        path: &Path,
    ) -> Result<(), Error> {
        let local = |error| Setback::Local(at(path)(error));
        let (url, len) =
            (self.url(&remote.commit, file), || Ok(partial.metadata().map_err(local)?.len()));
        let mut furthest = 0;
        self.persist(&url, file, |patience| {
            patience.has_had_contact = true;
            let (before, total) = (len()?, remote.size);
            let write = |done: u64, bytes: &[u8]| {
                // A server that cannot resume begins again.
                (done == 0).then(|| partial.set_len(0)).transpose().map_err(local)?;
                { partial }.write_all(bytes).map_err(local)?;
                (self.hub.progress)(Progress { file, done: done + bytes.len() as u64, total });
                Ok(())
            };
            let outcome = if before < total {
                self.receive(&url, before..total, patience.silence(), write)
            } else {
                Ok(())
            };
            if len()? > furthest.max(before) {
                furthest = len()?;
                patience.note_progress();
            }
            outcome?;
            if is_intact(partial, remote).map_err(local)? {
                return Ok(());
            }
            furthest = 0;
            partial.set_len(0).map_err(local).and(Err(Setback::Damaged))
        })
    }

    /// Gives `write` each piece with its offset, up to the end of the `wanted` bytes.
    fn receive(
        &self,
        url: &str,
        wanted: std::ops::Range<u64>,
        silence: Duration,
        write: impl Fn(u64, &[u8]) -> Result<(), Setback>,
    ) -> Result<(), Setback> {
        let response = self.send(
            Method::GET,
            url,
            Some(wanted.start).filter(|&from| from > 0),
            [Some(silence), None],
        )?;
        let mut done = match response.status().as_u16() {
            206 => wanted.start,
            200 => 0,
            status => return Err(Setback::Lasting(format!("HTTP {status}"))),
        };
        // Such as a proxy's page, which must not spoil what has arrived so far.
        if response.body().content_length().is_some_and(|len| len != wanted.end - done) {
            return Err(Setback::Damaged);
        }
        let mut body = response.into_body().into_reader().take(wanted.end - done);
        let mut buffer = vec![0; BUFFER_BYTES];
        while done < wanted.end {
            match body.read(&mut buffer).map_err(|error| setback(error.into()))? {
                0 => return Err(Setback::Passing("the connection closed early".into(), None)),
                count => done += write(done, &buffer[..count]).map(|()| count as u64)?,
            }
        }
        Ok(())
    }

    /// A status that asks for another try is a setback. The token goes to the hub alone.
    fn send(
        &self,
        method: Method,
        url: &str,
        from: Option<u64>,
        [silence, in_all]: [Option<Duration>; 2],
    ) -> Result<Response<Body>, Setback> {
        let redirects = if method == Method::HEAD { 0 } else { MOST_REDIRECTS as u32 };
        let mut request = Request::builder().method(method).uri(url);
        if let Some(token) =
            self.hub.token.as_ref().filter(|_| origin(url) == origin(&self.hub.endpoint))
        {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if let Some(from) = from {
            request = request.header("range", format!("bytes={from}-"));
        }
        let request = request.body(()).map_err(|error| Setback::Lasting(error.to_string()))?;
        let request = self.agent.configure_request(request).max_redirects(redirects);
        let request = request.timeout_per_read(silence).timeout_global(in_all).build();
        let response = self.agent.run(request).map_err(setback)?;
        match response.status().as_u16() {
            status @ (408 | 429 | 500..) => {
                let asked = header(&response, "retry-after").and_then(parse_retry_after);
                Err(Setback::Passing(format!("HTTP {status}"), asked))
            }
            _ => Ok(response),
        }
    }

    fn persist<T>(
        &self,
        url: &str,
        file: &str,
        mut attempt: impl FnMut(&mut Patience) -> Result<T, Setback>,
    ) -> Result<T, Error> {
        let mut patience = Patience::default();
        loop {
            let (problem, wait) = match attempt(&mut patience) {
                Ok(value) => return Ok(value),
                Err(setback) => patience.weigh(setback)?,
            };
            let Some(wait) = wait else { return Err(Error::Download { url: url.into(), problem }) };
            (self.hub.retry)(Retry { file, problem: &problem, wait });
            patience.has_had_contact = true;
            std::thread::sleep(wait);
        }
    }

    fn url(&self, revision: &str, file: &str) -> String {
        format!("{}/{}/resolve/{revision}/{file}", self.hub.endpoint, self.name)
    }
}

fn setback(error: ureq::Error) -> Setback {
    let is_cut = |error: &io::Error| {
        use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
        matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
    };
    match &error {
        ureq::Error::Timeout(Timeout::Connect | Timeout::Resolve) => {
            Setback::Unreachable(error.to_string())
        }
        ureq::Error::Timeout(_) => Setback::Stalled,
        ureq::Error::Io(cause) if is_cut(cause) => {
            Setback::Passing("the connection was cut".into(), None)
        }
        ureq::Error::Protocol(_) => Setback::Passing(error.to_string(), None),
        _ => Setback::Unreachable(error.to_string()),
    }
}

fn header<'r>(response: &'r Response<Body>, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

/// A URL without its path.
fn origin(url: &str) -> &str {
    url.match_indices('/').nth(2).map_or(url, |(end, _)| &url[..end])
}

fn remote_file<'a>(
    commit: Option<String>,
    header: impl Fn(&str) -> Option<&'a str>,
) -> Option<RemoteFile> {
    // Both become parts of paths.
    let plain = |text: &str| {
        let is_plain =
            !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
        is_plain.then(|| text.to_owned())
    };
    let etag = header("x-linked-etag").or(header("etag"))?;
    Some(RemoteFile {
        commit: plain(&commit?)?,
        etag: plain(etag.trim_start_matches("W/").trim_matches('"'))?,
        size: header("x-linked-size").or(header("content-length"))?.parse().ok()?,
    })
}
