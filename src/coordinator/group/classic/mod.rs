//! A classic group: its members all rejoin, and then their leader assigns.
//!
//! Unlike the rest of the coordinator's state, it runs ahead of its records. One is written when a
//! rebalance ends, and a new coordinator goes on from the last.

mod embedded;
mod join;
mod rebalance;
mod session;
mod snapshot;
mod sync;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
pub(crate) use embedded::topics_of_member;
pub(super) use embedded::{
    CONSUMER_PROTOCOL_TYPE, read_assignment, read_subscription, write_assignment,
};
use protocol::Str;
use protocol::messages::group_log::ClassicProtocol;
use protocol::messages::join_group::JoinGroupResponse;
use protocol::messages::sync_group::SyncGroupResponse;
use rebalance::InitialDelay;

use super::Client;
use super::roster::{Enrolled, Roster};
use super::sweep::Retention;
use super::weighed::{Tally, Weigh, Weighed};
use crate::coordinator::Responder;
use crate::coordinator::timers::Timers;

#[derive(Default)]
pub(super) struct ClassicGroup {
    phase: Phase,
    phase_since_ms: i64,
    pub generation: i32,
    /// Empty until a member has joined.
    pub protocol_type: Str,
    /// The one chosen for this generation.
    pub protocol: Option<Str>,
    leader: Option<Str>,
    pub members: Roster<Member>,
    /// How many members support each protocol.
    protocols: Tally<Str>,
    /// Member ids that have been handed out, but not yet joined with.
    invited: Weighed<Str, ()>,
    /// The members whose JoinGroup or SyncGroup waits for the others.
    joining: BTreeMap<Str, Responder<JoinGroupResponse>>,
    syncing: BTreeMap<Str, Responder<SyncGroupResponse>>,
    /// The members that have not asked for this generation's assignment.
    unsynced: BTreeSet<Str>,
    initial_delay: Option<InitialDelay>,
    timeouts: Timers<Timeout>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Phase {
    #[default]
    Empty,
    Joining,
    /// The leader's assignment is awaited.
    Assigning,
    Stable,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Member {
    pub instance_id: Option<Str>,
    pub client: Client,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    /// In order of preference.
    pub protocols: Vec<ClassicProtocol>,
    pub assignment: Bytes,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Timeout {
    Join,
    Sync,
    Session(Str),
    /// Bounds the first wait of a member, whose client may have given up on it.
    FirstJoin(Str),
    Invitation(Str),
}

/// An invitation's timeout.
const INVITATION_BYTES: usize = 256;

impl ClassicGroup {
    pub fn is_empty(&self) -> bool {
        self.phase == Phase::Empty
    }

    pub fn has_invited(&self) -> bool {
        !self.invited.is_empty()
    }

    /// Whether there are members, whose metadata only they can read.
    pub fn has_other_than_consumers(&self) -> bool {
        !self.is_empty() && self.protocol_type != CONSUMER_PROTOCOL_TYPE
    }

    pub fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Joining => "PreparingRebalance",
            Phase::Assigning => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    /// None if they cannot be told.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<Str>> {
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            topics.extend(embedded::read_topics(member.metadata(self.protocol.as_ref()?)?)?);
        }
        Some(topics)
    }

    pub fn retention(&self) -> Retention {
        match self.phase {
            Phase::Empty if self.protocol_type.is_empty() => Retention::FromCommit,
            Phase::Empty => Retention::From { wall_ms: self.phase_since_ms },
            Phase::Stable if !self.has_other_than_consumers() => Retention::FromCommit,
            _ => Retention::Suspended,
        }
    }

    pub fn bytes(&self) -> usize {
        let invitations = self.invited.bytes() + self.invited.len() * INVITATION_BYTES;
        self.protocol_type.heap_bytes()
            + self.members.bytes()
            + self.protocols.bytes()
            + invitations
    }

    /// Inserts or removes a member, and returns the one that there was.
    fn set_member(&mut self, id: &Str, member: Option<Member>) -> Option<Member> {
        self.protocols.add(member.iter().flat_map(Member::protocol_names));
        let old = self.members.set(id, member);
        self.protocols.subtract(old.iter().flat_map(Member::protocol_names));
        old
    }

    fn is_leader(&self, id: &Str) -> bool {
        self.leader.as_ref() == Some(id)
    }
}

impl Member {
    pub fn metadata(&self, protocol: &Str) -> Option<&Bytes> {
        self.protocols.iter().find(|it| it.name == *protocol).map(|it| &it.metadata)
    }

    pub fn protocol_names(&self) -> impl Iterator<Item = &Str> {
        self.protocols.iter().map(|protocol| &protocol.name)
    }
}

impl Enrolled for Member {
    fn instance_id(&self) -> Option<&Str> {
        self.instance_id.as_ref()
    }
}

impl Weigh for Member {
    fn heap_bytes(&self) -> usize {
        self.instance_id.heap_bytes()
            + self.client.id.heap_bytes()
            + self.client.host.heap_bytes()
            + self.protocols.heap_bytes()
            + self.assignment.heap_bytes()
    }
}

impl Weigh for ClassicProtocol {
    fn heap_bytes(&self) -> usize {
        self.name.heap_bytes() + self.metadata.heap_bytes()
    }
}
