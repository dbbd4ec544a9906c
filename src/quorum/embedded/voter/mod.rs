//! One node's part in the quorum, as rules: events and the time in, writes and messages out.
//!
//! After each event, call [`Voter::poll_write`] and send [`Voter::take_messages`], and repeat
//! once the write is synced, until there is none.

mod changes;
mod contacts;
mod report;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
pub(super) use changes::Verdict;
pub(super) use contacts::Contacts;
use protocol::{BrokerId, DecodeError};

use super::consensus::{Consensus, Unsaved};
use super::hurry::Hurry;
use super::log::{Checkpoint, Write};
use super::membership::Identity;
use super::messages::{Message, RaftMessage, Status};
use super::{RaftConfig, founding};
use crate::metadata::ClusterVersion;
use crate::peer::{Address, Generation};
use crate::quorum::{ControllerEpoch, MetadataOffset};

pub(super) struct Voter {
    pub(super) identity: Identity,
    config: RaftConfig,
    /// Empty until this node belongs to a quorum. So is the membership, and Raft is idle.
    founders: Vec<Identity>,
    pub(super) generation: Generation,
    consensus: Consensus,
    peers: BTreeMap<BrokerId, Peer>,
    /// Who has answered at the bootstrap addresses.
    found: Vec<(BrokerId, Address)>,
    has_news_of_peers: bool,
    /// For the driver to take.
    contacts: Option<Contacts>,
    hurry: Hurry,
    /// None in a quorum that cannot grow, where there is nothing to wait for.
    next_tick: Option<Instant>,
    /// What the others were last told.
    announced: Option<Status>,
    outbox: Vec<(BrokerId, Message)>,
    rng: fastrand::Rng,
    is_stopped: bool,
}

/// Another controller, as its present directory has shown itself.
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
        let mut rng = fastrand::Rng::with_seed(seed);
        let Checkpoint { identity, generation, .. } = checkpoint;
        let founders = checkpoint.founders.clone();
        if founders.is_empty() {
            let founding = match config.voters.is_empty() {
                _ if config.is_used => "this node has been in a cluster, and founds no other",
                true => "a new cluster needs `shardlog quorum found` on one controller",
                false => "a new cluster is founded once all the voters are up",
            };
            tracing::info!("The metadata log is empty: waiting for a quorum to join; {founding}");
        }
        Ok(Self {
            identity,
            config: config.clone(),
            founders,
            generation,
            consensus: Consensus::new(checkpoint, rng.fork())?,
            peers: BTreeMap::new(),
            found: Vec::new(),
            has_news_of_peers: false,
            contacts: None,
            hurry: Hurry::new(config.election_timeout),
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
            tracing::warn!("Refusing the messages of controller {node_id}: {complaint}");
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
        self.has_news_of_peers |= peer.status != status;
        (peer.status, peer.heard_at) = (status, Some(now));
        let Status { is_founded, roster, .. } = &peer.status;
        if *is_founded && !self.founders.is_empty() && *roster != self.founders {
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
            self.next_tick = Some(now + self.config.tick());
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

    pub(super) fn is_older_than(&self, generation: Generation) -> bool {
        !self.founders.is_empty() && self.generation < generation
    }

    pub(super) fn stop(&mut self) {
        self.is_stopped = true;
    }

    /// What must be synced before this is called again.
    pub(super) fn poll_write(&mut self, now: Instant) -> Result<Option<Write>, DecodeError> {
        if self.founders.is_empty()
            && let Some((founders, generation)) =
                founding::decide(self.identity, &self.config.cofounders(), &self.heard())
        {
            return self.enter_quorum(founders, generation, now).map(Some);
        }
        loop {
            match self.consensus.poll_unsaved()? {
                Some(Unsaved::Update(update)) => return Ok(Some(Write::Append(update))),
                Some(Unsaved::Snapshot) => return Ok(Some(self.checkpoint())),
                None if self.lead_unopposed() || self.propose_change(now) => {}
                None => break,
            }
        }
        if self.consensus.leader().is_some() {
            self.hurry.stop();
        }
        self.announce(now);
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
        let (identity, founders, generation) =
            (self.identity, self.founders.clone(), self.generation);
        Write::Replace(Checkpoint { identity, founders, generation, snapshot, tail })
    }

    fn enter_quorum(
        &mut self,
        founders: Vec<Identity>,
        generation: Generation,
        now: Instant,
    ) -> Result<Write, DecodeError> {
        if founders.contains(&self.identity) {
            tracing::info!("Founding the metadata quorum");
        } else {
            tracing::info!("Joining the metadata quorum as a learner, with an empty log");
        }
        (self.founders, self.generation) = (founders.clone(), generation);
        self.consensus = Consensus::new(Checkpoint::new(self.identity, founders), self.rng.fork())?;
        self.take_place();
        self.hurry.stop();
        self.hurry.start(now);
        Ok(self.checkpoint())
    }

    /// The only voter has nobody to wait for. Returns whether it has just become the leader.
    fn lead_unopposed(&mut self) -> bool {
        if self.consensus.leader().is_some()
            || self.consensus.membership().voters != [self.identity]
        {
            return false;
        }
        self.consensus.campaign();
        self.consensus.leader().is_some()
    }

    fn take_place(&mut self) {
        let voters = &self.consensus.membership().voters;
        self.hurry.take_place(voters.partition_point(|&voter| voter < self.identity), voters.len());
    }

    fn announce(&mut self, now: Instant) {
        let status = self.status();
        let has_changed = self.announced.as_ref() != Some(&status);
        if std::mem::take(&mut self.has_news_of_peers) || has_changed {
            let contacts = self.review_contacts(now);
            if has_changed {
                self.outbox
                    .extend(contacts.keys().map(|&id| (id, Message::Status(status.clone()))));
                self.announced = Some(status);
                self.take_place();
            }
            self.contacts = Some(contacts);
        }
    }

    fn status(&self) -> Status {
        let is_founded = !self.founders.is_empty();
        Status {
            directory_id: self.identity.directory_id,
            is_founded,
            roster: match is_founded {
                true => self.founders.clone(),
                false => founding::roster(self.identity, &self.config.cofounders(), &self.heard()),
            },
            is_leader: self.consensus.leader() == Some(self.identity.node_id),
            address: self.config.own_address(),
            // Only at first, or it would take back a vote that the operator has taken away.
            wants_seat: self.config.auto_join && self.consensus.last_offset().0 == 0,
            roll: self.roll(),
            version_max: ClusterVersion::MAX,
        }
    }

    fn heard(&self) -> Vec<(BrokerId, &Status)> {
        self.peers.iter().map(|(&node_id, peer)| (node_id, &peer.status)).collect()
    }

    /// The other nodes of this quorum that have been heard lately.
    fn present(&self, now: Instant) -> impl Iterator<Item = Identity> {
        let peers = self.peers.iter().filter(move |(_, peer)| {
            peer.belongs_to(&self.founders) && peer.is_heard(now, self.config.election_timeout)
        });
        peers.map(|(&node_id, peer)| peer.status.identity(node_id))
    }
}

impl Peer {
    fn is_heard(&self, now: Instant, patience: Duration) -> bool {
        self.heard_at.is_some_and(|heard_at| now < heard_at + patience)
    }

    fn belongs_to(&self, founders: &[Identity]) -> bool {
        self.status.is_founded && !founders.is_empty() && self.status.roster == founders
    }
}
