//! What a registered broker keeps telling the controller: that it lives, what its leaders propose,
//! and at last that it is leaving.

use std::time::Duration;

use protocol::BrokerId;

use super::Fatal;
use super::broker::Broker;
use super::calls::Call;
use super::layout::Faults;
use crate::controller::{Heartbeat, Intent, LogEnd, Proposal, Proposals};
use crate::host::{Host, timeout};
use crate::metadata::{BrokerStatus, Image};
use crate::node::message::Message;
use crate::node::partition::{Answer, Query, Question};
use crate::quorum::Quorum;

impl<H: Host, Q: Quorum> Broker<H, Q> {
    pub(super) async fn send_heartbeats(&self) -> Result<(), Fatal> {
        loop {
            let (offset, intent) = (self.applied.borrow().offset, self.intent.get());
            let faults = self.applied.borrow().faults.clone();
            // A broker with a stuck shard or disk goes silent, and so loses its leaderships.
            if self.mailboxes.ask_all(Message::Ping).await.contains(&Some(false)) {
                tracing::warn!("a write to the disk does not end, so no heartbeat is sent");
            } else {
                // A refusal may come from a deposed controller. The metadata says what is true.
                self.heartbeat().await?;
            }
            let has_news = || {
                let applied = self.applied.borrow();
                let is_awaited = !applied.leaderless.is_empty()
                    || !applied.faults.offline.is_empty()
                    || self.status() != Some(BrokerStatus::Active);
                is_awaited && applied.offset != offset
                    || applied.faults != faults
                    || self.intent.get() != intent
            };
            timeout(&self.host, self.settings.heartbeat_interval, self.until(has_news)).await;
        }
    }

    /// Delivers each proposal until the metadata shows that it is settled. An answer is not enough:
    /// a deposed controller that has not seen a proposal's epochs drops it without a trace.
    pub(super) async fn send_proposals(&self) -> Result<(), Fatal> {
        let mut proposals = Vec::new();
        loop {
            let has_new = || !self.proposals.borrow().is_empty();
            let patience = if proposals.is_empty() { Duration::MAX } else { self.link.patience() };
            timeout(&self.host, patience, self.until(has_new)).await;
            // A shard acts on a new topic a moment before it counts as applied, so those that have
            // not been sent yet are all kept.
            proposals.retain(|Proposal { partition, partition_epoch, .. }| {
                let applied = self.applied.borrow();
                applied
                    .image
                    .partition(*partition)
                    .is_some_and(|now| now.partition_epoch <= *partition_epoch)
            });
            proposals.append(&mut self.proposals.borrow_mut());
            if !proposals.is_empty() {
                let (id, epoch) = (self.settings.node_id, self.epoch.get());
                self.link
                    .call(&Call::Propose(Proposals { id, epoch, proposals: proposals.clone() }))
                    .await?;
            }
        }
    }

    /// Hands every leadership over, and has the controller fence this broker. Without a controller
    /// there is nothing to wait for: the others will find the process gone.
    pub(super) async fn leave(&self) {
        let (id, patience) = (self.settings.node_id, self.link.patience());
        let is_serving = || self.status() == Some(BrokerStatus::Active);
        if self.settings.controlled_shutdown && may_hand_over(&self.applied.borrow().image, id) {
            self.intent.set(Intent::HandOver);
            self.notify();
            if timeout(&self.host, patience, self.until(|| !is_serving())).await.is_none() {
                return tracing::warn!("no controller answers, so leaderships are not handed over");
            }
            let handed_over = self.until(|| !may_hand_over(&self.applied.borrow().image, id));
            if timeout(&self.host, self.settings.session_timeout, handed_over).await.is_none() {
                tracing::warn!("some successors have not caught up; stopping all the same");
            }
        }
        self.intent.set(Intent::Stop);
        let fenced = async {
            _ = self.heartbeat().await;
            self.until(|| self.status().is_none_or(|it| it == BrokerStatus::Fenced)).await;
        };
        timeout(&self.host, patience, fenced).await;
    }

    async fn heartbeat(&self) -> Result<(), Fatal> {
        let (leaderless, Faults { offline, damaged, restored, .. }) = {
            let applied = self.applied.borrow();
            (applied.leaderless.clone(), applied.faults.clone())
        };
        let queries = leaderless.iter().map(|&(target, leader_epoch)| {
            (target, Query { leader_epoch, question: Question::Extent })
        });
        let extents: Vec<Answer> = self.mailboxes.ask_owners(queries, Message::Query).await;
        let logs =
            leaderless.iter().zip(extents).filter_map(|(&(target, leader_epoch), extent)| {
                let (last_epoch, end_offset) =
                    extent.map(|end| (end.leader_epoch, end.offset)).ok()?;
                Some(LogEnd { partition: target.partition, leader_epoch, last_epoch, end_offset })
            });
        let (id, epoch, intent) = (self.settings.node_id, self.epoch.get(), self.intent.get());
        let heartbeat =
            Heartbeat { id, epoch, intent, offline, damaged, restored, logs: logs.collect() };
        self.link.call(&Call::Heartbeat(heartbeat)).await.map(drop)
    }
}

/// Whether the broker leads a partition that an active in-sync replica could take over.
fn may_hand_over(image: &Image, id: BrokerId) -> bool {
    let is_successor = |&other: &BrokerId| {
        other != id
            && image.broker(other).is_some_and(|broker| broker.status == BrokerStatus::Active)
    };
    let mut partitions = image.topics().flat_map(|topic| &topic.partitions);
    partitions.any(|partition| partition.leader == id && partition.isr.iter().any(is_successor))
}
