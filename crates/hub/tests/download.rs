//! Downloads from a small hub on the loopback interface.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use convoy_hub::{Hub, ModelFiles};
use tempfile::TempDir;

const CONTENT: &str = "abc";
const SHA256: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

struct Server {
    hub: Hub,
    cache: TempDir,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// Serves the model `some/model`. `body` answers a request for its weights from an offset on.
    fn start(body: fn(usize) -> &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let cache = TempDir::new().unwrap();
        let server =
            Self { hub: Hub::new(&endpoint, cache.path()), cache, requests: Arc::default() };
        let requests = Arc::clone(&server.requests);
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                requests.lock().unwrap().push(lines[0].clone());
                let (head, text) = answer(&lines, &endpoint, body);
                let head = format!("HTTP/1.1 {head}\nconnection: close\n\n").replace('\n', "\r\n");
                stream.write_all((head + text).as_bytes()).unwrap();
            }
        });
        server
    }

    fn model(&self) -> ModelFiles {
        self.hub.model("some/model").unwrap()
    }

    fn count(&self, start: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|line| line.starts_with(start)).count()
    }
}

/// Redirects as huggingface.co does: within the hub, and then to its storage.
fn answer(
    request: &[String],
    endpoint: &str,
    body: fn(usize) -> &'static str,
) -> (String, &'static str) {
    let facts = format!("x-repo-commit: c0ffee\nx-linked-etag: \"{SHA256}\"\nx-linked-size: 3");
    let range =
        request.iter().find_map(|line| line.strip_prefix("range: bytes=")?.strip_suffix('-'));
    let head = match request[0].split(' ').nth(1).unwrap() {
        "/storage" => {
            let from = range.map_or(0, |from| from.parse().unwrap());
            let status = if range.is_some() { 206 } else { 200 };
            return (format!("{status} OK\ncontent-length: {}", 3 - from), body(from));
        }
        "/moved" => format!("302 Found\nlocation: {endpoint}/storage\n{facts}"),
        path if !path.starts_with("/some/model/") => "401 Unauthorized".to_owned(),
        path if path.ends_with("/weights") => "307 Moved\nlocation: /moved".to_owned(),
        _ => "404 Not Found".to_owned(),
    };
    (head + "\ncontent-length: 0", "")
}

#[test]
fn many_ranks_download_once_into_the_standard_layout() {
    let server = Server::start(|from| &CONTENT[from..]);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                assert_eq!(fs::read(server.model().require("weights").unwrap()).unwrap(), b"abc");
            });
        }
    });
    assert_eq!(server.count("GET /storage"), 1);
    let folder = server.cache.path().join("models--some--model");
    assert_eq!(fs::read_to_string(folder.join("refs/main")).unwrap(), "c0ffee");
    let target = fs::read_link(folder.join("snapshots/c0ffee/weights")).unwrap();
    assert_eq!(target.to_str().unwrap(), format!("../../blobs/{SHA256}"));

    assert_eq!(server.model().find("other").unwrap(), None);
    let requests = server.count("");
    assert!(server.model().find("weights").unwrap().is_some());
    assert_eq!(server.model().require("other").unwrap_err().to_string(), "some/model has no other");
    assert_eq!(server.model().find("../../refs/main").unwrap(), None);
    assert_eq!(server.count(""), requests, "the cache knows all of this");
}

#[test]
fn a_download_that_breaks_off_is_resumed() {
    let server = Server::start(|from| &CONTENT[from..=from]);
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&seen);
    let hub = server.hub.clone().on_progress(move |p| log.lock().unwrap().push((p.done, p.total)));
    let path = hub.model("some/model").unwrap().require("weights").unwrap();
    assert_eq!(fs::read_to_string(path).unwrap(), CONTENT);
    assert_eq!(*seen.lock().unwrap(), [(1, 3), (2, 3), (3, 3)]);
}

#[test]
fn a_damaged_or_stuck_download_leaves_no_file() {
    let damaged = Server::start(|_| "abd");
    assert!(damaged.model().require("weights").unwrap_err().to_string().contains("damaged"));
    assert_eq!(damaged.model().local("weights"), None);

    let stuck = Server::start(|_| "");
    assert!(stuck.model().require("weights").unwrap_err().to_string().contains("cannot download"));
    assert_eq!(stuck.model().local("weights"), None);
}

#[test]
fn an_unknown_model_is_named() {
    let server = Server::start(|_| "");
    let error = server.hub.model("some/typo").unwrap().require("weights").unwrap_err();
    assert!(error.to_string().starts_with("some/typo: no such folder, and the hub refuses"));
    for path in ["./some/model", "/some/model", "model", "../model", "some/model/deeper"] {
        let error = server.hub.model(path).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{path}: no such file or folder")));
    }
}
