//! A socket, with or without TLS. It works the same whether or not the socket blocks.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use security::tls::rustls::ClientConnection;
use security::tls::{Connector, explain};

/// Of one call to the kernel, in each direction. By itself, rustls would read 4 KiB at a time.
const BUFFER_BYTES: usize = 256 * 1024;

/// What has been written is sure to have left only after a `flush`.
pub struct Stream {
    /// Without TLS its buffer is empty, and reads pass it by.
    socket: BufReader<TcpStream>,
    tls: Option<Box<ClientConnection>>,
    has_filled_buffer: bool,
}

impl Stream {
    /// Makes the handshake with `host`, if there is a `connector`.
    pub(crate) fn open(
        mut socket: TcpStream,
        host: &str,
        connector: Option<&Connector>,
    ) -> io::Result<Self> {
        let mut tls = connector.map(|it| it.session(host).map(Box::new)).transpose()?;
        if let Some(tls) = &mut tls {
            tls.set_buffer_limit(Some(BUFFER_BYTES));
            while tls.is_handshaking() {
                tls.complete_io(&mut socket).map_err(explained)?;
            }
        }
        let capacity = if tls.is_some() { BUFFER_BYTES } else { 0 };
        let socket = BufReader::with_capacity(capacity, socket);
        Ok(Self { socket, tls, has_filled_buffer: false })
    }

    pub fn socket(&self) -> &TcpStream {
        self.socket.get_ref()
    }

    /// Whether the last read may have left bytes in the socket, even though it was short.
    pub fn may_have_more(&self) -> bool {
        self.has_filled_buffer
    }

    pub fn is_flushed(&self) -> bool {
        self.tls.as_ref().is_none_or(|tls| !tls.wants_write())
    }
}

impl Read for Stream {
    /// Calls the kernel only while it has nothing to return.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.read(buffer) };
        let mut filled = 0;
        while filled < buffer.len() {
            match tls.reader().read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                Err(_) => {
                    if self.socket.buffer().is_empty() {
                        if filled > 0 || self.socket.fill_buf()?.is_empty() {
                            break;
                        }
                        self.has_filled_buffer = self.socket.buffer().len() == BUFFER_BYTES;
                    }
                    tls.read_tls(&mut self.socket)?;
                    tls.process_new_packets().map_err(|it| explained(io::Error::other(it)))?;
                }
            }
        }
        Ok(filled)
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        match &mut self.tls {
            Some(tls) => tls.writer().write(bytes),
            None => self.socket.get_mut().write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(self.socket.get_mut())?;
        }
        Ok(())
    }
}

fn explained(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), explain(&error))
}
