//! The task that feeds the voter its events and carries out what it decides.
//!
//! All that one event calls for is on disk before the next is looked at. So nothing is ever
//! answered from unsynced state, and a leader whose disk hangs falls silent and is replaced.

use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;
use futures_channel::{mpsc, oneshot};
use futures_lite::StreamExt;
use futures_lite::future::or;
use protocol::BrokerId;

use super::log::Log;
use super::messages::Message;
use super::voter::Verdict;
use super::{Shared, links};
use crate::host::Host;
use crate::peer::Address;
use crate::quorum::{ControllerEpoch, MetadataOffset, VoterChange};
use crate::stored::DiskError;

pub(super) enum Event {
    Received(BrokerId, Message),
    /// Messages can now reach that node.
    Connected(BrokerId),
    /// That node's host has refused a connection.
    Gone(BrokerId),
    /// That node has answered at a bootstrap address.
    Found(BrokerId, Address),
    /// That node knows of a quorum that has replaced this one.
    Superseded(BrokerId),
    Request(VoterChange, oneshot::Sender<Verdict>),
    /// `done` is dropped if this node is not active in the epoch, or loses it first.
    Commit {
        epoch: ControllerEpoch,
        batch: Bytes,
        done: oneshot::Sender<()>,
    },
    Resign,
    Timer,
}

pub(super) struct Driver<H: Host> {
    shared: Rc<Shared<H>>,
    log: Log<H>,
    /// One for each call of `commit` that is under way, oldest first.
    proposals: VecDeque<Proposal>,
    announced: Option<(MetadataOffset, ControllerEpoch, Option<BrokerId>, bool)>,
}

struct Proposal {
    epoch: ControllerEpoch,
    offset: MetadataOffset,
    done: oneshot::Sender<()>,
}

impl<H: Host> Driver<H> {
    pub(super) fn new(shared: Rc<Shared<H>>, log: Log<H>) -> Self {
        Self { shared, log, proposals: VecDeque::new(), announced: None }
    }

    pub(super) async fn run(mut self, mut inbox: mpsc::Receiver<Event>) {
        while let Some(event) = self.next_event(&mut inbox).await {
            let outcome = async {
                self.handle(event)?;
                self.settle().await
            };
            if let Err(error) = outcome.await {
                return self.fail(error);
            }
        }
    }

    async fn next_event(&self, inbox: &mut mpsc::Receiver<Event>) -> Option<Event> {
        let host = &self.shared.host;
        let deadline = self.shared.voter.borrow().deadline();
        match deadline {
            None => inbox.next().await,
            Some(deadline) if deadline <= host.now() => Some(Event::Timer),
            Some(deadline) => {
                let timer = async {
                    host.sleep_until(deadline).await;
                    Some(Event::Timer)
                };
                or(inbox.next(), timer).await
            }
        }
    }

    fn handle(&mut self, event: Event) -> Result<(), DiskError> {
        let (mut voter, now) = (self.shared.voter.borrow_mut(), self.shared.host.now());
        match event {
            Event::Received(node_id, message) => voter.handle_message(node_id, message, now),
            Event::Connected(node_id) => voter.handle_connected(node_id, now),
            Event::Gone(node_id) => voter.handle_gone(node_id, now),
            Event::Found(node_id, address) => voter.handle_found(node_id, address),
            Event::Superseded(node_id) => {
                let problem = format!(
                    "node {node_id} knows of a quorum that has replaced this one by a rescue; \
                     move the file's directory away and start this node again, and it joins that"
                );
                return Err(DiskError::Foreign { path: self.log.path().to_owned(), problem });
            }
            Event::Request(change, reply) => _ = reply.send(voter.request(change, now)),
            Event::Commit { epoch, batch, done } => {
                if let Some(offset) = voter.propose(epoch, batch) {
                    self.proposals.push_back(Proposal { epoch, offset, done });
                }
            }
            Event::Resign => voter.resign(now),
            Event::Timer => voter.handle_timer(now),
        }
        Ok(())
    }

    /// Writes and sends until the voter has nothing left to do.
    pub(super) async fn settle(&mut self) -> Result<(), DiskError> {
        let shared = Rc::clone(&self.shared);
        loop {
            let write = shared.voter.borrow_mut().poll_write(shared.host.now());
            let write = write.map_err(|error| DiskError::damaged(self.log.path(), error))?;
            let contacts = shared.voter.borrow_mut().take_contacts();
            contacts.into_iter().for_each(|contacts| links::call(&shared, contacts));
            for (node_id, message) in shared.voter.borrow_mut().take_messages() {
                shared.links.send(node_id, message);
            }
            self.announce();
            match write {
                Some(write) => self.log.write(write).await?,
                None if self.should_compact() => {
                    let kept_bytes = shared.config.snapshot_interval_bytes / 2;
                    let write = shared.voter.borrow_mut().compact(kept_bytes);
                    self.log.write(write).await?;
                }
                None => return Ok(()),
            }
        }
    }

    /// Prefers a moment when no commit would have to wait for it.
    fn should_compact(&self) -> bool {
        let due = self.log.checkpoints_due(self.shared.config.snapshot_interval_bytes);
        due > 1 || due == 1 && self.shared.voter.borrow().has_applied_all()
    }

    /// Wakes those who wait for a commit or for a change of the view.
    fn announce(&mut self) {
        let view = self.shared.voter.borrow().view();
        let summary = (view.offset, view.epoch, view.leader, view.is_active);
        let before = self.announced.replace(summary);
        if before == Some(summary) {
            return;
        }
        if let Some(leader) = view.leader
            && before.is_none_or(|(_, epoch, known, _)| (epoch, known) != (view.epoch, view.leader))
        {
            tracing::info!("Node {leader} leads the metadata quorum in epoch {}", view.epoch);
        }
        let leads = view.leader == Some(self.shared.config.node_id);
        self.proposals.retain(|proposal| leads && proposal.epoch == view.epoch);
        while let Some(proposal) = self.proposals.pop_front_if(|next| next.offset <= view.offset) {
            proposal.done.send(()).ok();
        }
        self.shared.watchers.take();
    }

    fn fail(self, error: DiskError) {
        self.shared.voter.borrow_mut().stop();
        self.shared.links.close();
        self.shared.failure.replace(Some(error));
        self.shared.watchers.take();
    }
}
