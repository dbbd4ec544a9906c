//! TCP through the ring, with or without TLS.

mod backlog;
mod connect;
mod frames;
mod send;
mod send_file;
mod tls;

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use io_uring::{opcode, types};
use socket2::{Domain, Type};

#[cfg(test)]
pub(crate) use backlog::KEPT_BYTES;
pub use frames::{Frame, FrameError, FrameLimits, FrameReader};
pub use send::{FileRange, Piece};
pub use tls::Handshakes;

use crate::{clock, ring, sleep};

/// Options that a listener's connections inherit. None leaves the choice to the kernel.
#[derive(Clone, Copy, Debug, Default)]
pub struct ListenOptions {
    /// Connections that may wait to be accepted.
    pub backlog: Option<u32>,
    /// `SO_SNDBUF`.
    pub send_buffer_bytes: Option<usize>,
    /// `SO_RCVBUF`.
    pub receive_buffer_bytes: Option<usize>,
}

/// A listening socket. It may be bound on any thread, and then used on a shard.
#[derive(Debug)]
pub struct Listener {
    socket: Arc<socket2::Socket>,
    backlog: i32,
}

impl Listener {
    /// Binds and listens.
    pub fn bind(address: SocketAddr, options: ListenOptions) -> io::Result<Self> {
        let listener = Self::reserve(address, options)?;
        listener.listen().map(|()| listener)
    }

    /// Binds, and refuses connections until [`Self::listen`]. The unspecified IPv6 address takes
    /// IPv4 too.
    pub fn reserve(address: SocketAddr, options: ListenOptions) -> io::Result<Self> {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_tcp_nodelay(true)?;
        socket.set_keepalive(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        options.send_buffer_bytes.map(|bytes| socket.set_send_buffer_size(bytes)).transpose()?;
        options.receive_buffer_bytes.map(|bytes| socket.set_recv_buffer_size(bytes)).transpose()?;
        socket.bind(&address.into())?;
        let backlog = options.backlog.map_or(i32::MAX, |count| count.min(i32::MAX as u32) as i32);
        Ok(Self { socket: Arc::new(socket), backlog })
    }

    /// Lets connections queue.
    pub fn listen(&self) -> io::Result<()> {
        self.socket.listen(self.backlog)
    }

    /// The address that was bound, with the port that the kernel chose for port 0.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()?.as_socket().ok_or_else(|| io::ErrorKind::Unsupported.into())
    }

    /// Waits for a connection, passing over those that were reset while they waited.
    pub async fn accept(&self) -> io::Result<Socket> {
        use io::ErrorKind::{ConnectionAborted, NotConnected};
        loop {
            match self.accept_next().await {
                Err(error) if matches!(error.kind(), ConnectionAborted | NotConnected) => {}
                result => return result,
            }
        }
    }

    async fn accept_next(&self) -> io::Result<Socket> {
        let fd = types::Fd(self.socket.as_raw_fd());
        let entry = opcode::Accept::new(fd, std::ptr::null_mut(), std::ptr::null_mut())
            // Non-blocking, so that sending a file to a stalled reader holds no thread.
            .flags(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)
            .build();
        // SAFETY: the listener is held.
        let fd = unsafe { ring::submit_for_descriptor(entry, Arc::clone(&self.socket)) }.await?;
        let stream = std::net::TcpStream::from(fd);
        let peer = stream.peer_addr()?;
        // Traffic within the host is copied whatever we ask, and asking costs more.
        let ip = peer.ip().to_canonical();
        let zero_copy = !ip.is_loopback() && ip != stream.local_addr()?.ip().to_canonical();
        Ok(Socket { stream: Arc::new(stream), peer, zero_copy, tls: None })
    }
}

/// A connection. It may move to another shard; clones share the descriptor.
#[derive(Clone, Debug)]
pub struct Socket {
    stream: Arc<std::net::TcpStream>,
    peer: SocketAddr,
    pub(crate) zero_copy: bool,
    tls: Option<tls::Tls>,
}

impl Socket {
    /// The other end's address.
    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// Ends the connection now, even while operations still hold its descriptor.
    pub fn shut_down(&self) {
        if let Some(farewell) = self.tls.as_ref().and_then(|tls| tls.session().farewell()) {
            self.send_last(&farewell);
        }
        // It fails only if the connection has already ended.
        _ = self.stream.shutdown(Shutdown::Both);
    }

    /// Sends a few bytes if there is room for them now.
    fn send_last(&self, bytes: &[u8]) {
        _ = (&*self.stream).write(bytes);
    }

    /// Waits for bytes, and returns up to `len` of them, leaving them to be received. Empty means
    /// the end. It does not decrypt.
    pub async fn peek(&self, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        loop {
            self.ready(libc::POLLIN).await?;
            match self.stream.peek(&mut bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                count => return Ok(bytes[..count?].to_vec()),
            }
        }
    }

    /// Waits until the other end has closed.
    pub async fn hung_up(&self) {
        _ = self.ready(libc::POLLRDHUP).await;
    }

    fn fd(&self) -> types::Fd {
        types::Fd(self.stream.as_raw_fd())
    }

    /// Waits until a send is worth another try.
    async fn writable(&self) -> io::Result<()> {
        const HALF_CLOSED_PAUSE: Duration = Duration::from_millis(10);
        // The ring ends every poll of a half-closed socket at once, whatever was asked.
        if self.ready(libc::POLLOUT).await? == libc::POLLRDHUP {
            sleep(HALF_CLOSED_PAUSE).await;
        }
        Ok(())
    }

    async fn ready(&self, events: libc::c_short) -> io::Result<libc::c_short> {
        let entry = opcode::PollAdd::new(self.fd(), events as u32).build();
        // SAFETY: the socket is held.
        let (events, _) = unsafe { ring::submit(entry, Arc::clone(&self.stream)) }.await;
        Ok(events? as libc::c_short)
    }

    /// Receives a few bytes, holding no buffer while it waits. Empty means the end.
    pub(crate) async fn receive_small(&self, len: usize, expected: bool) -> io::Result<Vec<u8>> {
        loop {
            let held = Arc::clone(&self.stream);
            // SAFETY: the socket is held.
            match unsafe { ring::submit_provided(self.fd(), len, expected, held) }.await {
                // The reaping that brought this error has returned every buffer.
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.ready(libc::POLLIN).await?;
                }
                result => return result,
            }
        }
    }

    /// Takes what has arrived, if anything. If the socket has failed, the next wait finds its end.
    pub(crate) fn receive_now(&self, buffer: &mut [u8]) -> usize {
        clock::forget();
        (&*self.stream).read(buffer).unwrap_or(0)
    }

    /// Receives at least one byte into the spare capacity of `buffer`.
    pub(crate) async fn receive_into(&self, buffer: Vec<u8>) -> io::Result<Vec<u8>> {
        let mut held = (Arc::clone(&self.stream), buffer);
        loop {
            let spare = held.1.spare_capacity_mut();
            let len = spare.len().min(i32::MAX as usize) as u32;
            let entry = opcode::Recv::new(self.fd(), spare.as_mut_ptr().cast(), len).build();
            let count;
            // SAFETY: the socket and the vector's allocation are held.
            (count, held) = unsafe { ring::submit(entry, held) }.await;
            match count {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(count) => {
                    // SAFETY: the kernel has written that many bytes of the spare capacity.
                    unsafe { held.1.set_len(held.1.len() + count) };
                    return Ok(held.1);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.ready(libc::POLLIN).await?;
                }
                Err(error) => return Err(error),
            }
        }
    }
}
