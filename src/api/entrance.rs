//! Where one listener's connections come from.

use std::io;

use shards::mailbox::Receiver;

use crate::host::Host;

pub(crate) enum Entrance<H: Host> {
    Own(H::Listener),
    /// Other nodes call there too, and their connections have been taken out.
    Shared(Receiver<H::Socket>),
}

impl<H: Host> Entrance<H> {
    pub(super) async fn accept(&mut self, host: &H) -> io::Result<H::Socket> {
        match self {
            Self::Own(listener) => host.accept(listener).await,
            Self::Shared(sockets) => Ok(sockets.receive().await),
        }
    }
}
