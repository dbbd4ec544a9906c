//! Members coming, changing and going, whichever protocol they speak.

use std::collections::BTreeSet;

use protocol::{ErrorCode, Str};

use super::holding::Holding;
use super::{ConsumerGroup, Member, Timeout, target};
use crate::coordinator::group::Step;
use crate::coordinator::group::record::ConsumerRecord;
use crate::coordinator::group::weighed::Weigh;

/// The epoch of a static member that has left, and means to come back.
pub(super) const PAUSED_EPOCH: i32 = -2;

/// A member as a request would have it. Nothing has been written for it yet.
pub(crate) struct Enrolment {
    pub id: Str,
    pub member: Member,
    /// The static member whose place it takes.
    pub replaces: Option<Str>,
}

/// What an enrolment has changed.
#[derive(Default)]
pub(super) struct Changes {
    pub subscription: bool,
    pub needs_epoch: bool,
}

impl ConsumerGroup {
    pub(super) fn is_full_for(
        &self,
        id: &Str,
        instance_id: Option<&Str>,
        step: &Step<'_, '_>,
    ) -> bool {
        self.members.len() >= step.settings.groups.consumer_size_max
            && self.members.holder(instance_id).is_none()
            && !self.members.contains_key(id)
    }

    /// The member as it is known so far.
    pub(super) fn draft(&self, id: Str, replaces: Option<Str>) -> Enrolment {
        let known = self.members.get(replaces.as_ref().unwrap_or(&id)).cloned();
        let member = known.unwrap_or(Member { rebalance_timeout_ms: -1, ..Member::default() });
        Enrolment { id, member, replaces }
    }

    pub(super) fn check_size(
        &self,
        Enrolment { id, member, .. }: &Enrolment,
        founding_bytes: usize,
        step: &mut Step<'_, '_>,
    ) -> Result<(), ErrorCode> {
        if self.members.get(id) == Some(member) {
            return Ok(());
        }
        if !step.fits_batch(1, member.clone().record(id).content_bytes()) {
            return Err(ErrorCode::UNKNOWN_SERVER_ERROR);
        }
        let new_topics = member.topics.iter().filter(|topic| !self.reads(topic));
        let counts: usize =
            new_topics.map(|it| 2 * size_of::<(Str, usize)>() + it.heap_bytes()).sum();
        let growth = founding_bytes + self.members.growth(id, member) + counts;
        step.has_room(growth).then_some(()).ok_or(ErrorCode::GROUP_MAX_SIZE_REACHED)
    }

    pub(super) fn enrol(&mut self, enrolment: Enrolment, step: &mut Step<'_, '_>) -> Changes {
        let Enrolment { id, member, replaces } = enrolment;
        let mut has_lost_member = false;
        if let Some(old_id) = replaces {
            // One that was a member already is a member once.
            has_lost_member = old_id != id && self.members.contains_key(&id);
            self.hand_over(&old_id, &id, step);
        }
        let old = self.members.get(&id);
        if old == Some(&member) && !has_lost_member {
            return Changes::default();
        }
        let has_other_topics = old.map_or(&[][..], |old| &old.topics) != member.topics;
        let old_regex = old.and_then(|old| old.regex.as_ref());
        let has_other_regex = old_regex != member.regex.as_ref();
        // A regex that is new to the group raises the epoch when its topics have been found.
        let is_matched = member.regex.as_ref().is_some_and(|it| self.matches.contains_key(it));
        let moves_topics =
            has_other_topics || has_other_regex && (old_regex.is_some() || is_matched);

        let assignor = self.assignor(step.settings);
        self.record(member.record(&id), step);
        if has_other_regex || has_lost_member {
            self.drop_unused_regexes(step);
        }
        Changes {
            subscription: has_other_topics || has_other_regex,
            needs_epoch: moves_topics
                || has_lost_member
                || assignor != self.assignor(step.settings),
        }
    }

    /// Brings the epoch and the target up to date with the members and the topics.
    pub(super) fn follow(&mut self, changes: &Changes, step: &mut Step<'_, '_>) {
        if changes.needs_epoch || self.have_topics_changed(step) {
            self.raise_epoch(step);
        }
        self.retarget(step);
    }

    /// A static member's new id gets all that the old one had.
    fn hand_over(&mut self, old_id: &Str, id: &Str, step: &mut Step<'_, '_>) {
        let holding = Holding { epoch: 0, previous_epoch: 0, ..self.holding(old_id).clone() };
        let member = self.members[old_id].clone();
        let records =
            [member.record(id), target::record(id, self.target(old_id)), holding.record(id)];
        self.forget(old_id, step);
        records.into_iter().for_each(|record| self.record(record, step));
    }

    /// The member keeps its partitions for the rest of its session.
    pub(super) fn pause(&mut self, id: &Str, step: &mut Step<'_, '_>) {
        let mut holding = Holding { epoch: PAUSED_EPOCH, ..self.holding(id).clone() };
        holding.revoking.clear();
        holding.assigned.values_mut().for_each(|epoch| *epoch = 0);
        self.record(holding.record(id), step);
        self.time_revocation(id, step);
    }

    pub fn remove(&mut self, ids: &BTreeSet<Str>, step: &mut Step<'_, '_>) {
        for id in ids {
            self.forget(id, step);
        }
        self.drop_unused_regexes(step);
        self.raise_epoch(step);
        if self.members.is_empty() {
            self.record(target::epoch_record(self.epoch, 0), step);
        }
    }

    fn forget(&mut self, id: &Str, step: &mut Step<'_, '_>) {
        Self::member_tombstones(id).into_iter().for_each(|it| self.record(it, step));
        let all = [Timeout::Session, Timeout::Revocation, Timeout::Join, Timeout::Sync];
        self.cancel_timeouts(id, &all);
    }

    fn drop_unused_regexes(&mut self, step: &mut Step<'_, '_>) {
        let unused = self.matches.keys().filter(|regex| !self.counts.regexes.contains_key(*regex));
        for regex in unused.cloned().collect::<Vec<_>>() {
            self.record(ConsumerRecord::Regex(regex, None), step);
        }
    }
}
