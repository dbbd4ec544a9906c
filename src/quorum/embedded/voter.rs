//! One node's part in the quorum, as rules: events and the time in, writes and messages out.
//!
//! After each event, call [`Voter::poll_write`] and send [`Voter::take_messages`], and repeat
//! once the write is synced, until there is none.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use protocol::{BrokerId, DecodeError, Offset};

use super::consensus::{Consensus, Unsaved};
use super::hurry::Hurry;
use super::log::{Checkpoint, Write};
use super::membership::Identity;
use super::messages::{Message, RaftMessage, Status};
use super::{RaftConfig, founding};
use crate::metadata::Record;
use crate::quorum::{
    ControllerEpoch, MemberDescription, MetadataOffset, QuorumDescription, QuorumView,
};

pub(super) struct Voter {
    pub(super) identity: Identity,
    voter_ids: Vec<BrokerId>,
    /// Empty until this node belongs to a quorum. So is the membership, and Raft is idle.
    founders: Vec<Identity>,
    consensus: Consensus,
    peers: BTreeMap<BrokerId, Peer>,
    hurry: Hurry,
    tick: Duration,
    election_timeout: Duration,
    /// None in a quorum of one, where there is nothing to wait for.
    next_tick: Option<Instant>,
    /// What the others were last told.
    announced: Option<Status>,
    outbox: Vec<(BrokerId, Message)>,
    rng: fastrand::Rng,
    is_stopped: bool,
}

/// Another voter, as its present directory has shown itself.
#[derive(Default)]
struct Peer {
    status: Status,
    /// None once its process is known to be gone.
    heard_at: Option<Instant>,
    answered_at: Option<Instant>,
    caught_up_at: Option<Instant>,
    /// Logged once, however often it recurs.
    complaint: Option<&'static str>,
}

impl Voter {
    pub(super) fn new(
        config: &RaftConfig,
        checkpoint: Checkpoint,
        seed: u64,
        now: Instant,
    ) -> Result<Self, DecodeError> {
        let (voter_ids, mut rng) = (config.voter_ids(), fastrand::Rng::with_seed(seed));
        let (identity, founders) = (checkpoint.identity, checkpoint.founders.clone());
        let mut consensus = Consensus::new(checkpoint, rng.fork())?;
        if config.is_alone() {
            consensus.campaign();
        } else if founders.is_empty() {
            tracing::info!(
                "The metadata log is empty: waiting for all the voters, to found a quorum, or for \
                 a majority of one that exists"
            );
        }
        let rank = voter_ids.partition_point(|&id| id < config.node_id);
        Ok(Self {
            identity,
            founders,
            consensus,
            peers: BTreeMap::new(),
            hurry: Hurry::new(config.election_timeout, rank, voter_ids.len()),
            voter_ids,
            tick: config.tick(),
            election_timeout: config.election_timeout,
            next_tick: (!config.is_alone()).then(|| now + config.tick()),
            announced: None,
            outbox: Vec::new(),
            rng,
            is_stopped: false,
        })
    }

    pub(super) fn handle_message(&mut self, node_id: BrokerId, message: Message, now: Instant) {
        let outcome = match message {
            Message::Status(status) => self.handle_status(node_id, status, now),
            Message::Raft(message) => self.handle_raft(node_id, message, now),
        };
        if let (Err(complaint), Some(peer)) = (outcome, self.peers.get_mut(&node_id))
            && peer.complaint.replace(complaint) != Some(complaint)
        {
            tracing::warn!("Refusing the messages of voter {node_id}: {complaint}");
        }
    }

    fn handle_status(
        &mut self,
        node_id: BrokerId,
        status: Status,
        now: Instant,
    ) -> Result<(), &'static str> {
        if !status.is_leader {
            self.lose_leader(node_id, now);
        }
        let peer = self.peers.entry(node_id).or_default();
        if peer.status.directory_id != status.directory_id {
            *peer = Peer::default();
        }
        (peer.status, peer.heard_at) = (status, Some(now));
        let Status { is_founded, roster, .. } = &peer.status;
        if *is_founded && !roster.iter().map(|voter| &voter.node_id).eq(&self.voter_ids) {
            Err("its quorum has other voters than this node's settings name")
        } else if *is_founded && !self.founders.is_empty() && *roster != self.founders {
            Err("its metadata log is of another quorum, founded apart from this one")
        } else {
            Ok(())
        }
    }

    fn handle_raft(
        &mut self,
        node_id: BrokerId,
        message: RaftMessage,
        now: Instant,
    ) -> Result<(), &'static str> {
        let Some(peer) = self.peers.get_mut(&node_id) else { return Ok(()) };
        let sender = peer.status.identity(node_id).raft_id();
        // What is meant for a directory that this node once had must go unanswered.
        if !peer.belongs_to(&self.founders)
            || (message.from, message.to) != (sender, self.identity.raft_id())
        {
            return Ok(());
        }
        let epoch = self.consensus.epoch();
        self.consensus.step(message)?;
        if self.consensus.epoch() != epoch {
            self.hurry.hold_back(now);
        }
        if let Some(matched) = self.consensus.matched(sender) {
            peer.answered_at = Some(now);
            if matched == self.consensus.last_offset() {
                peer.caught_up_at = Some(now);
            }
        }
        Ok(())
    }

    pub(super) fn handle_connected(&mut self, node_id: BrokerId, now: Instant) {
        self.outbox.push((node_id, Message::Status(self.status())));
        if self.consensus.leader().is_none() {
            self.hurry.start(now);
        }
    }

    pub(super) fn handle_gone(&mut self, node_id: BrokerId, now: Instant) {
        self.peers.entry(node_id).and_modify(|peer| peer.heard_at = None);
        self.lose_leader(node_id, now);
    }

    /// If that node is the leader, stops trusting it.
    fn lose_leader(&mut self, node_id: BrokerId, now: Instant) {
        if self.consensus.leader() == Some(node_id) {
            self.consensus.end_lease();
            self.hurry.start(now);
        }
    }

    /// When [`handle_timer`](Self::handle_timer) is next due.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.next_tick.into_iter().chain(self.hurry.deadline()).min()
    }

    pub(super) fn handle_timer(&mut self, now: Instant) {
        if self.hurry.take_turn(now) {
            self.consensus.campaign();
        }
        // Ticks missed in a stall are not made up: the messages of that time are still unread.
        if self.next_tick.is_some_and(|next_tick| next_tick <= now) {
            self.next_tick = Some(now + self.tick);
            self.announced = None;
            self.consensus.tick();
        }
    }

    /// Returns the batch's offset, or None if this node is not active in `epoch`.
    pub(super) fn propose(
        &mut self,
        epoch: ControllerEpoch,
        batch: Bytes,
    ) -> Option<MetadataOffset> {
        (epoch == self.consensus.epoch()).then(|| self.consensus.propose(batch))?
    }

    pub(super) fn resign(&mut self, now: Instant) {
        let voters = &self.consensus.membership().voters;
        let candidates = self.present(now).filter(|peer| voters.contains(peer));
        let best = candidates.map(Identity::raft_id).max_by_key(|&id| self.consensus.matched(id));
        self.consensus.resign(best);
    }

    pub(super) fn stop(&mut self) {
        self.is_stopped = true;
    }

    /// What must be synced before this is called again.
    pub(super) fn poll_write(&mut self, now: Instant) -> Result<Option<Write>, DecodeError> {
        if self.founders.is_empty()
            && let Some(founders) = founding::decide(self.identity, &self.voter_ids, &self.heard())
        {
            return self.enter_quorum(founders, now).map(Some);
        }
        loop {
            match self.consensus.poll_unsaved()? {
                Some(Unsaved::Update(update)) => return Ok(Some(Write::Append(update))),
                Some(Unsaved::Snapshot) => return Ok(Some(self.checkpoint())),
                None if self.propose_change(now) => {}
                None => break,
            }
        }
        if self.consensus.leader().is_some() {
            self.hurry.stop();
        }
        self.announce();
        Ok(None)
    }

    pub(super) fn take_messages(&mut self) -> Vec<(BrokerId, Message)> {
        let raft = self.consensus.take_messages().into_iter();
        let raft = raft.map(|message| (message.to.node_id(), Message::Raft(message)));
        raft.chain(self.outbox.drain(..)).collect()
    }

    pub(super) fn has_applied_all(&self) -> bool {
        self.consensus.offset() == self.consensus.last_offset()
    }

    /// Lets a snapshot replace the log. The newest entries stay in memory, for those who lag.
    pub(super) fn compact(&mut self, kept_bytes: u64) -> Write {
        self.consensus.trim(kept_bytes);
        self.checkpoint()
    }

    fn checkpoint(&self) -> Write {
        let (snapshot, tail) = self.consensus.state();
        let founders = self.founders.clone();
        Write::Replace(Checkpoint { identity: self.identity, founders, snapshot, tail })
    }

    fn enter_quorum(
        &mut self,
        founders: Vec<Identity>,
        now: Instant,
    ) -> Result<Write, DecodeError> {
        if founders.contains(&self.identity) {
            tracing::info!("Founding the metadata quorum");
        } else {
            tracing::info!("Joining the metadata quorum as a learner, with an empty log");
        }
        self.founders = founders.clone();
        self.consensus = Consensus::new(Checkpoint::new(self.identity, founders), self.rng.fork())?;
        self.hurry.stop();
        self.hurry.start(now);
        Ok(self.checkpoint())
    }

    /// As the leader, brings the membership one step nearer to the directories that are present.
    fn propose_change(&mut self, now: Instant) -> bool {
        let consensus = &self.consensus;
        let change = self.present(now).find_map(|peer| {
            let is_caught_up = consensus.matched(peer.raft_id()) >= Some(consensus.offset());
            consensus.membership().next_change(peer, is_caught_up)
        });
        change.is_some_and(|change| self.consensus.propose_change(change))
    }

    fn announce(&mut self) {
        let status = self.status();
        if self.announced.as_ref() != Some(&status) {
            let others = self.voter_ids.iter().filter(|&&id| id != self.identity.node_id);
            self.outbox.extend(others.map(|&id| (id, Message::Status(status.clone()))));
            self.announced = Some(status);
        }
    }

    fn status(&self) -> Status {
        let is_founded = !self.founders.is_empty();
        Status {
            directory_id: self.identity.directory_id,
            is_founded,
            roster: match is_founded {
                true => self.founders.clone(),
                false => founding::roster(self.identity, &self.heard()),
            },
            is_leader: self.consensus.leader() == Some(self.identity.node_id),
        }
    }

    fn heard(&self) -> Vec<(BrokerId, &Status)> {
        self.peers.iter().map(|(&node_id, peer)| (node_id, &peer.status)).collect()
    }

    /// The other nodes of this quorum that have been heard lately.
    fn present(&self, now: Instant) -> impl Iterator<Item = Identity> {
        let is_recent = move |heard_at| now < heard_at + self.election_timeout;
        let peers = self.peers.iter().filter(move |(_, peer)| {
            peer.belongs_to(&self.founders) && peer.heard_at.is_some_and(is_recent)
        });
        peers.map(|(&node_id, peer)| peer.status.identity(node_id))
    }

    pub(super) fn view(&self) -> QuorumView {
        QuorumView {
            image: self.consensus.image(),
            offset: self.consensus.offset(),
            epoch: self.consensus.epoch(),
            leader: self.consensus.leader().filter(|_| !self.is_stopped),
            is_active: self.consensus.is_active() && !self.is_stopped,
        }
    }

    pub(super) fn records_after(
        &self,
        offset: MetadataOffset,
        bytes_max: usize,
    ) -> Option<(Vec<Record>, MetadataOffset)> {
        self.consensus.records_after(offset, bytes_max)
    }

    pub(super) fn describe(
        &self,
        config: &RaftConfig,
        now: Instant,
        wall_ms: i64,
    ) -> QuorumDescription {
        let end = |last: MetadataOffset| Offset(last.0.cast_signed()) + 1;
        let to_wall_ms = |at: Option<Instant>| {
            at.map_or(-1, |at| wall_ms - now.saturating_duration_since(at).as_millis() as i64)
        };
        let describe = |&member: &Identity| {
            let Identity { node_id, directory_id } = member;
            let matched = self.consensus.matched(member.raft_id());
            let (last, answered_at, caught_up_at) = match self.peers.get(&node_id) {
                _ if member == self.identity => {
                    (Some(self.consensus.last_offset()), Some(now), matched.map(|_| now))
                }
                Some(peer) if peer.status.directory_id == directory_id && matched.is_some() => {
                    (matched, peer.answered_at, peer.caught_up_at)
                }
                _ => (None, None, None),
            };
            let endpoint = config.voters.iter().find(|(id, _)| *id == node_id);
            MemberDescription {
                node_id,
                directory_id,
                log_end_offset: last.filter(|last| last.0 > 0).map_or(Offset::NONE, end),
                last_fetch_ms: to_wall_ms(answered_at),
                last_caught_up_ms: to_wall_ms(caught_up_at),
                endpoint: endpoint.map(|(_, address)| address.clone()),
            }
        };
        let (view, membership) = (self.view(), self.consensus.membership());
        QuorumDescription {
            leader: view.leader,
            epoch: view.epoch,
            high_watermark: end(view.offset),
            voters: membership.voters.iter().map(describe).collect(),
            learners: membership.learners.iter().map(describe).collect(),
        }
    }
}

impl Peer {
    fn belongs_to(&self, founders: &[Identity]) -> bool {
        self.status.is_founded && !founders.is_empty() && self.status.roster == founders
    }
}
