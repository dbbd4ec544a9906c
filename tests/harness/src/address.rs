//! Addresses that parallel tests do not take from each other.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

/// An address to listen on, for settings that must name it before the server starts.
pub fn free_address() -> SocketAddr {
    TcpListener::bind((own_loopback(), 0))
        .and_then(|listener| listener.local_addr())
        .expect("cannot listen on loopback")
}

/// Linux answers on all of 127/8. With a host of its own, a port stays free while its server is down.
pub(crate) fn own_loopback() -> Ipv4Addr {
    let octet = || fastrand::u8(1..255);
    Ipv4Addr::new(127, octet(), octet(), octet())
}
