//! Groups and transactions: calls in, records out. No I/O.
//!
//! A coordinator is the state of one partition of an internal topic, on that partition's leader.
//! It changes its state at once, and writes records that would make the same change if replayed.
//! Nothing is ever rolled back: a reply waits until the records before it are committed, and a
//! leader that cannot commit them is replaced, state and all.

mod call;
pub(crate) mod group;
#[cfg(test)]
mod rig;
mod runtime;
mod timers;
pub(crate) mod transaction;
mod turn;

use std::any::Any;
use std::time::Instant;

use bytes::Bytes;
pub(crate) use call::{AnyCall, Call, Page, Responder, Transactional, pack};
use protocol::records::Outcome;
use protocol::{DecodeError, Offset, PartitionIndex, ProducerId};
pub(crate) use runtime::{Event, Runtime};
pub(crate) use turn::{Markers, Moment, Turn};

use crate::metadata::{GROUPS_TOPIC, TRANSACTIONS_TOPIC};

/// The rules and the state of one partition of an internal topic. Requests reach it as [`Call`]s.
pub(crate) trait Coordinator: Any {
    /// Takes in the next record, while loading. Compaction may have removed any that a later one
    /// with the same key outdates.
    fn replay(&mut self, entry: Entry) -> Result<(), DecodeError>;

    /// Takes in the next marker, while loading or later.
    fn replay_marker(&mut self, _offset: Offset, _producer_id: ProducerId, _outcome: Outcome) {}

    /// The whole log has been replayed, and is committed.
    fn start(&mut self, turn: &mut Turn<'_>);

    /// When [`Self::wake`] is next due. Long work goes in slices, by being due again at once.
    fn deadline(&self) -> Option<Instant>;

    fn wake(&mut self, turn: &mut Turn<'_>);

    /// The turn's image is newer than the last one.
    fn metadata_changed(&mut self, _turn: &mut Turn<'_>) {}

    /// The records before `high_watermark` are committed.
    fn committed(&mut self, _high_watermark: Offset) {}

    /// Every partition that still exists has committed the marker that [`Turn::send`] asked for.
    fn markers_written(&mut self, _markers: Markers, _turn: &mut Turn<'_>) {}
}

/// A record of an internal topic.
pub(crate) struct Entry {
    pub(crate) offset: Offset,
    /// `NONE` unless the record is part of this producer's transaction.
    pub(crate) producer_id: ProducerId,
    pub(crate) key: Bytes,
    /// `None` is a tombstone.
    pub(crate) value: Option<Bytes>,
}

/// Which of the coordinators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Group,
    Transaction,
}

impl Kind {
    pub(crate) const ALL: [Self; 2] = [Self::Group, Self::Transaction];

    pub(crate) fn of_topic(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.topic() == name)
    }

    pub(crate) const fn topic(self) -> &'static str {
        match self {
            Self::Group => GROUPS_TOPIC,
            Self::Transaction => TRANSACTIONS_TOPIC,
        }
    }

    pub(crate) fn coordinator(self) -> Box<dyn Coordinator> {
        match self {
            Self::Group => Box::new(group::Groups::default()),
            Self::Transaction => Box::new(transaction::Transactions::default()),
        }
    }
}

/// The partition of a group or a transactional id. Tools compute it too, from Java's hash code.
pub(crate) fn partition_of(key: &str, partition_count: usize) -> PartitionIndex {
    let hash =
        key.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    PartitionIndex((hash.checked_abs().unwrap_or(0) as usize % partition_count.max(1)) as i32)
}
