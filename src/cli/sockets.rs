//! Binding a node's listeners.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use shards::net::{ListenOptions, Listener};

use super::Failure;
use crate::config::{self, Notice, Settings};
use crate::host::Ring;
use crate::metadata::Endpoint;
use crate::server::Listeners;

/// The kernel frees a killed process's rings, and the sockets in them, a moment after its exit.
pub(super) const PORT_PATIENCE: Duration = Duration::from_millis(500);

/// Bound, so that a port in use is an error at once. Only the one where other nodes call is
/// listening.
pub(super) struct Sockets {
    controller: Option<Listener>,
    clients: Vec<Listener>,
    endpoints: Vec<Endpoint>,
}

impl Sockets {
    pub(super) fn bind(settings: &Settings, notices: &mut Vec<Notice>) -> Result<Self, Failure> {
        let options = ListenOptions {
            backlog: settings.listen_backlog,
            send_buffer_bytes: settings.socket_send_buffer_bytes,
            receive_buffer_bytes: settings.socket_receive_buffer_bytes,
        };
        let explain = |config::Listener { name, host, port, .. }: &config::Listener, error| {
            let (open, close) = if host.contains(':') { ("[", "]") } else { ("", "") };
            let host = host.escape_debug();
            format!("cannot listen on {name}://{open}{host}{close}:{port}: {error}")
        };
        let mut sockets = Self { controller: None, clients: Vec::new(), endpoints: Vec::new() };
        for listener in &settings.listeners {
            let socket = reserve(listener, options).map_err(|error| explain(listener, error))?;
            notices.extend(warn_if_open(settings, listener, socket.address()?));
            let port = if listener.advertised_port == 0 {
                socket.address()?.port()
            } else {
                listener.advertised_port
            };
            sockets.endpoints.push(Endpoint {
                listener: listener.name.clone(),
                host: listener.advertised_host.clone(),
                port,
            });
            if settings.zookeeper.is_some() && listener.name == settings.inter_broker_listener {
                socket.listen().map_err(|error| explain(listener, error))?;
                sockets.controller = Some(socket);
            } else {
                sockets.clients.push(socket);
            }
        }
        if let Some(listener) = &settings.controller_listener {
            let socket =
                reserve(listener, options).and_then(|socket| socket.listen().map(|()| socket));
            let socket = socket.map_err(|error| explain(listener, error))?;
            notices.extend(warn_if_open(settings, listener, socket.address()?));
            sockets.controller = Some(socket);
        }
        Ok(sockets)
    }

    pub(super) fn into_listeners(self) -> Listeners<Ring> {
        let Self { controller, mut clients, endpoints } = self;
        let listen =
            move || clients.drain(..).map(|socket| socket.listen().map(|()| socket)).collect();
        Listeners { controller, endpoints, listen: Box::new(listen) }
    }
}

fn warn_if_open(
    settings: &Settings,
    listener: &config::Listener,
    at: SocketAddr,
) -> Option<Notice> {
    let name = &listener.name;
    let authenticates = settings.protocol(name).uses_sasl()
        || settings.tls.of(name).is_some_and(|tls| tls.requires_certificate());
    (!authenticates && !at.ip().to_canonical().is_loopback()).then(|| {
        Notice::Warning(format!(
            "{name} listens on {at} without authentication: whoever can reach it is let in"
        ))
    })
}

fn reserve(listener: &config::Listener, options: ListenOptions) -> io::Result<Listener> {
    bind_patiently(&listener.host, listener.port, |address| Listener::reserve(address, options))
}

/// An empty host is every interface.
pub(super) fn bind_patiently<T>(
    host: &str,
    port: u16,
    bind: impl Fn(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let addresses: Vec<SocketAddr> = match (host, port) {
        ("", port) => {
            vec![(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()]
        }
        named => {
            // As Java does, take a name's IPv4 address first.
            let mut addresses: Vec<_> = named.to_socket_addrs()?.collect();
            addresses.sort_by_key(SocketAddr::is_ipv6);
            addresses
        }
    };
    let (deadline, mut failure) =
        (Instant::now() + PORT_PATIENCE, io::ErrorKind::AddrNotAvailable.into());
    for address in addresses {
        failure = loop {
            match bind(address) {
                Err(error) if error.kind() != io::ErrorKind::AddrInUse => break error,
                Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(5)),
                result => return result,
            }
        };
    }
    Err(failure)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_open_listener_beyond_loopback_gets_a_warning() {
        let settings = Settings::for_tests_of_logins();
        let warns = |index: usize, at: &str| {
            warn_if_open(&settings, &settings.listeners[index], at.parse().unwrap()).is_some()
        };
        assert!(warns(0, "[::]:1") && warns(0, "192.0.2.1:1"));
        assert!(!warns(0, "127.0.0.2:1") && !warns(0, "[::1]:1") && !warns(1, "[::]:2"));
    }
}
