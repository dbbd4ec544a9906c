//! What voters send each other. Entries and snapshots have the same form on disk.

use bytes::Bytes;
use protocol::{DecodeError, Uuid};

use super::membership::{Change, Identity, Membership, RaftId};
use crate::metadata::Record;
use crate::peer::Address;
use crate::quorum::Roll;

protocol::variants! {
    pub(super) enum Message {
        Status(Status) = 0,
        Raft(RaftMessage) = 1,
    }
}

protocol::message! {
    /// Who a controller is. Sent on each new connection, when it changes, and with every tick.
    pub(super) struct Status {
        pub(super) directory_id: Uuid,
        /// Whether it belongs to a quorum yet.
        pub(super) is_founded: bool,
        /// The founders of that quorum, or else the voters that it hears, itself included.
        pub(super) roster: Vec<Identity>,
        pub(super) is_leader: bool,
        pub(super) address: Option<Address>,
        /// Whether it asks to become a voter.
        pub(super) wants_seat: bool,
        pub(super) roll: Roll,
        /// The highest `shardlog.version` that it knows.
        pub(super) version_max: i16 [tag 0],
    }

    /// The fields of the `raft` crate's messages that are in use.
    pub(super) struct RaftMessage {
        pub(super) kind: u8,
        pub(super) from: RaftId,
        pub(super) to: RaftId,
        pub(super) term: u64,
        /// With `log_term`, a place in the log. Any entries follow it.
        pub(super) index: u64,
        pub(super) log_term: u64,
        pub(super) entries: Vec<Entry>,
        pub(super) commit: u64,
        pub(super) commit_term: u64,
        pub(super) reject: bool,
        pub(super) reject_hint: u64,
        /// The leader itself has asked for this election.
        pub(super) is_transfer: bool,
        pub(super) snapshot: Option<Snapshot>,
    }

    /// A batch of records or a change of membership. A leader's first entry has neither.
    pub(super) struct Entry {
        pub(super) term: u64,
        pub(super) records: Bytes,
        pub(super) change: Option<Change>,
    }

    /// What the log adds up to, as far as `index`.
    pub(super) struct Snapshot {
        pub(super) index: u64,
        pub(super) term: u64,
        pub(super) membership: Membership,
        pub(super) records: Bytes,
    }

    /// Shows that a connection is alive.
    pub(super) struct Pulse {}
}

/// Each record carries a version of its own, so a batch needs none.
pub(super) fn encode_records(records: &Vec<Record>) -> Bytes {
    protocol::encode(records, 0)
}

pub(super) fn decode_records(batch: &Bytes) -> Result<Vec<Record>, DecodeError> {
    if batch.is_empty() { Ok(Vec::new()) } else { protocol::decode(batch.clone(), 0) }
}
