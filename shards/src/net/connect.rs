//! Outgoing connections.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;

use futures_channel::oneshot;
use io_uring::{opcode, types};
use socket2::{Domain, SockAddr, Type};

use super::Socket;
use crate::ring;

impl Socket {
    /// Connects to each of the host's addresses in turn until one answers. The error is
    /// `ConnectionRefused` only if all of them refused.
    pub async fn connect(host: &str, port: u16) -> io::Result<Self> {
        let refused = |error: &io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
        let mut failure = None;
        for address in resolve(host, port).await? {
            match connect_to(address).await {
                Ok(socket) => return Ok(socket),
                Err(error) if failure.as_ref().is_none_or(refused) => failure = Some(error),
                Err(_) => {}
            }
        }
        Err(failure.unwrap_or_else(|| io::ErrorKind::AddrNotAvailable.into()))
    }
}

async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Ok(ip) = host.parse::<IpAddr>() {
        return Ok(vec![SocketAddr::new(ip, port)]);
    }
    // Not on the helper: a name server that is down would hold up the file calls behind it.
    let (name, (done, addresses)) = ((host.to_owned(), port), oneshot::channel());
    std::thread::Builder::new()
        .name("resolver".into())
        .spawn(move || done.send(name.to_socket_addrs().map(Iterator::collect)))?;
    addresses.await.map_err(io::Error::other)?
}

async fn connect_to(address: SocketAddr) -> io::Result<Socket> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_keepalive(true)?;
    let held = (socket, Box::new(SockAddr::from(address)));
    let fd = types::Fd(std::os::fd::AsRawFd::as_raw_fd(&held.0));
    let entry = opcode::Connect::new(fd, held.1.as_ptr().cast(), held.1.len()).build();
    // SAFETY: the socket and the boxed address are held.
    let (connected, (socket, _)) = unsafe { ring::submit(entry, held) }.await;
    connected?;
    socket.set_nonblocking(true)?;
    let stream = TcpStream::from(socket);
    // With nobody listening on a local port, the kernel may pick that very port for our end.
    if stream.local_addr()? == address {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    // Only requests go out this way, and they are small.
    Ok(Socket { stream: Arc::new(stream), peer: address, zero_copy: false, tls: None })
}
