//! All that crosses between a broker's threads.
//!
//! A full mailbox makes the sender wait, which for a request stops its connection's reading.
//! Replies go through the one-shot slot in each message, so they never wait for room.

use std::ops::Range;
use std::sync::atomic::{AtomicI32, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_channel::oneshot;
use protocol::messages::describe_producers::ProducerState;
use protocol::progress::TopicOffsets;
use protocol::records::Batch;
use protocol::{BrokerEpoch, ErrorCode, Str};
use shards::mailbox::{self, Receiver, Sender};
use status::Health;

use super::census::{Census, Outlook};
use super::disks::Disks;
use super::load::ShardLoad;
use super::moves::{MoveError, Order, Parcel, Wish};
use super::partition::{Answer, Damage, Produced, Query, Read, ReadItem, Reading, Writing};
use super::progress::{Findings, Inquiries};
use super::reconcile::{Change, Outcome};
use super::scatter::{self, Refusable};
use super::throttle::Throttles;
use super::view::{ShardId, Target, View};
use crate::controller::{AdminRequest, AdminResponse, Payer, Proposal};
use crate::coordinator::AnyCall;
use crate::metadata::{Image, PartitionId};
use crate::quorum::{QuorumDescription, Refusal, VoterChange};
use crate::quota::Ledger;

const MAILBOX_MESSAGES: usize = 1024;

/// One shard's part of a request, and the slot for an answer to each item, in the same order.
pub(super) struct Part<I, O> {
    pub(super) items: Vec<(PartitionId, I)>,
    pub(super) reply: oneshot::Sender<Vec<O>>,
}

/// To a shard. `F` is an open file.
pub(super) enum Message<F> {
    /// The sender's budget pays for the batches until the reply.
    Produce(Writing, Part<Batch, Produced>),
    /// To the coordinator of this partition. As many as a connection's one request names.
    Coordinate(PartitionId, Box<dyn AnyCall>),
    /// At most one for each connection.
    DescribeProducers(Part<(), Result<Vec<ProducerState>, ErrorCode>>),
    /// At most one for each connection.
    Read(Reading, Part<ReadItem, Read<F>>),
    /// At most one for each connection, and one of the control thread.
    Query(Part<Query, Answer>),
    /// At most one for each connection, and one of the control thread.
    Load(oneshot::Sender<ShardLoad>),
    /// At most one for each connection and each shard.
    HighWatermarks(Arc<[Str]>, oneshot::Sender<Vec<TopicOffsets>>),
    /// These two are from the thread that gathers snapshots, and not sent to a shard that is stuck.
    Census(oneshot::Sender<Box<Census>>),
    Inquire(Inquiries, oneshot::Sender<Findings>),
    /// From the partition's last shard. A broker has at most one on its way.
    Adopt(Box<Parcel>),
    /// From the control thread, which sends the next only after the reply. So are the rest.
    Reconcile(Part<Change, Outcome>),
    Publish(Arc<View>, BrokerEpoch, oneshot::Sender<()>),
    Move(Order),
    /// To the shard that a partition has left, once every shard routes by the new view.
    EndForwarding(oneshot::Sender<()>),
    /// A reply shows that the shard is not stuck, and says whether its writes get anywhere.
    Ping(oneshot::Sender<bool>),
    /// Ends every role and syncs every log. Where that fails, the directory is offline.
    Close(oneshot::Sender<()>),
    Exit,
}

/// To the control thread.
pub(super) enum ControlMessage {
    /// At most one of these for each connection.
    Admin((AdminRequest, Option<Payer>), oneshot::Sender<AdminResponse>),
    ProducerIds(oneshot::Sender<Range<i64>>),
    DescribeQuorum(oneshot::Sender<QuorumDescription>),
    Balance(super::Errand, oneshot::Sender<protocol::balance::Balance>),
    ChangeVoters(VoterChange, Duration, oneshot::Sender<Result<(), Refusal>>),
    Wish(Wish, oneshot::Sender<Result<(), MoveError>>),
    /// At most one for each partition and partition epoch.
    Propose(Proposal),
    /// At most one for each directory. [`Disks`] says which, and why.
    DirectoryFailed,
    /// At most two for each log.
    Damaged(PartitionId, Damage),
    /// At most one.
    Outlook(oneshot::Sender<Outlook>),
    Stop,
}

/// The sending ends of all of a broker's mailboxes.
pub(crate) struct Mailboxes<F> {
    pub(super) shards: Vec<Sender<Message<F>>>,
    pub(super) control: Sender<ControlMessage>,
    /// The id of the controller that ZooKeeper names, or -1.
    pub(super) elected: AtomicI32,
    /// As the shards have it, for the acceptor.
    pub(crate) image: Arc<Mutex<Image>>,
    /// Counted by the acceptor.
    pub(crate) refused_connections: Arc<AtomicU64>,
    /// What clients have spent of their quotas.
    pub(super) ledger: Ledger,
    pub(super) disks: Arc<Disks>,
    pub(super) throttles: Throttles,
    pub(super) health: Health,
}

/// The receiving ends: the control thread's, and each shard's in order.
pub(crate) struct Receivers<F> {
    pub(crate) control: ControlInbox,
    pub(crate) shards: Vec<ShardInbox<F>>,
}

pub(crate) struct ControlInbox(pub(super) Receiver<ControlMessage>);

pub(crate) struct ShardInbox<F>(pub(super) ShardId, pub(super) Receiver<Message<F>>);

impl<F> Mailboxes<F> {
    pub(crate) fn new(
        shard_count: usize,
        disks: Arc<Disks>,
        health: Health,
    ) -> (Arc<Self>, Receivers<F>) {
        let (control, control_inbox) = mailbox::new(MAILBOX_MESSAGES);
        let new_shard = |index| {
            let (sender, receiver) = mailbox::new(MAILBOX_MESSAGES);
            (sender, ShardInbox(ShardId(index), receiver))
        };
        let (shards, inboxes) = (0..shard_count).map(new_shard).unzip();
        (
            Arc::new(Self {
                elected: AtomicI32::new(-1),
                image: Arc::default(),
                refused_connections: Arc::default(),
                ledger: Ledger::default(),
                shards,
                control,
                throttles: Throttles::default(),
                disks,
                health,
            }),
            Receivers { control: ControlInbox(control_inbox), shards: inboxes },
        )
    }

    /// Asks the broker to stop cleanly.
    pub(crate) async fn stop(&self) {
        self.control.send(ControlMessage::Stop).await;
    }

    /// Sends every shard a message and gathers the replies. A shard that has exited gives none.
    pub(super) async fn ask_all<T>(
        &self,
        message: impl Fn(oneshot::Sender<T>) -> Message<F>,
    ) -> Vec<Option<T>> {
        let ask = async |shard: &Sender<Message<F>>| {
            let (reply, answer) = oneshot::channel();
            shard.send(message(reply)).await;
            answer.await.ok()
        };
        futures_util::future::join_all(self.shards.iter().map(ask)).await
    }

    /// Sends each owner its part, and joins the answers in the order of the items.
    pub(super) async fn ask_owners<I, O: Refusable>(
        &self,
        items: impl IntoIterator<Item = (Target, I)>,
        message: fn(Part<I, O>) -> Message<F>,
    ) -> Vec<O> {
        let (parts, joined) = scatter::split(items.into_iter().map(Ok));
        for (owner, part) in parts {
            self.shards[owner.0].send(message(part)).await;
        }
        joined.answers().await
    }

    /// Asks the control thread. None means that it has no answer, or has stopped.
    pub(super) async fn ask_control<T>(
        &self,
        message: impl FnOnce(oneshot::Sender<T>) -> ControlMessage,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.control.send(message(reply)).await;
        answer.await.ok()
    }
}
