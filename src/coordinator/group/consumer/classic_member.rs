//! Classic members of a group of the consumer protocol.
//!
//! Each is told to rejoin whenever it has a step to take. Its JoinGroup then does the work of a
//! heartbeat, and its SyncGroup gets the assignment. None of them is ever the leader.

use protocol::messages::consumer_group_heartbeat::TopicPartitions;
use protocol::messages::consumer_protocol_subscription::ConsumerProtocolSubscription;
use protocol::messages::group_log::ClassicMemberMetadata;
use protocol::messages::heartbeat::HeartbeatRequest;
use protocol::messages::join_group::JoinGroupResponse;
use protocol::messages::sync_group::{SyncGroupRequest, SyncGroupResponse};
use protocol::{ErrorCode, Str};

use super::holding::{Holding, Progress, by_topic};
use super::member::sorted;
use super::membership::{Changes, Enrolment};
use super::{ConsumerGroup, Member, Timeout, target};
use crate::coordinator::group::assignor::Assignment;
use crate::coordinator::group::classic::{
    self, CONSUMER_PROTOCOL_TYPE, read_subscription, write_assignment,
};
use crate::coordinator::group::record::ConsumerRecord;
use crate::coordinator::group::{JoinGroup, Step};
use crate::metadata::Image;

/// A JoinGroup that has passed every check.
pub(crate) struct ClassicJoin {
    pub enrolment: Enrolment,
    owned: Vec<TopicPartitions>,
}

impl ConsumerGroup {
    /// The checks that come before a member is given an id.
    pub fn check_classic(&self, join: &JoinGroup, step: &Step<'_, '_>) -> Result<(), ErrorCode> {
        let settings = &step.settings.groups;
        if !settings.allows_upgrade && !settings.allows_downgrade {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        if self.is_full_for(&join.member_id, join.member.instance_id.as_ref(), step) {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        // The classic members must have a protocol in common, for when they are left alone.
        let is_common =
            |name| self.counts.classic_protocols.count(name) == self.counts.classic_members;
        let fits = join.protocol_type == CONSUMER_PROTOCOL_TYPE
            && join.member.protocol_names().any(is_common);
        fits.then_some(()).ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)
    }

    pub fn admit_classic(
        &self,
        id: Str,
        join: JoinGroup,
        step: &mut Step<'_, '_>,
    ) -> Result<ClassicJoin, ErrorCode> {
        let (is_new, instance_id) = (join.member_id.is_empty(), join.member.instance_id.as_ref());
        if !is_new && instance_id.is_some() {
            self.members.identify(&id, instance_id)?;
        }
        let replaces = self.members.holder(instance_id).filter(|_| is_new).cloned();
        let subscription = read_subscription(&join.member.protocols[0].metadata);
        let mut subscription = subscription.ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)?;
        let owned = std::mem::take(&mut subscription.owned_partitions).into_iter();
        let owned = owned.filter_map(|it| {
            let topic_id = step.image.topic(&it.topic)?.id;
            Some(TopicPartitions { topic_id, partitions: it.partitions })
        });
        let owned = owned.collect();

        let mut enrolment = self.draft(id, replaces);
        enrolment.member = enrolment.member.turned_classic(join.member, subscription);
        self.check_size(&enrolment, 0, step)?;
        Ok(ClassicJoin { enrolment, owned })
    }

    pub fn join_classic(
        &mut self,
        join: ClassicJoin,
        step: &mut Step<'_, '_>,
    ) -> JoinGroupResponse {
        let id = join.enrolment.id.clone();
        let changes = self.enrol(join.enrolment, step);
        self.follow(&changes, step);
        self.reconcile(&id, Some(&join.owned), changes.subscription, step);
        self.renew_session(&id, step);
        self.cancel_timeouts(&id, &[Timeout::Join, Timeout::Revocation]);
        let deadline = step.after(self.members[&id].rebalance_timeout_ms);
        self.timeouts.set((id.clone(), Timeout::Sync), deadline);
        self.welcome(id)
    }

    /// The same, for the member that makes the group wholly classic. Returns too whether the
    /// group is settled, so that it can go on without a rebalance.
    pub fn join_as_last_classic(
        &mut self,
        join: ClassicJoin,
        step: &mut Step<'_, '_>,
    ) -> (JoinGroupResponse, bool) {
        let id = join.enrolment.id.clone();
        let changes = self.enrol(join.enrolment, step);
        let is_outdated = changes.subscription || self.have_topics_changed(step);
        self.reconcile(&id, Some(&join.owned), changes.subscription, step);
        (self.welcome(id), !is_outdated && self.state() == "Stable")
    }

    fn welcome(&self, id: Str) -> JoinGroupResponse {
        JoinGroupResponse {
            generation_id: self.holding(&id).epoch,
            protocol_type: Some(CONSUMER_PROTOCOL_TYPE.into()),
            protocol_name: Some(self.members[&id].classic_protocols()[0].name.clone()),
            member_id: id,
            ..Default::default()
        }
    }

    pub fn sync_classic(
        &mut self,
        request: &SyncGroupRequest,
        step: &Step<'_, '_>,
    ) -> Result<SyncGroupResponse, ErrorCode> {
        let (id, instance_id) = (&request.member_id, request.group_instance_id.as_ref());
        let member = self.identify_classic(id, instance_id, request.generation_id)?;
        let (protocol, holding) = (&member.classic_protocols()[0], self.holding(id));
        if request.protocol_type.as_ref().is_some_and(|it| it != CONSUMER_PROTOCOL_TYPE)
            || request.protocol_name.as_ref().is_some_and(|it| *it != protocol.name)
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        // One that is revoking needs its assignment to know what to give up.
        if holding.epoch < self.target_epoch && holding.progress != Progress::Revoking {
            return Err(self.demand_rejoin(id, step));
        }
        let assigned = by_topic(holding.assigned.keys());
        let assignment = write_assignment(&assigned, &protocol.metadata, step.image);
        self.cancel_timeouts(id, &[Timeout::Sync]);
        self.renew_session(id, step);
        Ok(SyncGroupResponse {
            protocol_type: request.protocol_type.clone(),
            protocol_name: request.protocol_name.clone(),
            assignment,
            ..Default::default()
        })
    }

    pub fn heartbeat_classic(
        &mut self,
        request: &HeartbeatRequest,
        step: &mut Step<'_, '_>,
    ) -> Result<(), ErrorCode> {
        let id = &request.member_id;
        self.identify_classic(id, request.group_instance_id.as_ref(), request.generation_id)?;
        self.renew_session(id, step);
        if self.counts.classic_members == self.members.len() {
            // No other kind of heartbeat will come to do it.
            self.follow(&Changes::default(), step);
        }
        let holding = self.holding(id);
        let mut wanted = self
            .target(id)
            .iter()
            .flat_map(|(topic_id, indexes)| indexes.iter().map(|index| (*topic_id, *index)));
        let has_step = match holding.progress {
            _ if holding.epoch < self.target_epoch => true,
            Progress::Stable => false,
            Progress::Revoking => true,
            Progress::Waiting => !wanted.any(|it| self.is_held_by_another(&it, holding)),
        };
        if has_step { Err(self.demand_rejoin(id, step)) } else { Ok(()) }
    }

    fn identify_classic(
        &self,
        id: &Str,
        instance_id: Option<&Str>,
        generation: i32,
    ) -> Result<&Member, ErrorCode> {
        let member = self.members.identify(id, instance_id)?;
        member.classic.as_ref().ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        (generation == self.holding(id).epoch)
            .then_some(member)
            .ok_or(ErrorCode::ILLEGAL_GENERATION)
    }

    fn demand_rejoin(&mut self, id: &Str, step: &Step<'_, '_>) -> ErrorCode {
        let key = (id.clone(), Timeout::Join);
        if !self.timeouts.contains(&key) {
            self.timeouts.set(key, step.after(self.members[id].rebalance_timeout_ms));
        }
        ErrorCode::REBALANCE_IN_PROGRESS
    }

    pub fn classic_member_count(&self) -> usize {
        self.counts.classic_members
    }

    /// The group that goes on from a classic one's generation, and its records.
    pub fn of_classic_members(
        members: Vec<(Str, Member, Assignment)>,
        generation: i32,
        image: &Image,
    ) -> (Self, Vec<ConsumerRecord>) {
        let (mut group, mut records) = (Self::default(), Vec::new());
        for (id, member, assignment) in members {
            let holding = Holding::settled(&assignment, generation);
            records.extend([
                member.record(&id),
                target::record(&id, &assignment),
                holding.record(&id),
            ]);
        }
        records.iter().for_each(|record| group.apply(record.clone()));
        let epoch = generation.max(group.epoch);
        let topics = group.counts.topics.keys().filter_map(|name| image.topic(name));
        let wanted: usize = topics.map(|topic| topic.partitions.len()).sum();
        // Unless it seems that the topics have changed, nothing may ever assign the rest.
        let seen = if group.targeted_count() < wanted { &Image::default() } else { image };
        for record in [group.epoch_record(epoch, seen), target::epoch_record(epoch, 0)] {
            group.apply(record.clone());
            records.push(record);
        }
        (group, records)
    }
}

impl Member {
    pub(crate) fn turned_classic(
        self,
        classic: classic::Member,
        subscription: ConsumerProtocolSubscription,
    ) -> Self {
        Self {
            instance_id: classic.instance_id.or(self.instance_id),
            rack_id: subscription.rack_id.filter(|rack| !rack.is_empty()).or(self.rack_id),
            client: classic.client,
            rebalance_timeout_ms: classic.rebalance_timeout_ms,
            topics: sorted(subscription.topics),
            regex: None,
            assignor: self.assignor,
            classic: Some(ClassicMemberMetadata {
                session_timeout_ms: classic.session_timeout_ms,
                supported_protocols: classic.protocols,
            }),
        }
    }

    /// As a member of a classic group, with nothing assigned.
    pub(crate) fn to_classic(&self) -> Option<classic::Member> {
        let classic = self.classic.as_ref()?;
        Some(classic::Member {
            instance_id: self.instance_id.clone(),
            client: self.client.clone(),
            session_timeout_ms: classic.session_timeout_ms,
            rebalance_timeout_ms: self.rebalance_timeout_ms,
            protocols: classic.supported_protocols.clone(),
            assignment: Default::default(),
        })
    }
}
