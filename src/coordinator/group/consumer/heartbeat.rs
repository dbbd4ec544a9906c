//! ConsumerGroupHeartbeat, with which a member joins, stays and leaves.

use std::collections::BTreeSet;

use protocol::messages::consumer_group_heartbeat::{
    Assignment, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, TopicPartitions,
};
use protocol::{ErrorCode, Str, Uuid};

use super::holding::by_topic;
use super::member::sorted;
use super::membership::{Enrolment, PAUSED_EPOCH};
use super::{ConsumerGroup, Timeout};
use crate::acl::Subject;
use crate::config::Settings;
use crate::coordinator::group::pattern::Pattern;
use crate::coordinator::group::state::Membership;
use crate::coordinator::group::{Client, Group, Groups, Step};
use crate::coordinator::{Call, Kind, Responder, Turn};

const JOINING_EPOCH: i32 = 0;
const LEAVING_EPOCH: i32 = -1;

/// A null field of the request is one that has not changed.
pub(crate) struct ConsumerHeartbeat {
    pub request: ConsumerGroupHeartbeatRequest,
    pub client: Client,
    /// If the ACLs restrict the member, its regex finds only the topics that it may describe.
    pub subject: Option<Subject>,
}

type Response = ConsumerGroupHeartbeatResponse;

/// An error, and what to say of it.
pub(crate) struct Refusal(ErrorCode, Str);

impl Call for ConsumerHeartbeat {
    type Coordinator = Groups;
    type Answer = Response;
    const KIND: Kind = Kind::Group;

    fn is_write(&self) -> bool {
        self.request.member_epoch == JOINING_EPOCH
    }

    fn run(self, groups: &mut Groups, responder: Responder<Response>, turn: &mut Turn<'_>) {
        groups.visit(&self.request.group_id, turn, |group, step| {
            let outcome = match self.request.member_epoch {
                LEAVING_EPOCH | PAUSED_EPOCH => self.leave(group, step),
                _ => self.stay(group, step),
            };
            // Other groups' writes, and commits, need not hold up a heartbeat.
            let rests_on_nothing = matches!(&group.membership, Membership::Consumer(group)
                if step.shared.journal.is_committed(group.last_written));
            let response = outcome.unwrap_or_else(Response::from);
            match rests_on_nothing {
                true => responder.reply_now(response),
                false => step.reply(responder, response),
            }
        });
    }
}

impl ConsumerHeartbeat {
    /// The checks that need no group. From version 1, a member makes up its own id.
    pub(crate) fn check(&self, version: i16, settings: &Settings) -> Result<(), Refusal> {
        let request = &self.request;
        let epoch = request.member_epoch;
        let is_blank = |text: &Str| text.chars().all(|c| c <= ' ');
        let is_joining = epoch == JOINING_EPOCH;
        let needs_id = version >= 1 || epoch > 0 || epoch == LEAVING_EPOCH;
        let has_subscription =
            request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
        let owns_nothing = request.topic_partitions.as_ref().is_some_and(Vec::is_empty);
        let faults = [
            (needs_id && is_blank(&request.member_id), "The member id is blank."),
            (is_blank(&request.group_id), "The group id is blank."),
            (request.instance_id.as_ref().is_some_and(is_blank), "The instance id is blank."),
            (request.rack_id.as_ref().is_some_and(is_blank), "The rack id is blank."),
            (is_joining && request.rebalance_timeout_ms == -1, "A join needs a rebalance timeout."),
            (is_joining && !owns_nothing, "A join needs an empty list of owned partitions."),
            (is_joining && !has_subscription, "A join needs topic names or a regex."),
            (
                epoch == PAUSED_EPOCH && request.instance_id.is_none(),
                "Epoch -2 needs an instance id.",
            ),
            (epoch < PAUSED_EPOCH, "The member epoch is below -2."),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|(is_at_fault, _)| *is_at_fault) {
            return Err(Refusal(ErrorCode::INVALID_REQUEST, fault.into()));
        }
        let assignors = &settings.groups.assignors;
        match &request.server_assignor {
            Some(name) if !assignors.contains(name) => {
                let message = format!("The assignor {name:?} is not among {assignors:?}.");
                Err(Refusal(ErrorCode::UNSUPPORTED_ASSIGNOR, message.into()))
            }
            _ => Ok(()),
        }
    }

    fn stay(&self, group: &mut Group, step: &mut Step<'_, '_>) -> Result<Response, Refusal> {
        let founding_bytes = group.founding_bytes(step.group_id);
        match &mut group.membership {
            Membership::Consumer(group) => {
                let enrolment = self.admit(group, 0, step)?;
                Ok(self.answer(group, enrolment, step))
            }
            Membership::Classic(_) if self.request.member_epoch != JOINING_EPOCH => {
                Err(ErrorCode::GROUP_ID_NOT_FOUND.into())
            }
            Membership::Classic(classic) => {
                let refusal = |why: &str| Refusal(ErrorCode::GROUP_ID_NOT_FOUND, why.into());
                let upgrade = classic.plan_upgrade(step).map_err(refusal)?;
                let enrolment = self.admit(&upgrade.group, founding_bytes, step)?;
                Ok(self.answer(group.upgrade(upgrade, step), enrolment, step))
            }
        }
    }

    /// Makes every check, and changes nothing.
    fn admit(
        &self,
        group: &ConsumerGroup,
        founding_bytes: usize,
        step: &mut Step<'_, '_>,
    ) -> Result<Enrolment, Refusal> {
        let request = &self.request;
        let (id, instance_id) = (&request.member_id, request.instance_id.as_ref());
        if group.is_full_for(id, instance_id, step) {
            let message = format!("The group is full, with {} members.", group.members.len());
            return Err(Refusal(ErrorCode::GROUP_MAX_SIZE_REACHED, message.into()));
        }
        let mut replaces = None;
        if request.member_epoch != JOINING_EPOCH {
            group.members.identify(id, instance_id)?;
            if !group.holding(id).accepts(request.member_epoch, request.topic_partitions.as_deref())
            {
                return Err(ErrorCode::FENCED_MEMBER_EPOCH.into());
            }
        } else if let Some(holder) = group.members.holder(instance_id) {
            // A classic static member stops without a word.
            if group.holding(holder).epoch != PAUSED_EPOCH
                && group.members[holder].classic.is_none()
            {
                return Err(ErrorCode::UNRELEASED_INSTANCE_ID.into());
            }
            replaces = Some(holder.clone());
        }
        if let Some(regex) = &request.subscribed_topic_regex
            && !regex.is_empty()
            && !group.counts.regexes.contains_key(regex)
            && let Err(message) = Pattern::new(regex)
        {
            return Err(Refusal(ErrorCode::INVALID_REGULAR_EXPRESSION, message.into()));
        }

        let new_id = || Uuid::from_random(step.random()).to_string().into();
        let mut enrolment =
            group.draft(if id.is_empty() { new_id() } else { id.clone() }, replaces);
        let member = &mut enrolment.member;
        member.instance_id = request.instance_id.clone().or(member.instance_id.take());
        member.rack_id = request.rack_id.clone().or(member.rack_id.take());
        member.assignor = request.server_assignor.clone().or(member.assignor.take());
        if request.rebalance_timeout_ms != -1 {
            member.rebalance_timeout_ms = request.rebalance_timeout_ms;
        }
        if let Some(topics) = &request.subscribed_topic_names {
            member.topics = sorted(topics.clone());
        }
        if let Some(regex) = &request.subscribed_topic_regex {
            member.regex = Some(regex.clone()).filter(|regex| !regex.is_empty());
        }
        (member.client, member.classic) = (self.client.clone(), None);
        group.check_size(&enrolment, founding_bytes, step)?;
        Ok(enrolment)
    }

    fn answer(
        &self,
        group: &mut ConsumerGroup,
        enrolment: Enrolment,
        step: &mut Step<'_, '_>,
    ) -> Response {
        let (request, id) = (&self.request, enrolment.id.clone());
        let changes = group.enrol(enrolment, step);
        group.follow(&changes, step);
        group.refresh_regex(&id, self.subject.as_ref(), step);
        let owned = request.topic_partitions.as_deref();
        let is_reassigned = group.reconcile(&id, owned, changes.subscription, step);
        group.renew_session(&id, step);
        group.cancel_timeouts(&id, &[Timeout::Join, Timeout::Sync]);

        // A member repeats every field when it joins, and when it may have missed an answer.
        let is_full = request.rebalance_timeout_ms != -1
            && owned.is_some()
            && (request.subscribed_topic_names.is_some()
                || request.subscribed_topic_regex.is_some());
        let holding = group.holding(&id);
        let assignment = (is_full || is_reassigned).then(|| {
            let topics =
                by_topic(holding.assigned.keys()).into_iter().map(|(topic_id, indexes)| {
                    TopicPartitions { topic_id, partitions: indexes.into_iter().collect() }
                });
            Assignment { topic_partitions: topics.collect() }
        });
        let interval = step.image.group_config(step.settings, step.group_id).heartbeat_interval;
        Response {
            member_epoch: holding.epoch,
            member_id: Some(id),
            heartbeat_interval_ms: interval.as_millis() as i32,
            assignment,
            ..Default::default()
        }
    }

    fn leave(&self, group: &mut Group, step: &mut Step<'_, '_>) -> Result<Response, Refusal> {
        let (id, member_epoch) = (&self.request.member_id, self.request.member_epoch);
        let Membership::Consumer(consumers) = &mut group.membership else {
            return Err(ErrorCode::GROUP_ID_NOT_FOUND.into());
        };
        consumers.members.identify(id, self.request.instance_id.as_ref())?;
        match member_epoch {
            PAUSED_EPOCH => consumers.pause(id, step),
            _ => group.remove_consumers(&BTreeSet::from([id.clone()]), step),
        }
        Ok(Response { member_id: Some(id.clone()), member_epoch, ..Default::default() })
    }
}

impl From<ErrorCode> for Refusal {
    fn from(error: ErrorCode) -> Self {
        let message = match error {
            ErrorCode::GROUP_ID_NOT_FOUND => "No group of the consumer protocol has this id.",
            ErrorCode::UNKNOWN_MEMBER_ID => "The group has no such member.",
            ErrorCode::FENCED_INSTANCE_ID => "Another member has taken over the instance id.",
            ErrorCode::UNRELEASED_INSTANCE_ID => "A member with this instance id has not left.",
            ErrorCode::FENCED_MEMBER_EPOCH => "The epoch is not the member's. It must join again.",
            ErrorCode::GROUP_MAX_SIZE_REACHED => "The group's coordinator has no memory left.",
            ErrorCode::UNKNOWN_SERVER_ERROR => "The subscription is too large for a record.",
            ErrorCode::UNSUPPORTED_VERSION => "The broker's settings turn this protocol off.",
            _ => "",
        };
        Self(error, message.into())
    }
}

impl From<Refusal> for Response {
    fn from(Refusal(error_code, message): Refusal) -> Self {
        let error_message = Some(message).filter(|message| !message.is_empty());
        Self { error_code, error_message, ..Self::default() }
    }
}
