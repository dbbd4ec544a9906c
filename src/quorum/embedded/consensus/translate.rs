//! Between the `raft` crate's types and ours.

use bytes::Bytes;
use protocol::{DecodeError, Wire};
use raft::CAMPAIGN_TRANSFER;
use raft::eraftpb::{self, ConfChangeType, EntryType, MessageType};

use crate::quorum::embedded::membership::{Change, Identity, Membership, RaftId, Step};
use crate::quorum::embedded::messages::{Entry, RaftMessage, Snapshot};

/// The messages that travel, each numbered by its place here. Proposals are not among them:
/// a leader would parse them as protobuf.
const KINDS: [MessageType; 10] = [
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgSnapshot,
    MessageType::MsgTimeoutNow,
];

pub(super) fn kind(message: &RaftMessage) -> Option<MessageType> {
    KINDS.get(usize::from(message.kind)).copied()
}

pub(super) fn outgoing(message: eraftpb::Message) -> Option<RaftMessage> {
    Some(RaftMessage {
        kind: KINDS.iter().position(|&kind| kind == message.msg_type)? as u8,
        from: RaftId(message.from),
        to: RaftId(message.to),
        term: message.term,
        index: message.index,
        log_term: message.log_term,
        entries: message.entries.iter().map(entry).collect(),
        commit: message.commit,
        commit_term: message.commit_term,
        reject: message.reject,
        reject_hint: message.reject_hint,
        is_transfer: message.context == CAMPAIGN_TRANSFER,
        snapshot: message.snapshot.as_ref().and_then(|snapshot| unpack(&snapshot.data).ok()),
    })
}

pub(super) fn incoming(msg_type: MessageType, message: RaftMessage) -> eraftpb::Message {
    eraftpb::Message {
        msg_type,
        from: message.from.0,
        to: message.to.0,
        term: message.term,
        index: message.index,
        log_term: message.log_term,
        entries: raft_entries(message.index + 1, message.entries).into(),
        commit: message.commit,
        commit_term: message.commit_term,
        reject: message.reject,
        reject_hint: message.reject_hint,
        context: if message.is_transfer { CAMPAIGN_TRANSFER.into() } else { Bytes::new() },
        snapshot: message.snapshot.as_ref().map(raft_snapshot).into(),
        ..Default::default()
    }
}

pub(super) fn is_change(entry: &eraftpb::Entry) -> bool {
    entry.entry_type == EntryType::EntryConfChange
}

/// A change is in the context. The protobuf that Raft puts in its data never leaves the leader.
pub(super) fn entry(entry: &eraftpb::Entry) -> Entry {
    match is_change(entry) {
        true => {
            Entry { term: entry.term, records: Bytes::new(), change: unpack(&entry.context).ok() }
        }
        false => Entry { term: entry.term, records: entry.data.clone(), change: None },
    }
}

pub(super) fn raft_entries(first_index: u64, entries: Vec<Entry>) -> Vec<eraftpb::Entry> {
    let translate = |(index, Entry { term, records, change })| {
        let entry = eraftpb::Entry { index, term, ..Default::default() };
        match change {
            None => eraftpb::Entry { data: records, ..entry },
            Some(change) => eraftpb::Entry {
                entry_type: EntryType::EntryConfChange,
                context: pack(&change),
                ..entry
            },
        }
    };
    (first_index..).zip(entries).map(translate).collect()
}

pub(super) fn raft_snapshot(snapshot: &Snapshot) -> eraftpb::Snapshot {
    let mut translated = eraftpb::Snapshot { data: pack(snapshot), ..Default::default() };
    let metadata = translated.mut_metadata();
    (metadata.index, metadata.term) = (snapshot.index, snapshot.term);
    metadata.set_conf_state(conf_state(&snapshot.membership));
    translated
}

pub(super) fn conf_state(membership: &Membership) -> eraftpb::ConfState {
    let ids = |members: &[Identity]| members.iter().map(|member| member.raft_id().0).collect();
    let (voters, learners) = (ids(&membership.voters), ids(&membership.learners));
    eraftpb::ConfState { voters, learners, ..Default::default() }
}

pub(super) fn conf_change(Change { step, member, .. }: &Change) -> eraftpb::ConfChange {
    let change_type = match step {
        Step::Learn => ConfChangeType::AddLearnerNode,
        Step::Vote => ConfChangeType::AddNode,
        Step::Leave => ConfChangeType::RemoveNode,
    };
    eraftpb::ConfChange { change_type, node_id: member.raft_id().0, ..Default::default() }
}

/// For a value of ours that rides in one of Raft's fields. The bytes stay in this process.
pub(super) fn pack(value: &impl Wire) -> Bytes {
    protocol::encode(value, i16::MAX)
}

pub(super) fn unpack<T: Wire>(bytes: &Bytes) -> Result<T, DecodeError> {
    protocol::decode(bytes.clone(), i16::MAX)
}

#[test]
fn the_kinds_keep_their_released_numbers() {
    assert_eq!(KINDS.map(|kind| kind as i32)[..10], [3, 4, 8, 9, 17, 18, 5, 6, 7, 14]);
}
