//! The bytes of a client's connection, in the clear or through TLS.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use security::tls::Connector;
use security::tls::rustls::{ClientConnection, Stream};

pub(crate) struct Transport {
    pub(crate) socket: TcpStream,
    pub(crate) tls: Option<ClientConnection>,
}

impl Transport {
    pub(crate) fn secure(&mut self, connector: &Connector) -> io::Result<()> {
        let mut session = connector.session(&self.socket.peer_addr()?.ip().to_string())?;
        while session.is_handshaking() {
            session.complete_io(&mut self.socket)?;
        }
        self.tls = Some(session);
        Ok(())
    }

    pub(crate) fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(session) = &mut self.tls else { return self.socket.write_all(bytes) };
        let mut stream = Stream::new(session, &mut self.socket);
        stream.write_all(bytes).and_then(|()| stream.flush())
    }
}

impl Read for Transport {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(session) => Stream::new(session, &mut self.socket).read(buffer),
            None => self.socket.read(buffer),
        }
    }
}
