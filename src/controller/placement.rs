//! Chooses the brokers for new partitions, or checks the ones that a request chose.

use std::collections::BTreeMap;

use protocol::{BrokerId, ErrorCode, LeaderEpoch};

use super::refusal::{Outcome, Refusal};
use crate::metadata::{Image, Partition};

/// Bounds the image, of which every broker holds all.
pub(super) const CLUSTER_PARTITIONS_MAX: usize = 1_000_000;

/// What the brokers hold, counting what the request at hand has added so far.
pub(super) struct Placement {
    loads: Loads,
    partitions: usize,
}

/// Has an entry for each registered broker.
struct Loads(BTreeMap<BrokerId, Load>);

#[derive(Clone, Copy, Default)]
struct Load {
    replicas: usize,
    leaders: usize,
}

impl Placement {
    pub fn new(image: &Image) -> Self {
        let partitions = image.topics().flat_map(|topic| &topic.partitions);
        Self {
            loads: Loads::new(image.brokers().map(|broker| broker.id), partitions),
            partitions: image.topics().map(|topic| topic.partitions.len()).sum(),
        }
    }

    /// Places `count` partitions of a topic that has `existing` ones.
    ///
    /// Evenness within the topic comes first, and the brokers' totals break ties. By totals
    /// alone, a new broker would get the whole of the next topic, and all of its traffic.
    pub fn place(
        &mut self,
        existing: &[Partition],
        count: usize,
        factor: usize,
    ) -> Outcome<Vec<Partition>> {
        let mut brokers: Vec<_> = self.loads.0.keys().copied().collect();
        if !(1..=brokers.len()).contains(&factor) {
            let message = format!(
                "A replication factor of {factor} cannot be reached: {} broker(s) are registered.",
                brokers.len()
            );
            return Err(Refusal::new(ErrorCode::INVALID_REPLICATION_FACTOR, message));
        }
        self.reserve(count)?;
        let mut in_topic = Loads::new(brokers.iter().copied(), existing);
        let partitions = (0..count).map(|_| {
            let loads = |id: &BrokerId| (in_topic.0[id], self.loads.0[id]);
            brokers.sort_by_key(|id| {
                let (topic, total) = loads(id);
                (topic.leaders, topic.replicas, total.leaders, total.replicas, *id)
            });
            brokers[1..].sort_by_key(|id| {
                let (topic, total) = loads(id);
                (topic.replicas, total.replicas, *id)
            });
            let partition = new_partition(&brokers[..factor]);
            in_topic.add(&partition);
            self.loads.add(&partition);
            partition
        });
        Ok(partitions.collect())
    }

    /// Takes a list of replicas for each partition. All must have `factor` of them.
    pub fn assign(
        &mut self,
        assignments: &[&[BrokerId]],
        factor: usize,
    ) -> Outcome<Vec<Partition>> {
        assignments.iter().try_for_each(|replicas| self.check(replicas, factor))?;
        self.reserve(assignments.len())?;
        let partitions = assignments.iter().map(|replicas| new_partition(replicas));
        Ok(partitions.inspect(|partition| self.loads.add(partition)).collect())
    }

    fn check(&self, replicas: &[BrokerId], factor: usize) -> Outcome {
        let refuse = |what| Err(Refusal::invalid_assignment(format!("The assignment has {what}.")));
        for (position, id) in replicas.iter().enumerate() {
            if !self.loads.0.contains_key(id) {
                return refuse(format!("broker {id}, which is not registered"));
            }
            if replicas[..position].contains(id) {
                return refuse(format!("broker {id} twice in one partition"));
            }
        }
        match replicas.len() {
            0 => refuse("a partition without replicas".into()),
            count if count == factor => Ok(()),
            count => refuse(format!("a partition with {count} replica(s); others have {factor}")),
        }
    }

    fn reserve(&mut self, count: usize) -> Outcome {
        if self.partitions + count > CLUSTER_PARTITIONS_MAX {
            let message =
                format!("A cluster may have at most {CLUSTER_PARTITIONS_MAX} partitions.");
            return Err(Refusal::new(ErrorCode::POLICY_VIOLATION, message));
        }
        self.partitions += count;
        Ok(())
    }
}

impl Loads {
    fn new<'a>(
        brokers: impl Iterator<Item = BrokerId>,
        partitions: impl IntoIterator<Item = &'a Partition>,
    ) -> Self {
        let mut loads = Self(brokers.map(|id| (id, Load::default())).collect());
        partitions.into_iter().for_each(|partition| loads.add(partition));
        loads
    }

    /// Counts the preferred leader, since leadership returns there.
    fn add(&mut self, partition: &Partition) {
        for (position, id) in partition.replicas.iter().enumerate() {
            if let Some(load) = self.0.get_mut(id) {
                load.replicas += 1;
                load.leaders += usize::from(position == 0);
            }
        }
    }
}

fn new_partition(replicas: &[BrokerId]) -> Partition {
    Partition {
        replicas: replicas.to_vec(),
        isr: replicas.to_vec(),
        leader: replicas[0],
        leader_epoch: LeaderEpoch(0),
        ..Partition::default()
    }
}
