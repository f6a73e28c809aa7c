//! Serves the page and its state on 127.0.0.1, from threads that share only a pointer with the run.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const MOST_CONNECTIONS: usize = 32;
const PATIENCE: Duration = Duration::from_secs(10);
/// A browser sends all cookies that any local server has set.
const LONGEST_REQUEST: usize = 64 << 10;

type State = Mutex<Arc<Vec<u8>>>;

/// It stops when it is dropped.
pub(crate) struct Server {
    address: SocketAddr,
    running: Option<(Arc<State>, JoinHandle<()>)>,
}

impl Server {
    /// With the port 0, the system picks one.
    pub fn start(port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        let (address, state) =
            (listener.local_addr()?, Arc::new(Mutex::new(Arc::new(b"null".to_vec()))));
        let shared = Arc::downgrade(&state);
        let thread = thread::Builder::new().spawn(move || accept(&listener, &shared))?;
        Ok(Self { address, running: Some((state, thread)) })
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    pub fn publish(&self, json: Vec<u8>) {
        if let Some((state, _)) = &self.running {
            *state.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(json);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let thread = self.running.take().map(|(_, thread)| thread);
        // With the state gone, the next connection ends the thread.
        if TcpStream::connect_timeout(&self.address, Duration::from_secs(1)).is_ok() {
            thread.map(JoinHandle::join);
        }
    }
}

fn accept(listener: &TcpListener, state: &Weak<State>) {
    let open = Arc::new(());
    for stream in listener.incoming() {
        let latest =
            |state: Arc<State>| Arc::clone(&state.lock().unwrap_or_else(PoisonError::into_inner));
        let Some(json) = state.upgrade().map(latest) else { return };
        match stream {
            Ok(stream) if Arc::strong_count(&open) <= MOST_CONNECTIONS => {
                let place = Arc::clone(&open);
                // A visitor that gets no answer asks again.
                let _ = thread::Builder::new().spawn(move || drop((answer(stream, &json), place)));
            }
            Ok(_) => {}
            // Such as too many open files.
            Err(_) => thread::sleep(Duration::from_millis(100)),
        }
    }
}

fn answer(mut stream: TcpStream, json: &[u8]) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let page;
    let (status, kind, body) = match requested_path(&mut stream)?.as_deref() {
        Some("/") => {
            page = super::html("null");
            ("200 OK", "text/html; charset=utf-8", page.as_bytes())
        }
        Some("/state.json") => ("200 OK", "application/json", json),
        Some(_) => ("404 Not Found", "text/plain", &b"not found\n"[..]),
        None => ("403 Forbidden", "text/plain", &b"only GET, and only for localhost\n"[..]),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n\
         Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all(head.as_bytes()).and_then(|()| stream.write_all(body))
}

/// `None` unless it is a GET for this machine by its own name. Otherwise any site could point a
/// name of its own at 127.0.0.1, and read the corpus's words.
fn requested_path(stream: &mut TcpStream) -> io::Result<Option<String>> {
    let (mut bytes, mut len) = (vec![0; LONGEST_REQUEST], 0);
    loop {
        len += match stream.read(&mut bytes[len..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            read => read,
        };
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&bytes[..len]).map_err(io::Error::other)?.is_complete() {
            let host =
                request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"));
            let is_local = host.is_none_or(|host| {
                let host = String::from_utf8_lossy(host.value).to_lowercase();
                let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
                ["127.0.0.1", "localhost", "[::1]"].contains(&name.map_or(&*host, |(name, _)| name))
            });
            let path = request.path.and_then(|path| path.split('?').next());
            return Ok(path
                .filter(|_| is_local && request.method == Some("GET"))
                .map(String::from));
        }
    }
}
