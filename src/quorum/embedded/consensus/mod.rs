//! The `raft` crate, and all that is needed to use it safely.
//!
//! Nothing outside this module names the crate. Its messages and entries travel in our own
//! encoding, so no outside bytes reach its protobuf parser, and [`guard`] keeps from it those on
//! which it would panic.

mod guard;
mod logger;
mod store;
mod translate;

use std::sync::Arc;

use bytes::Bytes;
use protocol::{BrokerId, DecodeError};
use raft::{INVALID_ID, RawNode, SnapshotStatus, StateRole, eraftpb};
use store::Store;

use super::log::{Checkpoint, Update};
use super::membership::{Change, Identity, Membership, RaftId};
use super::messages::{RaftMessage, Snapshot, decode_records};
use crate::metadata::{Image, Record};
use crate::quorum::embedded::seed::TERM_AFTER_PROPOSALS;
use crate::quorum::{ControllerEpoch, MetadataOffset};

/// A heartbeat goes out with every tick.
pub(super) const ELECTION_TICKS: u32 = 10;
/// How long a successor has to take over, before the leader steps down without one.
const RESIGNATION_TICKS: u32 = 3;
/// A larger entry travels alone.
const APPEND_BYTES_MAX: u64 = 1 << 20;
const APPENDS_IN_FLIGHT_MAX: usize = 32;

pub(super) struct Consensus {
    node: RawNode<Store>,
    rng: fastrand::Rng,
    election_ticks: usize,
    resignation: Option<Resignation>,
    waiting: Option<Waiting>,
    outbox: Vec<RaftMessage>,
}

pub(super) enum Unsaved {
    Update(Update),
    /// The leader's snapshot has replaced the log: save the whole [`state`](Consensus::state).
    Snapshot,
}

struct Resignation {
    term: u64,
    ticks: u32,
}

/// The part of a `Ready` that must wait until its write is synced.
struct Waiting {
    number: u64,
    messages: Vec<eraftpb::Message>,
    committed: Vec<eraftpb::Entry>,
}

impl Consensus {
    pub(super) fn new(checkpoint: Checkpoint, mut rng: fastrand::Rng) -> Result<Self, DecodeError> {
        let config = raft::Config {
            id: checkpoint.identity.raft_id().0,
            election_tick: ELECTION_TICKS as usize,
            heartbeat_tick: 1,
            applied: checkpoint.snapshot.index,
            max_size_per_msg: APPEND_BYTES_MAX,
            max_inflight_msgs: APPENDS_IN_FLIGHT_MAX,
            check_quorum: true,
            pre_vote: true,
            ..raft::Config::default()
        };
        let store = Store::new(checkpoint.snapshot, checkpoint.tail)?;
        let node = RawNode::new(&config, store, &logger::logger())
            .expect("the settings are constants, and only a valid membership is ever saved");
        let election_ticks = draw_election_ticks(&mut rng);
        Ok(Self { node, rng, election_ticks, resignation: None, waiting: None, outbox: Vec::new() })
    }

    /// The error says what is wrong with a message that no sound peer would send.
    pub(super) fn step(&mut self, message: RaftMessage) -> Result<(), &'static str> {
        if let Some(message) = guard::admit(&self.node.raft, message)? {
            // Raft refuses the answers of those who are no longer members.
            self.node.step(message).ok();
        }
        Ok(())
    }

    pub(super) fn tick(&mut self) {
        let raft = &mut self.node.raft;
        if raft.election_elapsed == 0 {
            self.election_ticks = draw_election_ticks(&mut self.rng);
        }
        // Overwrites what the crate drew from the thread's generator, which no seed governs.
        raft.set_randomized_election_timeout(self.election_ticks);
        raft.tick();
        if let Some(Resignation { term, ticks }) = &mut self.resignation
            && (*term, raft.state) == (raft.term, StateRole::Leader)
        {
            *ticks += 1;
            if *ticks > RESIGNATION_TICKS {
                raft.become_follower(*term, INVALID_ID);
            }
        }
    }

    /// Stands for election, if this node has a vote.
    pub(super) fn campaign(&mut self) {
        if self.node.raft.promotable() {
            self.node.campaign().ok();
        }
    }

    /// Raft ignores candidates for as long as it believes in a leader.
    pub(super) fn end_lease(&mut self) {
        self.node.raft.leader_id = INVALID_ID;
    }

    /// Stops being active, and hands over once the successor has the whole log.
    pub(super) fn resign(&mut self, successor: Option<RaftId>) {
        if self.node.raft.state == StateRole::Leader {
            self.resignation = Some(Resignation { term: self.node.raft.term, ticks: 0 });
            successor.inspect(|successor| self.node.transfer_leader(successor.0));
        }
    }

    pub(super) fn propose(&mut self, batch: Bytes) -> Option<MetadataOffset> {
        let is_proposed = self.is_active() && self.node.propose(Vec::new(), batch.into()).is_ok();
        is_proposed.then(|| self.last_offset())
    }

    /// Returns false if this node is not active, or an earlier change is still under way.
    pub(super) fn propose_change(&mut self, change: &Change) -> bool {
        let (context, conf_change) = (translate::pack(change), translate::conf_change(change));
        self.is_active()
            && !self.node.raft.has_pending_conf()
            && self.node.propose_conf_change(context.into(), conf_change).is_ok()
    }

    /// Advances as far as possible without a write. The next call takes that write as synced.
    pub(super) fn poll_unsaved(&mut self) -> Result<Option<Unsaved>, DecodeError> {
        loop {
            if let Some(waiting) = self.waiting.take() {
                self.finish(waiting)?;
            }
            if !self.node.has_ready() {
                return Ok(None);
            }
            if let Some(unsaved) = self.begin()? {
                return Ok(Some(unsaved));
            }
        }
    }

    fn begin(&mut self) -> Result<Option<Unsaved>, DecodeError> {
        let mut ready = self.node.ready();
        let has_snapshot = !ready.snapshot().is_empty();
        if has_snapshot {
            self.node.mut_store().install(translate::unpack(&ready.snapshot().data)?)?;
        }
        let (entries, committed) = (ready.take_entries(), ready.take_committed_entries());
        let first_index = entries.first().map_or(self.last_offset().0 + 1, |entry| entry.index);
        self.node.mut_store().append(entries);
        // The commit index alone is not worth a sync, unless it changes the membership: a node
        // that forgot the change could wait for ever for the vote of a directory that is gone.
        let must_sync = ready.must_sync() || committed.iter().any(translate::is_change);
        let (messages, early) = (ready.take_persisted_messages(), ready.take_messages());
        self.waiting = Some(Waiting { number: ready.number(), messages, committed });
        self.node.advance_append_async(ready);
        self.send(early);
        Ok(must_sync.then(|| match has_snapshot {
            true => Unsaved::Snapshot,
            false => Unsaved::Update(self.update_from(first_index)),
        }))
    }

    fn finish(
        &mut self,
        Waiting { number, messages, committed }: Waiting,
    ) -> Result<(), DecodeError> {
        self.node.on_persist_ready(number);
        self.send(messages);
        for entry in committed {
            if let Some(change) = self.node.mut_store().apply(&entry)? {
                let Identity { node_id, directory_id } = change.member;
                let role = change.step.outcome();
                tracing::info!("Node {node_id}, with the directory {directory_id}, is {role}");
                let applied = self.node.apply_conf_change(&translate::conf_change(&change));
                applied.expect("the membership takes only changes that Raft takes too");
            }
        }
        self.node.advance_apply_to(self.offset().0);
        let raft = &mut self.node.raft;
        if raft.state != StateRole::Follower && !raft.promotable() {
            raft.become_follower(raft.term, INVALID_ID);
        }
        Ok(())
    }

    fn send(&mut self, messages: Vec<eraftpb::Message>) {
        for message in messages {
            if message.has_snapshot() {
                // Raft then probes behind the snapshot, and so finds out by itself if it was lost.
                self.node.report_snapshot(message.to, SnapshotStatus::Finish);
            }
            self.outbox.extend(translate::outgoing(message));
        }
    }

    pub(super) fn take_messages(&mut self) -> Vec<RaftMessage> {
        std::mem::take(&mut self.outbox)
    }

    /// A snapshot of what is applied, and all that follows it.
    pub(super) fn state(&self) -> (Snapshot, Update) {
        (self.node.store().snapshot_now(), self.update_from(self.offset().0 + 1))
    }

    fn update_from(&self, first_index: u64) -> Update {
        let eraftpb::HardState { term, vote, commit, .. } = self.node.raft.hard_state();
        let entries = self.node.store().entries_from(first_index).map(translate::entry).collect();
        Update { term, vote: RaftId(vote), commit, first_index, entries }
    }

    /// Forgets applied entries, but for about `kept_bytes` of the newest.
    pub(super) fn trim(&mut self, kept_bytes: u64) {
        self.node.mut_store().trim(kept_bytes);
    }

    pub(super) fn records_after(
        &self,
        mut offset: MetadataOffset,
        bytes_max: usize,
    ) -> Option<(Vec<Record>, MetadataOffset)> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        for entry in self.node.store().applied_after(offset.0)? {
            let batch = translate::entry(entry).records;
            bytes += batch.len();
            if bytes > bytes_max && !records.is_empty() {
                break;
            }
            records.extend(decode_records(&batch).ok()?);
            offset = MetadataOffset(entry.index);
        }
        Some((records, offset))
    }

    pub(super) fn image(&self) -> Arc<Image> {
        Arc::clone(&self.node.store().image)
    }

    pub(super) fn membership(&self) -> &Membership {
        &self.node.store().membership
    }

    /// How far the image and the membership are.
    pub(super) fn offset(&self) -> MetadataOffset {
        MetadataOffset(self.node.store().applied.index)
    }

    pub(super) fn last_offset(&self) -> MetadataOffset {
        MetadataOffset(self.node.raft.raft_log.last_index())
    }

    /// How much of the log a member has synced. None unless this node leads.
    pub(super) fn matched(&self, member: RaftId) -> Option<MetadataOffset> {
        let raft = &self.node.raft;
        let progress = raft.prs().get(member.0).filter(|_| raft.state == StateRole::Leader)?;
        Some(MetadataOffset(progress.matched))
    }

    pub(super) fn epoch(&self) -> ControllerEpoch {
        ControllerEpoch(
            (self.node.raft.term & !TERM_AFTER_PROPOSALS).try_into().unwrap_or(i32::MAX),
        )
    }

    pub(super) fn leader(&self) -> Option<BrokerId> {
        let leader = self.node.raft.leader_id;
        (leader != INVALID_ID).then(|| RaftId(leader).node_id())
    }

    pub(super) fn is_active(&self) -> bool {
        let raft = &self.node.raft;
        raft.state == StateRole::Leader
            && self.node.store().applied.term == raft.term
            && self.resignation.as_ref().is_none_or(|resignation| resignation.term != raft.term)
    }
}

fn draw_election_ticks(rng: &mut fastrand::Rng) -> usize {
    rng.u32(ELECTION_TICKS..2 * ELECTION_TICKS) as usize
}
