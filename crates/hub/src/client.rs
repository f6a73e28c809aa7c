//! The two requests for a file: what it is, and its bytes.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ring::digest;
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, RequestBuilder};

use crate::error::{Error, at};
use crate::{Hub, Progress};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A mirror may fetch a whole file before it sends the first byte.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(300);
const MOST_REDIRECTS: usize = 5;
/// A download ends after so many attempts that brought it no further.
const FRUITLESS_ATTEMPTS: usize = 3;
const BUFFER_BYTES: usize = 256 << 10;

pub(crate) enum Answer {
    Found(RemoteFile),
    Absent,
    Refused(u16),
}

pub(crate) struct RemoteFile {
    pub commit: String,
    /// For a large file, its SHA-256.
    pub etag: String,
    size: u64,
}

pub(crate) struct Client<'a> {
    hub: &'a Hub,
    agent: Agent,
    file: &'a str,
    url: String,
}

impl<'a> Client<'a> {
    pub(crate) fn new(hub: &'a Hub, name: &str, revision: &str, file: &'a str) -> Self {
        #[allow(deprecated, reason = "the other provider adds minutes of C to every fresh build")]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        // The system's roots, because clusters often sit behind a proxy with its own certificate.
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(crypto);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("convoy/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(SILENCE_TIMEOUT));
        let url = format!("{}/{name}/resolve/{revision}/{file}", hub.endpoint);
        Self { hub, agent: config.build().into(), file, url }
    }

    /// Follows redirects only within the hub: the one to its storage carries the facts itself.
    pub(crate) fn describe(&self) -> Result<Answer, Error> {
        let mut url = self.url.clone();
        for _ in 0..MOST_REDIRECTS {
            let request = self.signed(self.agent.head(&url)).config().max_redirects(0).build();
            let response = request.call().map_err(|error| self.failed(error))?;
            let header = |name: &str| response.headers().get(name)?.to_str().ok();
            match (response.status().as_u16(), header("location")) {
                (300..=399, Some(path)) if path.starts_with('/') => {
                    url = format!("{}{path}", self.origin());
                }
                (404, _) if header("x-error-code") != Some("RepoNotFound") => {
                    return Ok(Answer::Absent);
                }
                (status @ (401 | 403 | 404), _) => return Ok(Answer::Refused(status)),
                (200..=399, _) => {
                    let unnamed = || self.failed("the server does not answer as a hub does");
                    return remote_file(header).map(Answer::Found).ok_or_else(unnamed);
                }
                (status, _) => return Err(self.failed(format!("HTTP {status}"))),
            }
        }
        Err(self.failed("too many redirects"))
    }

    /// Completes `partial`, which may hold the start of the file, and checks the whole.
    pub(crate) fn fetch(
        &self,
        remote: &RemoteFile,
        partial: &mut File,
        path: &Path,
    ) -> Result<(), Error> {
        let len = |file: &File| file.metadata().map(|metadata| metadata.len()).map_err(at(path));
        let (mut furthest, mut fruitless) = (len(partial)?, 0);
        while len(partial)? < remote.size {
            let problem = match self.append(len(partial)?, remote.size, partial, path) {
                Ok(()) => self.failed("the connection closed early"),
                Err(error @ Error::Download { .. }) => error,
                Err(error) => return Err(error),
            };
            fruitless += usize::from(len(partial)? <= furthest);
            furthest = furthest.max(len(partial)?);
            if fruitless == FRUITLESS_ATTEMPTS {
                return Err(problem);
            }
        }
        let has_checksum = remote.etag.len() == 64;
        if len(partial)? != remote.size
            || has_checksum && sha256(partial).map_err(at(path))? != remote.etag
        {
            partial.set_len(0).map_err(at(path))?;
            return Err(self.failed("the file arrived damaged; try again"));
        }
        Ok(())
    }

    fn append(
        &self,
        mut done: u64,
        total: u64,
        partial: &mut File,
        path: &Path,
    ) -> Result<(), Error> {
        let mut request = self.signed(self.agent.get(&self.url));
        if done > 0 {
            request = request.header("range", format!("bytes={done}-"));
        }
        let response = request.call().map_err(|error| self.failed(error))?;
        match response.status().as_u16() {
            206 => {}
            200 => done = partial.set_len(0).map(|()| 0).map_err(at(path))?,
            status => return Err(self.failed(format!("HTTP {status}"))),
        }
        let mut body = response.into_body().into_reader().take(total - done);
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let count = body.read(&mut buffer).map_err(|error| self.failed(error))?;
            if count == 0 {
                return Ok(());
            }
            partial.write_all(&buffer[..count]).map_err(at(path))?;
            done += count as u64;
            (self.hub.progress)(Progress { file: self.file, done, total });
        }
    }

    fn signed<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        match &self.hub.token {
            Some(token) => request.header("authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    /// The endpoint without its path, if it has one.
    fn origin(&self) -> &str {
        let endpoint = &self.hub.endpoint;
        endpoint.match_indices('/').nth(2).map_or(endpoint, |(end, _)| &endpoint[..end])
    }

    fn failed(&self, problem: impl Display) -> Error {
        Error::Download { url: self.url.clone(), problem: problem.to_string() }
    }
}

fn remote_file<'a>(header: impl Fn(&str) -> Option<&'a str>) -> Option<RemoteFile> {
    // Both become parts of paths.
    let plain = |text: &str| {
        let is_plain =
            !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
        is_plain.then(|| text.to_owned())
    };
    let etag = header("x-linked-etag").or(header("etag"))?;
    Some(RemoteFile {
        commit: plain(header("x-repo-commit")?)?,
        etag: plain(etag.trim_start_matches("W/").trim_matches('"'))?,
        size: header("x-linked-size").or(header("content-length"))?.parse().ok()?,
    })
}

fn sha256(file: &mut File) -> io::Result<String> {
    file.rewind()?;
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, file);
    let mut context = digest::Context::new(&digest::SHA256);
    while let bytes @ [_, ..] = reader.fill_buf()? {
        context.update(bytes);
        let count = bytes.len();
        reader.consume(count);
    }
    Ok(context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}
