//! The truth about one partition, and the rules that its replicas keep after every step.
//!
//! An epoch has one leader, which never truncates, so an offset and an epoch name a record and all
//! before it. That makes the checks cheap; the clients and the end of the run compare the bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Arguments;

use protocol::{BrokerId, LeaderEpoch, Offset, Str};

use super::history::History;
use super::monitor::describe;
use super::truth::Truth;
use crate::metadata::{BrokerStatus, Image, Partition, PartitionId, Topic};
use crate::node::inspection::Sighting;
use crate::replica::RecentBatches;

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) name: String,
    pub(super) topic: Str,
    pub(super) is_compacted: bool,
    pub(super) truth: Truth,
    /// As the controller has it.
    pub(super) state: Partition,
    /// The last that was seen of each replica, in whatever process.
    pub(super) replicas: BTreeMap<BrokerId, Sighting>,
    pub(super) history: History,
    pub(super) is_deleted: bool,
    pub(super) has_lost_files: bool,
    pub(super) has_bad_disks: bool,
    /// The brokers whose disks have ever been wiped.
    pub(super) wiped: BTreeSet<BrokerId>,
    /// A replica has had a batch go bad.
    pub(super) has_rotted: bool,
    /// The greatest high watermark that any leader has had.
    pub(super) committed: Offset,
    /// A replica has started afresh at its leader's log start, and so knows nothing of the
    /// producers before it. As in Kafka, it cannot tell their retries from new batches.
    pub(super) has_forgotten_producers: bool,
    pub(super) is_excused: bool,
    /// Of replicas, by moves between brokers.
    pub(super) removals: usize,
    pub(super) balancers_moves: usize,
    pub(super) terms: BTreeMap<LeaderEpoch, Term>,
    has_unclean_election: bool,
    /// Every write is synced, and elections wait for every replica, so no power cut is an excuse.
    is_durable: bool,
    committed_epochs: BTreeMap<Offset, LeaderEpoch>,
    /// By the end of the log, and the epoch there.
    producers: BTreeMap<(Offset, Option<LeaderEpoch>), RecentBatches>,
}

/// One leader epoch.
#[derive(Default)]
pub(super) struct Term {
    leader: BrokerId,
    /// Its leader's log as it took the role, and the most that this has held since.
    start_offset: Option<Offset>,
    end_offset: Offset,
    /// The last leader was running, and gave way to this one.
    was_handed_over: bool,
}

impl Ledger {
    pub(super) fn new(topic: &Topic, id: PartitionId, state: &Partition) -> Self {
        let is_set = |name, value| topic.configs.get(name).is_some_and(|set| set == value);
        Self {
            name: format!("{}-{}", topic.name, id.index),
            topic: topic.name.clone(),
            is_compacted: is_set("cleanup.policy", "compact"),
            state: Partition { partition_epoch: -1, ..state.clone() },
            is_durable: is_set("flush.messages", "1")
                && is_set("unclean.leader.election.enable", "false"),
            ..Self::default()
        }
    }

    /// For a promise that only an unclean election may break.
    #[track_caller]
    pub(super) fn require(&mut self, is_kept: bool, breach: Arguments) {
        if !is_kept {
            let is_excusable = self.has_had_lossy_election();
            assert!(is_excusable, "{}: {breach}; it is {}", self.name, describe(&self.state));
            self.is_excused = true;
        }
    }

    pub(super) fn may_have_lost_records(&self) -> bool {
        self.has_had_lossy_election() || self.is_gone()
    }

    fn has_had_lossy_election(&self) -> bool {
        self.has_unclean_election && (self.has_lost_files || !self.is_durable)
    }

    /// The last that was seen of each replica that it has now.
    pub(super) fn assigned(&self) -> impl Iterator<Item = &Sighting> {
        self.state.replicas.iter().filter_map(|id| self.replicas.get(id))
    }

    /// Takes in the controller's next state.
    pub(super) fn decide(&mut self, new: &Partition, image: &Image) {
        let old = std::mem::replace(&mut self.state, new.clone());
        let is_election = new.leader != old.leader;
        assert!(
            new.partition_epoch > old.partition_epoch
                && new.leader_epoch.0 >= old.leader_epoch.0 + i32::from(is_election),
            "{}: the epochs do not rise from {old:?} to {new:?}",
            self.name
        );
        let removals = old.replicas.iter().filter(|id| !new.replicas.contains(id)).count();
        self.removals += removals;
        self.balancers_moves += usize::from(new.is_balancers_move() && !old.is_moving());
        let is_clean = old.isr.contains(&new.leader) || old.eligible.contains(&new.leader);
        self.has_unclean_election |= new.leader != BrokerId::NONE && !is_clean;
        // A move may drop a replica as its disk fails, and it is then never shown as offline.
        let may_have_failed =
            (self.has_bad_disks || self.has_lost_files) && !new.replicas.contains(&old.leader);
        let was_handed_over = is_election
            && !may_have_failed
            && image.broker(old.leader).is_some_and(|it| it.status != BrokerStatus::Fenced)
            && !new.offline.contains(&old.leader);
        let term = Term { leader: new.leader, was_handed_over, ..Term::default() };
        self.terms.entry(new.leader_epoch).or_insert(term);
        self.check_members();
    }

    pub(super) fn observe(&mut self, seen: Sighting) {
        // Before it has registered, a replica may lack anything. Once retired, it does nothing.
        if self.is_deleted || !(0..i32::MAX).contains(&seen.replica.state.partition_epoch) {
            return;
        }
        let (id, replica) = (seen.replica.id, &seen.replica);
        let before = self.replicas.remove(&id);
        if before.as_ref().is_none_or(|before| summary(before) != summary(&seen)) {
            tracing::debug!(target: "simulation", "{} on {id}: {:?}", self.name, summary(&seen));
        }
        assert!(
            seen.start_offset <= replica.high_watermark
                && replica.high_watermark <= replica.end_offset,
            "{}: the offsets are out of order in {seen:?}",
            self.name
        );
        if let Some(epoch_start) = replica.epoch_start {
            self.check_leader(&seen, before.as_ref(), epoch_start);
        }
        let is_right = replica.high_watermark <= self.committed
            && self.agrees_before(&seen, replica.high_watermark);
        self.require(is_right, format_args!("broker {id} shows uncommitted records as committed"));
        self.has_forgotten_producers |= seen.epochs.is_empty() && seen.start_offset > Offset::ZERO;
        self.check_producers(&seen);
        self.replicas.insert(id, seen);
        self.check_members();
    }

    fn check_leader(&mut self, seen: &Sighting, before: Option<&Sighting>, epoch_start: Offset) {
        let (name, replica) = (&self.name, &seen.replica);
        let (epoch, high_watermark) = (replica.state.leader_epoch, replica.high_watermark);
        let term = self.terms.get_mut(&epoch).filter(|term| term.leader == replica.id);
        let term = term.unwrap_or_else(|| panic!("{name}: not the elected leader: {seen:?}"));
        assert!(
            *term.start_offset.get_or_insert(epoch_start) == epoch_start
                && replica.end_offset >= term.end_offset,
            "{name}: a leader has lost records within its epoch: {seen:?}"
        );
        term.end_offset = replica.end_offset;
        self.check_hand_off(epoch);
        self.check_hand_off(LeaderEpoch(epoch.0 + 1));

        let before = before.map(|before| &before.replica);
        if let Some(before) = before.filter(|it| it.state.leader_epoch == epoch) {
            assert!(high_watermark >= before.high_watermark, "{name}: a leader's HW has fallen");
            assert!(
                high_watermark == before.high_watermark
                    || replica.state.isr.len() as i32 >= replica.state.min_isr,
                "{name}: the HW has risen with too few in sync: {seen:?}"
            );
        }
        for offset in (self.committed.max(seen.start_offset).0..high_watermark.0).map(Offset) {
            if let Some(epoch) = epoch_at(seen, offset) {
                self.committed_epochs.insert(offset, epoch);
                self.truth.commit(offset, epoch);
            }
        }
        self.committed = self.committed.max(high_watermark);
    }

    /// Whatever acks=1 has acknowledged was written, so a successor must start with all of that.
    fn check_hand_off(&self, epoch: LeaderEpoch) {
        if let Some(&Term { was_handed_over: true, start_offset: Some(start), .. }) =
            self.terms.get(&epoch)
        {
            let end = self.terms[&LeaderEpoch(epoch.0 - 1)].end_offset;
            assert!(
                start >= end,
                "{}: the hand-off to epoch {epoch} lost {start}..{end}",
                self.name
            );
        }
    }

    /// Any replica that the controller may elect has all that is committed, and its leader waits
    /// for it.
    fn check_members(&mut self) {
        let state = &self.state;
        if let Some(Sighting { replica: leader, .. }) = self.replicas.get(&state.leader)
            && leader.epoch_start.is_some()
            && leader.state.leader_epoch == state.leader_epoch
        {
            let is_known =
                |id: &BrokerId| leader.state.isr.contains(id) || leader.joining == Some(*id);
            assert!(
                state.isr.iter().all(is_known),
                "{}: {leader:?} overlooks {state:?}",
                self.name
            );
        }
        let lacks = |id: &&BrokerId| match self.replicas.get(id) {
            Some(seen) => {
                seen.replica.end_offset < self.committed
                    || !self.agrees_before(seen, self.committed)
            }
            None => self.committed > Offset::ZERO,
        };
        if let Some(&id) = state.isr.iter().chain(&state.eligible).find(lacks) {
            let (end, seen) = (self.committed, self.replicas.get(&id).map(summary));
            self.require(
                false,
                format_args!("broker {id} lacks committed records below {end}: {seen:?}"),
            );
        }
    }

    /// The same log gives the same producers, whether written, copied, cut back or recovered.
    fn check_producers(&mut self, seen: &Sighting) {
        let (Some(own), end) = (&seen.replica.producers, seen.replica.end_offset) else { return };
        let Some(epoch) = epoch_at(seen, end + -1) else { return };
        // A replica that copies a cleaned log learns only of each producer's last batch.
        if self.is_compacted && end < self.committed {
            return;
        }
        let first = self.producers.entry((end, Some(epoch))).or_insert_with(|| own.clone());
        let agrees = match self.has_forgotten_producers || self.is_compacted {
            true => {
                // One may know a producer only by its marker.
                let mut lasts =
                    own.iter().filter_map(|(id, own)| first.get(id)?.last().zip(own.last()));
                lasts.all(|(first, own)| first == own)
            }
            false => first == own,
        };
        if !agrees {
            let (id, first) = (seen.replica.id, first.clone());
            self.require(
                false,
                format_args!("at {end}, broker {id} has the producers {own:?}, not {first:?}"),
            );
        }
    }

    fn agrees_before(&self, seen: &Sighting, end: Offset) -> bool {
        let last = end + -1;
        last < seen.start_offset
            || self
                .committed_epochs
                .get(&last)
                .is_none_or(|&epoch| epoch_at(seen, last) == Some(epoch))
    }
}

fn epoch_at(seen: &Sighting, offset: Offset) -> Option<LeaderEpoch> {
    seen.epochs.iter().rfind(|(start, _)| *start <= offset).map(|&(_, epoch)| epoch)
}

/// The log's start, high watermark and end, and its last epoch.
pub(super) fn summary(seen: &Sighting) -> (i64, i64, i64, Option<LeaderEpoch>) {
    let (start, replica) = (seen.start_offset, &seen.replica);
    (
        start.0,
        replica.high_watermark.0,
        replica.end_offset.0,
        epoch_at(seen, replica.end_offset + -1),
    )
}
