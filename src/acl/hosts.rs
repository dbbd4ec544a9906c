//! An ACL's host: `*`, an address, or a range of addresses.

use std::net::IpAddr;

/// As in Kafka, a host's name is valid too. It covers nobody, since no name is ever looked up.
pub(super) fn is_valid(host: &str) -> bool {
    !host.is_empty() && (!host.contains('/') || range(host).is_some())
}

pub(super) fn covers(host: &str, address: IpAddr) -> bool {
    let is_within = |(network, length): (IpAddr, u32)| match (network, address) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= length,
        (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= length,
        _ => false,
    };
    host == "*" || range(host).is_some_and(is_within)
}

/// An address, and how many of its leading bits count.
fn range(host: &str) -> Option<(IpAddr, u32)> {
    let width = |address: IpAddr| if address.is_ipv4() { 32 } else { 128 };
    let Some((network, length)) = host.split_once('/') else {
        // Java writes a link-local address with its interface.
        let address = host.split('%').next()?.parse::<IpAddr>().ok()?.to_canonical();
        return Some((address, width(address)));
    };
    let (network, length) = (network.parse().ok()?, length.parse().ok()?);
    (length <= width(network)).then_some((network, length))
}
