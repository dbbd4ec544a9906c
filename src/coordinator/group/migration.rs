//! A live group's change of protocol: up when the first member of the consumer protocol joins, and
//! down when the last has gone. Either is one batch, so that no member is lost halfway.

use std::collections::BTreeSet;

use protocol::messages::join_group::JoinGroupResponse;
use protocol::{ErrorCode, Str, Uuid};
use tracing::info;

use super::classic::{ClassicGroup, read_assignment, read_subscription, write_assignment};
use super::consumer::{ConsumerGroup, Member};
use super::record::{ConsumerRecord, Record};
use super::state::Membership;
use super::{Group, JoinGroup, Step};

/// The group that a classic one would become.
#[derive(Default)]
pub(super) struct Upgrade {
    pub group: ConsumerGroup,
    records: Vec<ConsumerRecord>,
}

impl ClassicGroup {
    /// The error tells a client why not.
    pub fn plan_upgrade(&self, step: &mut Step<'_, '_>) -> Result<Upgrade, &'static str> {
        if self.is_empty() {
            return Ok(Upgrade::default());
        }
        if !step.settings.groups.allows_upgrade {
            return Err("The group is classic, and group.consumer.migration.policy keeps it so.");
        }
        if self.has_other_than_consumers() {
            return Err("The group is classic, and its members are not consumers.");
        }
        if self.members.len() > step.settings.groups.consumer_size_max {
            return Err("The group is classic, and larger than group.consumer.max.size.");
        }
        let members = self.members.iter().map(|(id, member)| {
            let subscription = read_subscription(&self.metadata_of(member))?;
            let assignment = read_assignment(&member.assignment, step.image)?;
            Some((
                id.clone(),
                Member::default().turned_classic(member.clone(), subscription),
                assignment,
            ))
        });
        let members = members
            .collect::<Option<_>>()
            .ok_or("The group is classic, and has metadata that only its own assignor can read.")?;
        let (group, records) =
            ConsumerGroup::of_classic_members(members, self.generation, step.image);
        let content_bytes = records.iter().map(ConsumerRecord::content_bytes).sum();
        if !step.fits_batch(records.len(), content_bytes)
            || !step.has_room(group.bytes().saturating_sub(self.bytes()))
        {
            return Err(
                "The group is classic, and too large to be converted while it has members.",
            );
        }
        Ok(Upgrade { group, records })
    }
}

impl Group {
    pub fn upgrade(&mut self, upgrade: Upgrade, step: &mut Step<'_, '_>) -> &mut ConsumerGroup {
        if self.has_members() {
            info!("group {:?} takes up the consumer protocol", step.group_id);
        }
        if let Membership::Classic(classic) = &mut self.membership {
            classic.dismiss();
        }
        if self.exists() {
            self.dissolve(step);
        }
        let mut group = Box::<ConsumerGroup>::default();
        upgrade.records.into_iter().for_each(|record| group.record(record, step));
        group.resume(step);
        (self.membership, self.is_recorded) = (Membership::Consumer(group), true);
        self.consumers()
    }

    /// Removes members from a group of the consumer protocol.
    pub fn remove_consumers(&mut self, ids: &BTreeSet<Str>, step: &mut Step<'_, '_>) {
        if !ids.is_empty() && !self.downgrade(ids, false, step) {
            self.consumers().remove(ids, step);
        }
    }

    /// Answers a classic member's JoinGroup to a group of the consumer protocol.
    pub fn join_consumers(
        &mut self,
        join: JoinGroup,
        step: &mut Step<'_, '_>,
    ) -> Result<JoinGroupResponse, ErrorCode> {
        let group = self.consumers();
        group.check_classic(&join, step)?;
        let id = match join.member_id.is_empty() {
            true => Uuid::from_random(step.random()).to_string().into(),
            false => join.member_id.clone(),
        };
        if join.needs_invitation() {
            return Ok(JoinGroup::refusal(ErrorCode::MEMBER_ID_REQUIRED, id));
        }
        let join = group.admit_classic(id, join, step)?;
        let replaced = join.enrolment.replaces.as_ref().map(|id| &group.members[id]);
        let replaces_last = replaced.is_some_and(|member| member.classic.is_none())
            && group.classic_member_count() + 1 == group.members.len();
        if !replaces_last || !may_downgrade(group.members.len(), step) {
            return Ok(group.join_classic(join, step));
        }
        let (response, is_settled) = group.join_as_last_classic(join, step);
        if !self.downgrade(&BTreeSet::new(), is_settled, step) {
            let group = self.consumers();
            group.raise_epoch(step);
            group.resume(step);
        }
        Ok(response)
    }

    /// Makes a classic group of the members that stay, if it can.
    fn downgrade(
        &mut self,
        leaving: &BTreeSet<Str>,
        is_settled: bool,
        step: &mut Step<'_, '_>,
    ) -> bool {
        let group = &*self.consumers();
        let size = group.members.len() - leaving.len();
        let classic_leavers = leaving.iter().filter(|id| group.members[*id].classic.is_some());
        if group.classic_member_count() - classic_leavers.count() != size
            || !may_downgrade(size, step)
        {
            return false;
        }
        let staying = group.members.iter().filter(|(id, _)| !leaving.contains(*id));
        let members = staying.filter_map(|(id, member)| {
            let mut member = member.to_classic()?;
            let metadata = &member.protocols[0].metadata;
            member.assignment = write_assignment(&group.held_by(id), metadata, step.image);
            Some((id.clone(), member))
        });
        let mut classic =
            ClassicGroup::of_consumers(members, group.epoch, is_settled, step.wall_ms);
        let value = classic.snapshot();
        let tombstones: Vec<_> = group.tombstones().map(|it| it.content_bytes()).collect();
        let content_bytes = Record::classic_bytes(&value) + tombstones.iter().sum::<usize>();
        if !step.fits_batch(tombstones.len() + 1, content_bytes) {
            return false;
        }

        info!("group {:?} goes back to the classic protocol", step.group_id);
        self.dissolve(step);
        Record::Classic(Some(value)).write(step);
        classic.resume(step);
        (self.membership, self.is_recorded) = (Membership::Classic(Box::new(classic)), true);
        true
    }

    fn consumers(&mut self) -> &mut ConsumerGroup {
        match &mut self.membership {
            Membership::Consumer(group) => group,
            Membership::Classic(_) => unreachable!("the caller has seen the group's protocol"),
        }
    }
}

fn may_downgrade(size: usize, step: &Step<'_, '_>) -> bool {
    let settings = &step.settings.groups;
    settings.allows_downgrade && (1..=settings.classic_size_max).contains(&size)
}
