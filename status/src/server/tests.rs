//! The server on a real socket, with a source that the test holds back.

use std::net::{Ipv4Addr, SocketAddr};

use super::*;
use crate::{Health, Phase, Scope, Snapshot};

/// Gives one snapshot for each message, and any number once the sender is gone.
struct Held(Receiver<()>);

impl Source for Held {
    fn snapshot(&mut self, _: Scope) -> Snapshot {
        _ = self.0.recv();
        Snapshot::default()
    }
}

fn start() -> (SocketAddr, Health, mpsc::Sender<()>) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let (address, health) = (listener.local_addr().unwrap(), Health::default());
    let own_name = Some("own.example".into());
    let routes = Routes { health: health.clone(), own_name, shows_partitions: false };
    let (release, held) = mpsc::channel();
    serve(listener, routes, Held(held)).unwrap();
    (address, health, release)
}

fn send(address: SocketAddr, request: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    socket.write_all(request.as_bytes()).unwrap();
    socket
}

/// The code and the body.
fn response(socket: TcpStream) -> (u16, String) {
    let text = io::read_to_string(socket).unwrap();
    (text[9..12].parse().unwrap(), text.split_once("\r\n\r\n").unwrap().1.to_owned())
}

fn get(address: SocketAddr, path: &str) -> (u16, String) {
    response(send(address, &format!("GET {path} HTTP/1.0\r\n\r\n")))
}

#[test]
fn health_answers_while_a_snapshot_hangs_and_silent_clients_fill_every_place() {
    let (address, health, release) = start();
    let scrape = send(address, "GET /metrics HTTP/1.0\r\n\r\n");
    let silent: Vec<_> = (0..2 * CONNECTIONS_MAX).map(|_| send(address, "GET /hea")).collect();

    health.enter(Phase::Recovering);
    assert_eq!(get(address, "/health"), (200, "every thread makes progress\n".into()));
    assert_eq!(get(address, "/ready?x=1"), (503, "recovering its logs\n".into()));
    health.enter(Phase::Serving);
    assert_eq!(get(address, "/ready"), (200, "serving\n".into()));
    assert!(!matches!((&silent[0]).read(&mut [0]), Ok(1)), "the oldest has made room");

    drop(release);
    let (code, body) = response(scrape);
    assert!(code == 200 && body.contains("\nshardlog_ready 1\n"), "{body}");
}

#[test]
fn a_request_that_is_not_served_is_told_why() {
    let (address, ..) = start();
    let from = |host: &str| format!("GET /metrics HTTP/1.1\r\nHost: {host}\r\n\r\n");
    for (request, code) in [
        ("POST /health HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi".into(), 405),
        ("GET /nothing HTTP/1.1\r\n\r\n".into(), 404),
        ("\x16\x03\x01 no request".into(), 400),
        (format!("GET /{} HTTP/1.1\r\n\r\n", "x".repeat(2 * REQUEST_BYTES_MAX)), 431),
        (from("rebound.example:9644"), 421),
        (from("127.0.0.1.rebound.example"), 421),
        (from("localhost:9644"), 200),
        (from("OWN.example"), 200),
        (from("127.0.0.1:9644"), 200),
        (from("[::1]:9644"), 200),
        (from("[::1]"), 200),
    ] {
        assert_eq!(response(send(address, &request)).0, code, "{request:.60}");
    }
    assert_eq!(response(send(address, "HEAD /metrics HTTP/1.0\r\n\r\n")), (200, String::new()));
}
