//! A small hub on the loopback interface, with the model `some/model`.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use convoy_hub::{Hub, ModelFiles};
use tempfile::TempDir;

/// The large file `weights`, with its SHA-256.
pub const WEIGHTS: [&str; 2] =
    ["abc", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"];
/// Small files, with what `git hash-object` gives.
pub const HELLO: [&str; 2] = ["hello\n", "ce013625030ba8dba906f756967f9e9ca394464a"];
pub const EMPTY: [&str; 2] = ["", "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"];

/// Each commit's small files. The name of a commit is `c` and its place.
pub type History = Vec<Vec<(&'static str, [&'static str; 2])>>;

/// What happens to the next request of a method.
pub enum Fault {
    /// A status line, and maybe headers.
    Status(&'static str),
    /// A whole reply with another body.
    Body(&'static str),
    /// The connection closes after so many bytes of the body, or with none before the headers.
    Cut(Option<usize>),
    /// It falls silent after one byte.
    Stall,
}

#[derive(Default)]
pub struct State {
    pub history: History,
    pub faults: Vec<(&'static str, Fault)>,
    requests: Vec<String>,
}

pub struct Server {
    pub hub: Hub,
    cache: TempDir,
    pub state: Arc<Mutex<State>>,
    /// Each problem, and its wait.
    pub retries: Arc<Mutex<Vec<(String, Duration)>>>,
}

impl Server {
    pub fn start(faults: impl IntoIterator<Item = (&'static str, Fault)>) -> Self {
        let (listener, cache) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), TempDir::new().unwrap());
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let (history, faults) = (vec![vec![("config", HELLO)]], faults.into_iter().collect());
        let state = Arc::new(Mutex::new(State { history, faults, requests: Vec::new() }));
        let retries: Arc<Mutex<Vec<_>>> = Arc::default();
        let (shared, log) = (Arc::clone(&state), Arc::clone(&retries));
        let hub = Hub::new(&endpoint, cache.path()).on_retry(move |retry| {
            log.lock().unwrap().push((retry.problem.to_owned(), retry.wait));
        });
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (state, endpoint) = (Arc::clone(&shared), endpoint.clone());
                thread::spawn(move || serve(stream, &state, &endpoint));
            }
        });
        Self { hub, cache, state, retries }
    }

    pub fn model(&self) -> ModelFiles {
        self.hub.model("some/model").unwrap()
    }

    /// Within the cache.
    pub fn path(&self, name: &str) -> PathBuf {
        let path = self.cache.path().join("models--some--model").join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// Of the requests that begin so. A range follows its request's first line.
    pub fn count(&self, start: &str) -> usize {
        self.state.lock().unwrap().requests.iter().filter(|line| line.starts_with(start)).count()
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>, endpoint: &str) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let lines = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let [method, path, _] = Vec::from_iter(lines[0].split(' '))[..] else { panic!("{lines:?}") };
    let from = lines
        .iter()
        .find_map(|line| line.strip_prefix("range: bytes=")?.strip_suffix('-')?.parse().ok());
    let mut state = state.lock().unwrap();
    state.requests.push(format!("{method} {path} from {}", from.unwrap_or(0)));
    let (mut head, mut body) = answer(path, from, &state.history, endpoint);
    let is_struck = state
        .faults
        .first()
        .is_some_and(|it| it.0 == method && (method == "HEAD" || !body.is_empty()));
    let fault = is_struck.then(|| state.faults.remove(0).1);
    drop(state);

    let mut sent = if method == "HEAD" { 0 } else { usize::MAX };
    match fault {
        Some(Fault::Status(status)) => (head, body) = (status.into(), ""),
        Some(Fault::Body(other)) => (head, body) = ("200 OK".into(), other),
        Some(Fault::Cut(None)) => return,
        Some(Fault::Cut(Some(bytes))) => sent = bytes,
        Some(Fault::Stall) => sent = 1,
        None => {}
    }
    let head = format!("HTTP/1.1 {head}\ncontent-length: {}\nconnection: close\n\n", body.len());
    let _ =
        stream.write_all((head.replace('\n', "\r\n") + &body[..sent.min(body.len())]).as_bytes());
    if let Some(Fault::Stall) = fault {
        thread::sleep(Duration::from_secs(100));
    }
}

/// Redirects as huggingface.co does: within the hub, by a path or by a URL, and then to its storage.
fn answer(
    path: &str,
    from: Option<usize>,
    history: &History,
    endpoint: &str,
) -> (String, &'static str) {
    let status = if from.is_some() { "206 Partial" } else { "200 OK" };
    let rest = |content: &'static str| &content[from.unwrap_or(0)..];
    let head = match Vec::from_iter(path.split('/'))[1..] {
        ["storage"] => return (status.into(), rest(WEIGHTS[0])),
        ["some", "model", "resolve", revision, file] => {
            format!("307 Moved\nlocation: /renamed/{revision}/{file}")
        }
        ["renamed", revision, file] => {
            format!("307 Moved\nlocation: {endpoint}/files/{revision}/{file}")
        }
        ["files", revision, file] => {
            let number = revision[1..].parse().unwrap_or(history.len() - 1);
            let commit = format!("x-repo-commit: c{number}");
            match history[number].iter().find(|it| it.0 == file) {
                Some((_, [content, etag])) => {
                    return (format!("{status}\n{commit}\netag: \"{etag}\""), rest(content));
                }
                None if file == "weights" => format!(
                    "302 Found\nlocation: {endpoint}/storage\n{commit}\nx-linked-etag: \"{}\"\nx-linked-size: 3",
                    WEIGHTS[1]
                ),
                None => "404 Not Found".into(),
            }
        }
        _ => "401 Unauthorized".into(),
    };
    (head, "")
}
