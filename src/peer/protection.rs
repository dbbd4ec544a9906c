//! What comes before the greeting: a knock where clients call too, then TLS, then a login, as the
//! listener's protocol has them.
//!
//! Behind TLS or a login, a node would look like any client. So it knocks in the clear, and waits for
//! the echo. That only takes it to the control thread, where it has yet to prove who it is.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use security::Principal;
use security::sasl::ClientConfig;

use super::{Address, HANDSHAKE_TIMEOUT, MAGIC, PeerError, channel};
use crate::config::{Gate, ListenerTls, Settings};
use crate::host::{Host, Piece, timeout};
use crate::metadata::Image;
use crate::{login, tls};

const KNOCK: &[u8] = b"\0\0\0\x08shardlog";
/// From one address. The limits on clients' connections do not hold here.
const STRANGERS_MAX: usize = 64;

/// How this node calls others. The default is in the clear.
#[derive(Clone, Debug, Default)]
pub(crate) struct Credentials {
    knocks: bool,
    tls: Option<Arc<ListenerTls>>,
    login: Option<ClientConfig>,
}

/// How it finds out who calls.
pub(crate) struct Reception {
    hears_knock: bool,
    tls: Option<tls::Answerer>,
    gate: Option<Gate>,
    /// How many callers have yet to show who they are.
    strangers: RefCell<BTreeMap<IpAddr, usize>>,
}

// Each step ends with the answerer's word, so its reader has taken nothing of the next.
impl Credentials {
    pub(crate) fn of(settings: &Settings) -> Self {
        Self {
            knocks: settings.zookeeper.is_some(),
            tls: settings.tls.of(&settings.peer_listener).cloned(),
            login: settings.sasl.peer.clone(),
        }
    }

    pub(super) async fn call<H: Host>(
        &self,
        host: &H,
        address: &Address,
    ) -> Result<H::Socket, PeerError> {
        let socket = host.connect(&address.host, address.port).await.map_err(PeerError::Connect)?;
        if self.knocks {
            knock(host, &socket).await?;
            hear_knock(host, &socket).await?;
        }
        let socket = tls::call(host, socket, &address.host, self.tls.as_ref()).await;
        let socket = socket.map_err(PeerError::Tls)?;
        if let Some(config) = &self.login {
            let mut reader = channel::reader(host, &socket);
            Box::pin(login::log_in(host, &socket, &mut reader, config)).await?;
        }
        Ok(socket)
    }
}

impl Reception {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            hears_knock: settings.zookeeper.is_some(),
            tls: settings.tls.of(&settings.peer_listener).map(tls::Answerer::new),
            gate: settings.sasl.server(&settings.peer_listener).cloned(),
            strangers: RefCell::default(),
        }
    }

    /// Returns the socket to [`accept`](super::accept), and the caller. Refusals are logged.
    pub(crate) async fn admit<H: Host>(
        &self,
        host: &H,
        socket: H::Socket,
        image: &Image,
    ) -> Option<(H::Socket, Principal)> {
        let address = host.peer(&socket).ip();
        let count = self.strangers.borrow().get(&address).copied().unwrap_or(0);
        if count >= STRANGERS_MAX {
            return None;
        }
        self.strangers.borrow_mut().insert(address, count + 1);
        // A node waits no longer than this either.
        let admitted = timeout(host, HANDSHAKE_TIMEOUT, self.identify(host, socket, image)).await;
        let mut strangers = self.strangers.borrow_mut();
        if let Some(count @ 2..) = strangers.remove(&address) {
            strangers.insert(address, count - 1);
        }
        admitted.flatten()
    }

    async fn identify<H: Host>(
        &self,
        host: &H,
        socket: H::Socket,
        image: &Image,
    ) -> Option<(H::Socket, Principal)> {
        if self.hears_knock {
            hear_knock(host, &socket).await.ok()?;
            knock(host, &socket).await.ok()?;
        }
        let (socket, mut principal) = match &self.tls {
            Some(answerer) => answerer.answer(host, socket).await?,
            None => (socket, Principal::anonymous()),
        };
        if let Some(gate) = &self.gate {
            let mut reader = channel::reader_up_to(host, &socket, gate.frame_bytes_max);
            principal = login::admit(host, &socket, &mut reader, gate, image).await.ok()?;
        }
        Some((socket, principal))
    }
}

/// Whether the first bytes that arrive are a knock. No Kafka request begins so, since its key would
/// be above 29,000, and nor does TLS.
pub(crate) async fn is_knocking<H: Host>(host: &H, socket: &H::Socket) -> bool {
    const HEAD_BYTES: usize = 6;
    host.peek(socket, HEAD_BYTES).await.is_ok_and(|head| head == KNOCK[..HEAD_BYTES])
}

async fn knock<H: Host>(host: &H, socket: &H::Socket) -> Result<(), PeerError> {
    host.send(socket, vec![Piece::Bytes(Bytes::from_static(KNOCK))]).await.map_err(PeerError::Send)
}

async fn hear_knock<H: Host>(host: &H, socket: &H::Socket) -> Result<(), PeerError> {
    let frame = host.receive(&mut channel::reader(host, socket)).await?;
    (frame.bytes == MAGIC).then_some(()).ok_or(PeerError::NotANode)
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;
    use crate::host::{Clock, Network};
    use crate::sim::World;

    #[test]
    fn one_address_has_few_strangers_waiting_and_not_for_long() {
        let world = World::new(1);
        let [server, noisy, other] =
            ["server", "noisy", "other"].map(|it| world.machine(it).start());
        let listener = server.listen(1);
        let reception =
            Reception { hears_knock: true, ..Reception::new(&Settings::for_tests(&[])) };
        let waits = world.block_on(async {
            let (mut silent, mut sockets) = (Vec::new(), Vec::new());
            for caller in std::iter::repeat_n(&noisy, STRANGERS_MAX + 1).chain([&other]) {
                silent.push(caller.connect("server", 1).await.unwrap());
                sockets.push(server.accept(&listener).await.unwrap());
            }
            let began = server.now();
            let wait = async |socket| {
                assert!(reception.admit(&server, socket, &Image::default()).await.is_none());
                server.now() >= began + HANDSHAKE_TIMEOUT
            };
            join_all(sockets.into_iter().map(wait)).await
        });
        assert_eq!(waits[STRANGERS_MAX - 1..], [true, false, true]);
        assert!(reception.strangers.borrow().is_empty());
    }

    #[test]
    fn a_stranger_that_announces_a_large_login_is_not_waited_for() {
        let settings = Settings::for_tests_of_logins();
        let gate = settings.sasl.server("SASL_PLAINTEXT").cloned();
        let (reception, world) = (Reception { gate, ..Reception::new(&settings) }, World::new(1));
        let [server, caller] = ["server", "caller"].map(|it| world.machine(it).start());
        let (listener, began) = (server.listen(1), server.now());
        world.block_on(async {
            let socket = caller.connect("server", 1).await.unwrap();
            let size = Bytes::copy_from_slice(&20_000_u32.to_be_bytes());
            caller.send(&socket, vec![Piece::Bytes(size)]).await.unwrap();
            let accepted = server.accept(&listener).await.unwrap();
            assert!(reception.admit(&server, accepted, &Image::default()).await.is_none());
            assert!(server.now() < began + HANDSHAKE_TIMEOUT / 2);
        });
    }
}
