//! The two stores as one type, so that all that is generic over [`Quorum`] is compiled once.

use std::time::Duration;

use futures_util::future::Either;

use super::{
    ControllerEpoch, Ensemble, MetadataOffset, NotLeader, Quorum, QuorumDescription, QuorumView,
    Raft, Refusal, Roll, VoterChange,
};
use crate::host::Host;
use crate::metadata::Record;

#[derive(Clone)]
pub(crate) enum Store<H: Host> {
    Embedded(Raft<H>),
    ZooKeeper(Ensemble<H>),
}

macro_rules! either {
    ($store:expr, $quorum:ident => $call:expr) => {
        match $store {
            Store::Embedded($quorum) => $call,
            Store::ZooKeeper($quorum) => $call,
        }
    };
}

impl<H: Host> Quorum for Store<H> {
    fn view(&self) -> QuorumView {
        either!(self, quorum => quorum.view())
    }

    fn changed(&self) -> impl Future<Output = ()> + 'static + use<H> {
        match self {
            Self::Embedded(raft) => Either::Left(raft.changed()),
            Self::ZooKeeper(ensemble) => Either::Right(ensemble.changed()),
        }
    }

    async fn commit(&self, epoch: ControllerEpoch, records: Vec<Record>) -> Result<(), NotLeader> {
        either!(self, quorum => quorum.commit(epoch, records).await)
    }

    fn records_after(
        &self,
        offset: MetadataOffset,
        bytes_max: usize,
    ) -> Option<(Vec<Record>, MetadataOffset)> {
        either!(self, quorum => quorum.records_after(offset, bytes_max))
    }

    fn describe(&self) -> QuorumDescription {
        either!(self, quorum => quorum.describe())
    }

    async fn resign(&self) {
        either!(self, quorum => quorum.resign().await);
    }

    fn roll(&self) -> Roll {
        either!(self, quorum => quorum.roll())
    }

    async fn change_voters(
        &self,
        change: VoterChange,
        patience: Duration,
    ) -> Result<Result<(), Refusal>, NotLeader> {
        either!(self, quorum => quorum.change_voters(change, patience).await)
    }
}
