//! A shard's side of moving a partition, to another shard or to another directory.
//!
//! The control thread sends an [`Order`]. The shard does all that is slow while it serves the
//! partition, and says that it is ready. The control thread then keeps every other change away and
//! lets it go on: it holds the partition's requests back, waits for the writes in flight, and has a
//! new partition take over.

mod forward;
mod to_directory;
mod to_shard;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

pub(super) use forward::Forwarding;
use futures_channel::{mpsc, oneshot};
use protocol::ErrorCode;
pub(crate) use to_directory::FutureReplica;
pub(super) use to_shard::Parcel;

use super::message::ControlMessage;
use super::partition::Moving;
use super::shard::Shard;
use super::view::ShardId;
use crate::host::Host;
use crate::metadata::PartitionId;

/// What every shard knows of the moves on its broker.
#[derive(Clone, Default)]
pub(crate) struct Moves {
    /// How many have been completed.
    pub(crate) shard_moves: u64,
    pub(crate) directory_moves: u64,
    /// The partitions whose shards an operator has chosen.
    pub(crate) pinned: BTreeSet<PartitionId>,
    pub(crate) futures: BTreeMap<PartitionId, Arc<FutureReplica>>,
    /// Places in `log.dirs`.
    pub(crate) draining: BTreeSet<usize>,
}

/// What an operator asks for. Directories are places in `log.dirs`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Wish {
    /// None leaves the choice to the broker again.
    Shard(PartitionId, Option<usize>),
    Directory(PartitionId, usize),
    Drain(usize, bool),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum MoveError {
    #[error("This broker has no usable replica of the partition.")]
    NotHere,
    #[error("The broker's shards are numbered from 0 to {last}.")]
    NoSuchShard { last: usize },
    #[error("The partition's coordinator runs here. It can change shards only as a follower.")]
    Coordinates,
    #[error("The partition is already being moved.")]
    IsMoving,
    #[error("The partition's writes did not end in time. Nothing has changed; try again.")]
    Busy,
    #[error("The move has been called off.")]
    CalledOff,
    #[error("The directory is full or offline.")]
    Unusable,
    #[error("The directory has too little room for the partition.")]
    NoRoom,
    #[error("The directory is cordoned or being drained.")]
    Cordoned,
    #[error("No other directory takes new replicas.")]
    NowhereToGo,
    #[error("The disk has failed: {0}.")]
    Disk(String),
    #[error("The broker is stopping.")]
    Stopping,
}

impl MoveError {
    pub(crate) fn code(&self) -> ErrorCode {
        match self {
            Self::NotHere => ErrorCode::REPLICA_NOT_AVAILABLE,
            Self::NoSuchShard { .. } | Self::Coordinates | Self::NowhereToGo => {
                ErrorCode::INVALID_REQUEST
            }
            Self::IsMoving | Self::CalledOff => ErrorCode::REASSIGNMENT_IN_PROGRESS,
            Self::Busy => ErrorCode::REQUEST_TIMED_OUT,
            Self::Unusable | Self::NoRoom | Self::Disk(_) => ErrorCode::KAFKA_STORAGE_ERROR,
            Self::Cordoned => ErrorCode::INVALID_REPLICA_ASSIGNMENT,
            Self::Stopping => ErrorCode::BROKER_NOT_AVAILABLE,
        }
    }
}

pub(super) struct Order {
    pub(super) partition: PartitionId,
    pub(super) destination: Destination,
    /// Never holds more than two.
    pub(super) steps: mpsc::UnboundedSender<Step>,
}

#[derive(Clone)]
pub(super) enum Destination {
    Shard(ShardId),
    Directory(Arc<FutureReplica>),
}

pub(super) enum Step {
    /// From the answer until the next step, nothing else may change the broker's partitions.
    Ready(oneshot::Sender<()>),
    /// The partition is served as before, and will be ready again.
    Postponed,
    Ended(Result<(), MoveError>),
}

impl Order {
    async fn ready(&self) -> Result<(), MoveError> {
        let (go, answer) = oneshot::channel();
        self.tell(Step::Ready(go));
        answer.await.map_err(|_| MoveError::CalledOff)
    }

    fn tell(&self, step: Step) {
        _ = self.steps.unbounded_send(step);
    }
}

impl<H: Host> Shard<H> {
    /// A move to a shard is answered once it is over, and the rest once they are accepted.
    pub(crate) async fn wish(&self, wish: Wish) -> Result<(), MoveError> {
        let answer = self.mailboxes.ask_control(|reply| ControlMessage::Wish(wish, reply)).await;
        answer.unwrap_or(Err(MoveError::Stopping))
    }

    pub(super) async fn carry_out(self: Rc<Self>, order: Order) {
        let result = async {
            let partition = self.partition(order.partition).map_err(|_| MoveError::NotHere)?;
            let moving = Moving::begin(partition)?;
            match &order.destination {
                Destination::Shard(to) => self.move_to_shard(&moving, *to, &order).await,
                Destination::Directory(to) => self.move_to_directory(&moving, to, &order).await,
            }
        };
        order.tell(Step::Ended(Box::pin(result).await));
    }
}
