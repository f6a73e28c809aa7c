//! Serves a greeting until Enter is pressed.
#![expect(clippy::print_stdout)]

use std::io;
use std::net::TcpListener;
use std::time::Duration;

use convoy_web::Server;
use convoy_web::axum::Router;
use convoy_web::axum::routing::get;

fn main() -> io::Result<()> {
    let routes = Router::new().route("/", get(async || "hello\n"));
    let server = Server::start(TcpListener::bind("127.0.0.1:0")?, routes, Duration::from_secs(30))?;
    println!("http://{}", server.address());
    io::stdin().read_line(&mut String::new()).map(drop)
}
