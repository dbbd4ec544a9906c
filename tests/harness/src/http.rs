//! Just enough of an HTTP client.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};

use crate::PATIENCE;

/// Returns the status code and the body. In HTTP/1.0, no body comes in chunks.
#[track_caller]
pub fn http_get(address: SocketAddr, path: &str) -> (u16, String) {
    let exchange = || {
        let mut socket = TcpStream::connect(address)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
        io::read_to_string(socket)
    };
    let response = exchange().unwrap_or_else(|error| panic!("GET {address}{path}: {error}"));
    let (head, body) = response.split_once("\r\n\r\n").expect("a response has a head");
    let code = head.split(' ').nth(1).and_then(|code| code.parse().ok());
    (code.expect("a response has a code"), body.to_owned())
}
