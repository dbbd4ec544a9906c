//! Checks a peer's message for all that the `raft` crate takes on trust, and panics without.

use raft::eraftpb::{self, MessageType};
use raft::{Raft, StateRole};

use super::store::Store;
use super::translate;
use crate::quorum::embedded::messages::{RaftMessage, Snapshot, decode_records};
use crate::quorum::embedded::seed::TERM_AFTER_PROPOSALS;

/// A term is a controller epoch.
const TERM_MAX: u64 = i32::MAX as u64;
/// Leaves room for any arithmetic.
const INDEX_MAX: u64 = 1 << 60;

/// Returns the message to step, or None if it is sound and of no use.
pub(super) fn admit(
    raft: &Raft<Store>,
    message: RaftMessage,
) -> Result<Option<eraftpb::Message>, &'static str> {
    let kind = translate::kind(&message).ok_or("one is of an unknown kind")?;
    let RaftMessage { term, index, log_term, commit, reject, reject_hint, .. } = message;
    // Term 0 would pass for a message from this node itself.
    let is_in_range =
        term > 0 && term & !TERM_AFTER_PROPOSALS <= TERM_MAX && index.max(reject_hint) <= INDEX_MAX;
    require(is_in_range, "one has a term or an index that is out of range")?;
    let last_index = raft.raft_log.last_index();
    match kind {
        MessageType::MsgAppend => {
            // Raft gives term 0 to every index that it does not hold, so that term always matches.
            let terms = message.entries.iter().map(|entry| entry.term);
            let are_in_order =
                [log_term].into_iter().chain(terms.clone()).chain([term]).is_sorted();
            let are_set = (index == 0) == (log_term == 0) && terms.min() != Some(0);
            require(are_in_order && are_set, "one has entries with impossible terms")?;
            message.entries.iter().try_for_each(|entry| check_records(&entry.records))?;
        }
        MessageType::MsgSnapshot => {
            check_snapshot(message.snapshot.as_ref().ok_or("one lacks its snapshot")?, term)?;
        }
        MessageType::MsgHeartbeat if term >= raft.term => require(
            commit <= last_index,
            "it counts on entries that this node has lost; if this node's metadata directory was \
             restored from a copy, stop the node and delete that directory",
        )?,
        MessageType::MsgAppendResponse if (term, raft.state) == (raft.term, StateRole::Leader) => {
            require(reject || index <= last_index, "it acknowledges entries that do not exist")?;
            // A rejection of what has since been matched would pull the next index below that.
            let progress = raft.prs().get(message.from.0);
            if reject && progress.is_some_and(|progress| index <= progress.matched) {
                return Ok(None);
            }
        }
        _ => {}
    }
    Ok(Some(translate::incoming(kind, message)))
}

fn check_snapshot(snapshot: &Snapshot, leader_term: u64) -> Result<(), &'static str> {
    let is_sound = (1..=INDEX_MAX).contains(&snapshot.index)
        && (1..=leader_term).contains(&snapshot.term)
        && snapshot.membership.is_valid();
    require(is_sound, "one has an impossible snapshot")?;
    check_records(&snapshot.records)
}

/// What is acknowledged must be applied in the end, and then there is no refusing it.
fn check_records(batch: &bytes::Bytes) -> Result<(), &'static str> {
    require(decode_records(batch).is_ok(), "one has records that this shardlog cannot read")
}

fn require(condition: bool, complaint: &'static str) -> Result<(), &'static str> {
    if condition { Ok(()) } else { Err(complaint) }
}
