//! Who is at the other end of a connection.

use std::net::IpAddr;

use security::Principal;

use crate::acl::{Decisions, Subject};

/// Settled before the first request is served, and the same for the connection's life.
pub(super) struct Caller {
    pub(super) principal: Principal,
    pub(super) address: IpAddr,
    pub(super) decisions: Decisions,
}

impl Caller {
    pub(super) fn new(principal: Principal, address: IpAddr) -> Self {
        let address = address.to_canonical();
        let decisions = Decisions::new(Subject { principal: principal.clone(), address });
        Self { principal, address, decisions }
    }
}
