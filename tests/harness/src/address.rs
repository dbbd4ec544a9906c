//! Addresses that parallel tests do not take from each other.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Mutex;

/// An address to listen on, for settings that must name it before the server starts.
pub fn free_address() -> SocketAddr {
    // A broker refuses two listeners with one port, even on different hosts.
    static PORTS_GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    loop {
        let address = TcpListener::bind((own_loopback(), 0))
            .and_then(|listener| listener.local_addr())
            .expect("cannot listen on loopback");
        if PORTS_GIVEN.lock().unwrap().insert(address.port()) {
            return address;
        }
    }
}

/// Linux answers on all of 127/8. With a host of its own, a port stays free while its server is down.
pub(crate) fn own_loopback() -> Ipv4Addr {
    let octet = || fastrand::u8(1..255);
    Ipv4Addr::new(127, octet(), octet(), octet())
}
