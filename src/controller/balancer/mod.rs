//! The balancer: from the metadata and the brokers' load to a short list of moves.
//!
//! Its aims are ranked as in [`Aim`]. Each step brings one of them closer and sets no higher one
//! back, so under a steady load the plans come to an end. It counts replicas where they are going
//! and leaders where they are preferred, and so a restart changes nothing that it looks at.

mod board;
mod describe;
mod evening;
mod observer;
mod repairs;
mod traffic;

use std::collections::BTreeSet;

use protocol::BrokerId;
use protocol::balance::Standing;

use self::board::Board;
pub(crate) use self::describe::{describe, obstacle};
pub(crate) use self::observer::{Digest, LoadReport, Observer, Outlook, Rate, Space};
use super::draft::Draft;
use super::leadership::Revision;
use super::{Controller, standing};
use crate::config::BalancerMode;
use crate::metadata::{Broker, BrokerStatus, Image, PartitionId, Record};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Plan {
    /// At most one for each partition.
    pub steps: Vec<Step>,
    /// The brokers that were leaving, and hold nothing any more.
    pub emptied: Vec<BrokerId>,
    /// The brokers that are giving something up in an earlier plan's steps.
    pub yielding: BTreeSet<BrokerId>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Step {
    pub partition: PartitionId,
    /// It is void if the partition has changed since.
    pub partition_epoch: i32,
    /// The broker that gives up its replica, or its place as the preferred leader.
    pub from: BrokerId,
    pub target: Vec<BrokerId>,
    pub aim: Aim,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Aim {
    /// Takes back a move whose new replica cannot catch up.
    CallOff,
    Decommission,
    Rebuild,
    Racks,
    DiskSpace,
    Replicas,
    Leaders,
    Traffic,
}

/// Called between small pieces of work, so that a large cluster's plan holds up nothing else.
pub(crate) trait Pace: AsyncFnMut() {}

impl<F: AsyncFnMut()> Pace for F {}

/// The same image and outlook always give the same plan.
pub(crate) async fn plan(image: &Image, outlook: &Outlook, pace: &mut impl Pace) -> Plan {
    let mut board = Board::new(image, outlook, pace).await;
    repairs::call_off(&mut board, pace).await;
    repairs::vacate(&mut board, pace).await;
    if outlook.is_steady {
        repairs::separate_racks(&mut board, pace).await;
    }
    repairs::relieve_disks(&mut board, pace).await;
    if outlook.is_steady {
        evening::replicas(&mut board, pace).await;
        evening::leaders(&mut board, pace).await;
    }
    if outlook.is_settled && board.is_still() {
        traffic::even_out(&mut board, pace).await;
    }
    board.finish()
}

impl Plan {
    /// Keeps what an operator has asked for.
    pub fn keep_orders(&mut self) {
        self.steps.retain(|step| step.aim <= Aim::Decommission);
    }
}

impl Aim {
    pub fn name(self) -> &'static str {
        match self {
            Self::CallOff => "call off",
            Self::Decommission => "decommission",
            Self::Rebuild => "rebuild",
            Self::Racks => "racks",
            Self::DiskSpace => "disk space",
            Self::Replicas => "replicas",
            Self::Leaders => "leaders",
            Self::Traffic => "traffic",
        }
    }
}

impl Controller {
    /// Starts what still makes sense of a plan for an earlier image.
    pub fn carry_out(&self, image: &Image, plan: &Plan) -> Vec<Record> {
        if image.layers(&self.settings).balancer().mode == BalancerMode::Paused {
            return Vec::new();
        }
        let mut draft = Draft::new(self, image);
        for step in &plan.steps {
            draft.revise(step.partition, |revision| take(revision, step));
        }
        for &id in &plan.emptied {
            if image.broker(id).is_some_and(|broker| broker.standing == Standing::Leaving)
                && !image.partitions().any(|(_, partition)| partition.replicas.contains(&id))
            {
                tracing::info!("broker {id} is empty, and so is unregistered");
                _ = standing::unregister(&mut draft, image, id);
            }
        }
        draft.finish()
    }
}

fn take(revision: &mut Revision, step: &Step) {
    let (old, image) = (revision.old, revision.image);
    let serves = |it: &Broker| (it.status, it.standing) == (BrokerStatus::Active, Standing::Member);
    let may_have =
        |id: &BrokerId| old.replicas.contains(id) || image.broker(*id).is_some_and(serves);
    if old.partition_epoch == step.partition_epoch && step.target.iter().all(may_have) {
        revision.retarget(&step.target);
        if !revision.new.is_moving() {
            revision.name_preferred_successor();
        }
    }
}
