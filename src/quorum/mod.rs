//! Where metadata records are agreed and kept.
//!
//! The controller sees only [`Quorum`]. [`Raft`] is the store that is embedded in the nodes, and
//! [`Ensemble`] the one in ZooKeeper.

mod embedded;
mod ensemble;
mod store;
mod voters;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use embedded::{MetadataCopy, Raft, RaftConfig, Rank, Rescue, Seed, dump_for, found};
pub(crate) use ensemble::{Ensemble, founding, replay};
use protocol::{BrokerId, DecodeError, ErrorCode, Offset, Reader, Uuid, Wire, Writer};
pub(crate) use store::Store;
pub(crate) use voters::{Identity, Refusal, Roll, VoterChange};

use crate::metadata::{Image, Record};
use crate::peer::Address;

/// One node's handle on the metadata log, for the control thread alone.
pub(crate) trait Quorum: Clone + 'static {
    /// How things stand now. This is cheap.
    fn view(&self) -> QuorumView;

    /// Ends at the first change of the view after the call.
    fn changed(&self) -> impl Future<Output = ()> + 'static + use<Self>;

    /// Commits all of the records or none, and returns once they are synced on a majority and
    /// visible in the view. Dropping the future does not withdraw them.
    async fn commit(&self, epoch: ControllerEpoch, records: Vec<Record>) -> Result<(), NotLeader>;

    /// The committed batches that follow `offset`, and the offset that they lead to: as many as
    /// fit in `bytes_max`, but at least one if there is any. None if they have been trimmed, or
    /// if this node has not reached `offset`.
    fn records_after(
        &self,
        offset: MetadataOffset,
        bytes_max: usize,
    ) -> Option<(Vec<Record>, MetadataOffset)>;

    /// Only the leader knows how far the others are.
    fn describe(&self) -> QuorumDescription;

    /// Hands the leadership to another node, if this one has it and there is one. Returns when
    /// that is done or a short time has passed.
    async fn resign(&self);

    fn roll(&self) -> Roll {
        Roll::default()
    }

    /// Returns once the change is committed, or has not become possible within `patience`.
    async fn change_voters(
        &self,
        _change: VoterChange,
        _patience: Duration,
    ) -> Result<Result<(), Refusal>, NotLeader> {
        let message = "This cluster keeps its metadata in ZooKeeper, and has no voters of its own.";
        Ok(Err(Refusal::new(ErrorCode::UNSUPPORTED_VERSION, message)))
    }
}

#[derive(Clone)]
pub(crate) struct QuorumView {
    /// All that this node knows to be committed.
    pub(crate) image: Arc<Image>,
    /// How far into the log the image is.
    pub(crate) offset: MetadataOffset,
    pub(crate) epoch: ControllerEpoch,
    pub(crate) leader: Option<BrokerId>,
    /// This node leads, and has applied everything of earlier epochs. Once that ends, it does
    /// not return in the same epoch.
    pub(crate) is_active: bool,
}

/// This node is not, or no longer, active in that epoch. Another may yet commit the records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this node is not the active controller")]
pub(crate) struct NotLeader;

/// A batch's position in the metadata log, from 1. Some positions hold no records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MetadataOffset(pub(crate) u64);

/// Rises with each election, and has at most one leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ControllerEpoch(pub(crate) i32);

macro_rules! transparent {
    ($($newtype:ty),*) => {$(
        impl Wire for $newtype {
            fn write(&self, writer: &mut Writer<'_>) {
                writer.write(&self.0);
            }

            fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
                reader.read().map(Self)
            }
        }

        impl fmt::Display for $newtype {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

transparent!(MetadataOffset, ControllerEpoch);

protocol::message! {
    /// What DescribeQuorum reports. As there, an offset is that of the next batch, and -1 unknown.
    pub(crate) struct QuorumDescription {
        pub(crate) leader: Option<BrokerId>,
        pub(crate) epoch: ControllerEpoch,
        pub(crate) high_watermark: Offset,
        pub(crate) voters: Vec<MemberDescription>,
        pub(crate) learners: Vec<MemberDescription>,
    }

    pub(crate) struct MemberDescription {
        pub(crate) node_id: BrokerId,
        pub(crate) directory_id: Uuid,
        pub(crate) log_end_offset: Offset,
        pub(crate) last_fetch_ms: i64,
        pub(crate) last_caught_up_ms: i64,
        /// None for a quorum of one that has no controller listener.
        pub(crate) endpoint: Option<Address>,
        /// The highest `shardlog.version` that it knows, or 0 until it has been heard.
        pub(crate) version_max: i16 [tag 0],
    }
}
