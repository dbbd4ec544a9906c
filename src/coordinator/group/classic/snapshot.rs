//! A classic group as its record holds it, and as DescribeGroups shows it.

use bytes::Bytes;
use protocol::Str;
use protocol::messages::describe_groups::{DescribedGroup, DescribedGroupMember};
use protocol::messages::group_log::{ClassicProtocol, GroupMetadataValue, MemberMetadata};

use super::{CONSUMER_PROTOCOL_TYPE, ClassicGroup, Member, Phase};
use crate::coordinator::group::{Client, Record, Step};

impl ClassicGroup {
    /// The record of a group that nobody has joined yet.
    pub fn blank(wall_ms: i64) -> GroupMetadataValue {
        Self { phase_since_ms: wall_ms, ..Self::default() }.snapshot()
    }

    /// A group of consumers that comes from the other protocol. One that is not settled has no
    /// leader, so that whichever coordinator resumes it starts a rebalance.
    pub fn of_consumers(
        members: impl Iterator<Item = (Str, Member)>,
        generation: i32,
        is_settled: bool,
        wall_ms: i64,
    ) -> Self {
        let mut group = Self {
            phase: Phase::Stable,
            phase_since_ms: wall_ms,
            generation,
            protocol_type: CONSUMER_PROTOCOL_TYPE.into(),
            ..Self::default()
        };
        members.for_each(|(id, member)| _ = group.set_member(&id, Some(member)));
        group.leader = group.members.keys().next().filter(|_| is_settled).cloned();
        group.protocol = group.vote();
        group
    }

    /// The record has only the protocol that was chosen.
    pub fn restore(value: GroupMetadataValue) -> Self {
        let mut group = Self {
            phase: if value.members.is_empty() { Phase::Empty } else { Phase::Stable },
            phase_since_ms: value.current_state_timestamp,
            generation: value.generation,
            protocol_type: value.protocol_type,
            protocol: value.protocol,
            leader: value.leader,
            ..Self::default()
        };
        for stored in value.members {
            let name = group.protocol.clone().unwrap_or_default();
            let metadata = Bytes::copy_from_slice(&stored.subscription);
            let member = Member {
                instance_id: stored.group_instance_id,
                client: Client { id: stored.client_id, host: stored.client_host },
                session_timeout_ms: stored.session_timeout,
                rebalance_timeout_ms: match stored.rebalance_timeout {
                    -1 => stored.session_timeout,
                    timeout_ms => timeout_ms,
                },
                protocols: vec![ClassicProtocol { name, metadata }],
                assignment: Bytes::copy_from_slice(&stored.assignment),
            };
            group.set_member(&stored.member_id, Some(member));
        }
        group
    }

    pub fn snapshot(&self) -> GroupMetadataValue {
        let members = self.members.iter().map(|(id, member)| MemberMetadata {
            member_id: id.clone(),
            group_instance_id: member.instance_id.clone(),
            client_id: member.client.id.clone(),
            client_host: member.client.host.clone(),
            rebalance_timeout: member.rebalance_timeout_ms,
            session_timeout: member.session_timeout_ms,
            subscription: self.metadata_of(member),
            assignment: member.assignment.clone(),
        });
        GroupMetadataValue {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            current_state_timestamp: self.phase_since_ms,
            members: members.collect(),
        }
    }

    /// Writes the group's record, unless it is too large.
    pub(super) fn store(&self, step: &mut Step<'_, '_>) -> bool {
        let value = self.snapshot();
        let fits = step.fits_batch(1, Record::classic_bytes(&value));
        if fits {
            Record::Classic(Some(value)).write(step);
        }
        fits
    }

    /// The protocol and its metadata are shown only while they hold.
    pub fn describe(&self, group_id: Str) -> DescribedGroup {
        let protocol = self.protocol.as_ref().filter(|_| self.phase == Phase::Stable);
        let members = self.members.iter().map(|(id, member)| DescribedGroupMember {
            member_id: id.clone(),
            group_instance_id: member.instance_id.clone(),
            client_id: member.client.id.clone(),
            client_host: member.client.host.clone(),
            member_metadata: protocol.map(|_| self.metadata_of(member)).unwrap_or_default(),
            member_assignment: member.assignment.clone(),
        });
        DescribedGroup {
            group_id,
            group_state: self.state().into(),
            protocol_type: self.protocol_type.clone(),
            protocol_data: protocol.cloned().unwrap_or_default(),
            members: members.collect(),
            ..Default::default()
        }
    }

    /// For the generation's protocol, or else for the one that the member prefers.
    pub fn metadata_of(&self, member: &Member) -> Bytes {
        let chosen = self.protocol.as_ref().and_then(|protocol| member.metadata(protocol));
        let preferred = member.protocols.first().map(|protocol| &protocol.metadata);
        chosen.or(preferred).cloned().unwrap_or_default()
    }
}
