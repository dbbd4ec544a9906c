//! The aborted transactions of a log, in Kafka's `.txnindex` files.

use protocol::{Offset, ProducerId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Aborted {
    pub(crate) producer_id: ProducerId,
    pub(crate) first_offset: Offset,
    /// That of its marker.
    pub(crate) last_offset: Offset,
    /// No transaction that ends after this one begins before this offset.
    pub(crate) last_stable_offset: Offset,
}
