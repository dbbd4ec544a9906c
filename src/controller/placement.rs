//! Chooses the brokers for new partitions, or checks the ones that a request chose.

use std::collections::BTreeMap;

use protocol::balance::Standing;
use protocol::{BrokerId, ErrorCode};

use super::leadership::{min_isr, status};
use super::refusal::{Outcome, Refusal};
use super::standing::is_drained;
use crate::config::{Overrides, Settings};
use crate::metadata::{Broker, BrokerStatus, Image, Partition};

/// Bounds the image, of which every broker holds all.
pub(super) const CLUSTER_PARTITIONS_MAX: usize = 1_000_000;

/// What the brokers hold, counting what the request at hand has added so far.
pub(super) struct Placement<'a> {
    image: &'a Image,
    settings: &'a Settings,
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

impl<'a> Placement<'a> {
    pub fn new(image: &'a Image, settings: &'a Settings) -> Self {
        Self {
            image,
            settings,
            loads: Loads::new(image, image.topics().flat_map(|topic| &topic.partitions)),
            partitions: image.topics().map(|topic| topic.partitions.len()).sum(),
        }
    }

    /// Places `count` partitions of a topic that has `existing` ones. As in Kafka, a fenced broker
    /// is expected back and may follow, but one that is shutting down or leaving gets nothing.
    pub fn place(
        &mut self,
        configs: &Overrides,
        existing: &[Partition],
        count: usize,
        factor: usize,
    ) -> Outcome<Vec<Partition>> {
        let brokers = self.image.brokers().filter(|it| it.status != BrokerStatus::ShuttingDown);
        let brokers: Vec<_> = brokers.filter(|it| it.standing != Standing::Leaving).collect();
        let unreachable = |why: String| {
            let message = format!("A replication factor of {factor} cannot be reached: {why}.");
            Err(Refusal::new(ErrorCode::INVALID_REPLICATION_FACTOR, message))
        };
        if !(1..=brokers.len()).contains(&factor) {
            return unreachable(format!("{} broker(s) can take replicas", brokers.len()));
        }
        if brokers.iter().all(|broker| broker.status == BrokerStatus::Fenced) {
            return unreachable("all brokers are fenced".into());
        }
        self.reserve(count)?;
        let mut in_topic = Loads::new(self.image, existing);
        let partitions = (0..count).map(|_| {
            let partition = self.add(configs, &self.choose(brokers.clone(), &in_topic, factor));
            in_topic.add(&partition);
            partition
        });
        Ok(partitions.collect())
    }

    /// Takes a list of replicas for each partition. All must have `factor` of them.
    pub fn assign(
        &mut self,
        configs: &Overrides,
        assignments: &[&[BrokerId]],
        factor: usize,
    ) -> Outcome<Vec<Partition>> {
        assignments.iter().try_for_each(|replicas| self.check(replicas, factor))?;
        self.reserve(assignments.len())?;
        let partitions = assignments.iter().map(|replicas| self.add(configs, replicas));
        Ok(partitions.map(|partition| Partition { is_pinned: true, ..partition }).collect())
    }

    /// One partition's replicas. Spreading them over racks comes first, then sparing the fenced,
    /// then evenness within the topic, and the brokers' totals break ties. By totals alone, a new
    /// broker would get the whole of the next topic, and all of its traffic.
    fn choose(&self, mut spare: Vec<&Broker>, in_topic: &Loads, factor: usize) -> Vec<BrokerId> {
        let mut replicas = Vec::with_capacity(factor);
        let mut in_rack = BTreeMap::<_, usize>::new();
        while replicas.len() < factor {
            let rank = |broker: &Broker| {
                let (topic, total) = (in_topic.0[&broker.id], self.loads.0[&broker.id]);
                let load = match replicas.len() {
                    0 => [topic.leaders, topic.replicas, total.leaders, total.replicas],
                    _ => [topic.replicas, total.replicas, 0, 0],
                };
                (in_rack.get(&broker.rack).copied(), broker.status == BrokerStatus::Fenced, load)
            };
            let Some(best) = (0..spare.len()).min_by_key(|&index| rank(spare[index])) else {
                break;
            };
            let broker = spare.remove(best);
            *in_rack.entry(&broker.rack).or_default() += 1;
            replicas.push(broker.id);
        }
        replicas
    }

    fn add(&mut self, configs: &Overrides, replicas: &[BrokerId]) -> Partition {
        let isr: Vec<_> = replicas.iter().copied().filter(|&id| self.is_active(id)).collect();
        let leader = isr.iter().copied().min_by_key(|&id| is_drained(self.image, id));
        let partition = Partition {
            replicas: replicas.to_vec(),
            leader: leader.unwrap_or(BrokerId::NONE),
            isr,
            min_isr: min_isr(self.image, self.settings, configs, replicas),
            ..Partition::default()
        };
        self.loads.add(&partition);
        partition
    }

    fn is_active(&self, id: BrokerId) -> bool {
        status(self.image, id) == BrokerStatus::Active
    }

    fn check(&self, replicas: &[BrokerId], factor: usize) -> Outcome {
        check_replicas(self.image, replicas)?;
        match replicas.len() {
            count if count != factor => {
                refuse(format!("a partition with {count} replica(s); others have {factor}"))
            }
            _ if replicas.iter().any(|&id| self.is_active(id)) => Ok(()),
            _ => refuse("a partition whose brokers are all fenced or shutting down".into()),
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

/// What any list of replicas that a request gives must satisfy.
pub(super) fn check_replicas(image: &Image, replicas: &[BrokerId]) -> Outcome {
    for (position, &id) in replicas.iter().enumerate() {
        if image.broker(id).is_none() {
            return refuse(format!("broker {id}, which is not registered"));
        }
        if replicas[..position].contains(&id) {
            return refuse(format!("broker {id} twice in one partition"));
        }
    }
    if replicas.is_empty() { refuse("a partition without replicas".into()) } else { Ok(()) }
}

fn refuse(what: String) -> Outcome {
    Err(Refusal::invalid_assignment(format!("The assignment has {what}.")))
}

impl Loads {
    fn new<'a>(image: &Image, partitions: impl IntoIterator<Item = &'a Partition>) -> Self {
        let mut loads = Self(image.brokers().map(|it| (it.id, Load::default())).collect());
        partitions.into_iter().for_each(|partition| loads.add(partition));
        loads
    }

    /// Counts the preferred leader, since leadership returns there.
    fn add(&mut self, partition: &Partition) {
        for (position, id) in partition.target().enumerate() {
            if let Some(load) = self.0.get_mut(&id) {
                load.replicas += 1;
                load.leaders += usize::from(position == 0);
            }
        }
    }
}
