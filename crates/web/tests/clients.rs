//! Clients that stall, and a server that ends.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::Duration;

use convoy_web::Server;
use convoy_web::axum::Router;
use convoy_web::axum::routing::get;

const HUGE: usize = 64 << 20;

/// Says so when it is dropped.
struct Watched(Vec<u8>, mpsc::Sender<()>);

impl AsRef<[u8]> for Watched {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.1.send(()).unwrap();
    }
}

fn start(patience: Duration) -> (Server, mpsc::Receiver<()>) {
    let (sender, dropped) = mpsc::channel();
    let huge = async move || axum::body::Bytes::from_owner(Watched(vec![b'x'; HUGE], sender));
    let routes = Router::new().route("/", get(huge));
    (Server::start(TcpListener::bind("127.0.0.1:0").unwrap(), routes, patience).unwrap(), dropped)
}

fn send(server: &Server, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.address()).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

#[test]
fn a_client_that_stalls_loses_its_connection() {
    let (server, dropped) = start(Duration::from_millis(200));
    for head in ["", "GET / HTTP/1.1\r\nHo"] {
        assert_eq!(send(&server, head).read_to_end(&mut Vec::new()).unwrap(), 0);
    }
    let mut deaf = send(&server, "GET / HTTP/1.1\r\n\r\n");
    dropped.recv_timeout(Duration::from_secs(60)).unwrap();
    assert!(deaf.read_to_end(&mut Vec::new()).unwrap() < HUGE);
}

#[test]
fn draining_finishes_a_response_and_then_drops_the_routes() {
    let (server, dropped) = start(Duration::from_secs(60));
    let mut client = send(&server, "GET / HTTP/1.1\r\n\r\n");
    client.read_exact(&mut [0]).unwrap();
    server.drain().start();
    assert!(client.read_to_end(&mut Vec::new()).unwrap() > HUGE);
    assert_eq!(dropped.iter().count(), 1);
    assert!(TcpStream::connect(server.address()).is_err());
}
