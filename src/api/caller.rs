//! Who is at the other end of a connection.

use std::net::IpAddr;

use security::Principal;

/// Settled before the first request is served, and the same for the connection's life.
pub(super) struct Caller {
    pub(super) principal: Principal,
    pub(super) address: IpAddr,
}

impl Caller {
    pub(super) fn new(principal: Principal, address: IpAddr) -> Self {
        Self { principal, address: address.to_canonical() }
    }
}
