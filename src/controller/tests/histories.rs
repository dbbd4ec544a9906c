//! Random histories of crashes, restarts and late or repeated calls, beside a model of which
//! replicas hold every committed record.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

const BROKERS: i32 = 4;

#[test]
fn every_history_keeps_the_invariants_and_heals() {
    for seed in 0..300 {
        let mut history = History::new(seed);
        for _ in 0..250 {
            history.step();
        }
        history.heal();
    }
}

struct History {
    seed: u64,
    random: fastrand::Rng,
    cluster: Cluster,
    /// Any of these may arrive again at any time.
    sent: Vec<Call>,
    /// By partition and broker: the replicas that lack committed records.
    lacking: BTreeSet<(PartitionId, BrokerId)>,
    /// The broker epoch that led under each leader epoch.
    led: BTreeMap<(PartitionId, LeaderEpoch), BrokerEpoch>,
}

#[derive(Clone, Debug)]
enum Call {
    Register(Registration),
    Heartbeat(Heartbeat),
    Propose(Proposals),
    Gone(BrokerId, BrokerEpoch),
    Admin(AdminRequest),
    Wait(u64),
    FailOver,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut cluster =
            Cluster::new(BROKERS, &[("leader.imbalance.check.interval.seconds", "7")]);
        cluster.add(topic("a", 3, random.i16(1..=4)));
        let (sent, lacking, led) = Default::default();
        Self { seed, random, cluster, sent, lacking, led }
    }

    fn step(&mut self) {
        let broker = self.random.i32(1..=BROKERS);
        let call = match self.random.u8(..20) {
            0..5 => self.heartbeat(broker, Intent::Serve),
            5 => {
                let intent = if self.random.bool() { Intent::HandOver } else { Intent::Stop };
                self.heartbeat(broker, intent)
            }
            6..8 => self.restart(broker),
            8 => Call::Gone(BrokerId(broker), self.cluster.epoch(broker)),
            9..14 => self.proposal(broker),
            14 => Call::Wait(self.random.u64(..6)),
            15 if self.random.bool() => Call::FailOver,
            15 => Call::Admin(elect(PREFERRED, None)),
            16 => {
                let count = self.random.choice([None, Some("1"), Some("2"), Some("3")]).unwrap();
                Call::Admin(configure(if self.random.bool() { "a" } else { "" }, MIN_ISR, count))
            }
            17 if self.seed % 2 == 1 => {
                let mut brokers = Vec::from_iter(1..=BROKERS);
                self.random.shuffle(&mut brokers);
                let target = brokers.get(..self.random.usize(1..=6));
                Call::Admin(reassignments::reassign(self.random.i32(0..3), target))
            }
            _ => self.random.choice(&self.sent).cloned().unwrap_or(Call::Wait(0)),
        };
        self.sent.push(call.clone());
        if self.random.u8(..10) > 0 {
            self.deliver(call);
        }
    }

    fn heartbeat(&mut self, broker: i32, intent: Intent) -> Call {
        let mut offline = self.partition_ids();
        offline.retain(|_| self.random.u8(..60) == 0);
        Call::Heartbeat(Heartbeat { offline, ..self.with_reports(broker, intent) })
    }

    fn with_reports(&self, broker: i32, intent: Intent) -> Heartbeat {
        let mut heartbeat = self.cluster.heartbeat(broker, intent);
        for (partition, state) in self.cluster.image.partitions() {
            if state.leader == BrokerId::NONE {
                let end_offset =
                    Offset((!self.lacking.contains(&(partition, heartbeat.id))).into());
                let (leader_epoch, last_epoch) = (state.leader_epoch, LeaderEpoch(0));
                heartbeat.logs.push(LogEnd { partition, leader_epoch, last_epoch, end_offset });
            }
        }
        heartbeat
    }

    fn restart(&mut self, broker: i32) -> Call {
        if self.random.bool() {
            self.deliver(Call::Gone(BrokerId(broker), self.cluster.epoch(broker)));
        }
        let mut registration = self.cluster.registration(broker);
        registration.broker.min_insync_replicas = self.random.i32(1..=3);
        registration.whole.retain(|_| self.random.u8(..4) > 0);
        Call::Register(registration)
    }

    fn proposal(&mut self, broker: i32) -> Call {
        let id = self.partition_ids()[self.random.usize(..3)];
        let change = match self.random.u8(..8) {
            0..4 => Change::Admit((BrokerId(broker), self.cluster.epoch(broker))),
            4 => Change::Drop(ids(&[broker, self.random.i32(1..=BROKERS)])),
            5..7 => Change::HandOff,
            _ => Change::KeepLeading,
        };
        Call::Propose(self.cluster.proposal(id, change))
    }

    fn partition_ids(&self) -> Vec<PartitionId> {
        self.cluster.image.partitions().map(|(id, _)| id).collect()
    }

    fn deliver(&mut self, call: Call) {
        let (before, cluster) = (self.cluster.image.clone(), &mut self.cluster);
        let records = match call.clone() {
            Call::Register(registration) => cluster.register(registration).records,
            Call::Heartbeat(heartbeat) => cluster.send(heartbeat).records,
            Call::Propose(proposals) => cluster.propose(proposals),
            Call::Gone(id, epoch) => {
                let records = cluster.controller.process_gone(&cluster.image, id, epoch);
                cluster.apply(records)
            }
            Call::Admin(request) => cluster.handle(request).records,
            Call::Wait(seconds) => cluster.wait(seconds),
            Call::FailOver => cluster.fail_over(),
        };
        if records.is_empty() {
            return;
        }
        let after = self.cluster.image.clone();
        for ((id, old), (_, new)) in before.partitions().zip(after.partitions()) {
            self.follow(&call, id, old, new);
            if let Some(rule) = self.broken_rule(id, old, new) {
                panic!("seed {}: {rule}\n{call:?}\nfrom {old:?}\nto {new:?}", self.seed);
            }
            // Whenever it may, the leader commits a record that only the in-sync replicas get.
            if new.isr.len() as i32 >= new.min_isr {
                let others = new.replicas.iter().filter(|it| !new.isr.contains(it));
                self.lacking.extend(others.map(|&broker| (id, broker)));
            }
        }
    }

    /// What the call, now that it has had an effect, says of the logs.
    fn follow(&mut self, call: &Call, id: PartitionId, old: &Partition, new: &Partition) {
        let added = new.replicas.iter().filter(|it| !old.replicas.contains(it));
        self.lacking.extend(added.map(|&broker| (id, broker)));
        match call {
            Call::Register(Registration { broker, whole, .. }) if !whole.contains(&id) => {
                self.lacking.insert((id, broker.id));
            }
            Call::Propose(_) => {
                for &admitted in new.isr.iter().filter(|it| !old.isr.contains(it)) {
                    self.lacking.remove(&(id, admitted));
                }
            }
            _ => {}
        }
        // Only once every copy is damaged does the new leader's log define what is committed.
        if new.replicas.iter().all(|&broker| self.lacking.contains(&(id, broker)))
            && old.isr.is_empty()
            && old.eligible.is_empty()
        {
            self.lacking.remove(&(id, new.leader));
        }
    }

    fn broken_rule(
        &mut self,
        id: PartitionId,
        old: &Partition,
        new: &Partition,
    ) -> Option<&'static str> {
        let broker = |id| self.cluster.image.broker(id).unwrap();
        let is_active = |id| broker(id).status == BrokerStatus::Active;
        let has_leader = new.leader != BrokerId::NONE;
        let members = [&new.isr[..], &new.eligible, &new.offline].concat();
        let mut trusted = new.isr.iter().chain(&new.eligible);
        let same_process = !has_leader || {
            let epoch = broker(new.leader).epoch;
            *self.led.entry((id, new.leader_epoch)).or_insert(epoch) == epoch
        };
        let returns = |it: &BrokerId| old.former.contains(&(*it, old.leader_epoch));
        let is_new_epoch = new.leader != old.leader || new.replicas.iter().any(returns);
        let removes = old.replicas.iter().any(|it| !new.replicas.contains(it));
        let rules = [
            ("a replica goes while there is no leader", has_leader || !removes),
            (
                "a trusted replica lacks records",
                trusted.all(|&it| !self.lacking.contains(&(id, it))),
            ),
            ("the sets overlap", BTreeSet::from_iter(&members).len() == members.len()),
            ("a member is no replica", members.iter().all(|it| new.replicas.contains(it))),
            (
                "the leader is out of sync",
                if has_leader { new.isr.contains(&new.leader) } else { new.isr.is_empty() },
            ),
            (
                "a follower is not active",
                new.isr.iter().all(|&it| it == new.leader || is_active(it)),
            ),
            (
                "the leader is fenced",
                !has_leader || broker(new.leader).status != BrokerStatus::Fenced,
            ),
            (
                "an inactive broker is elected",
                !has_leader || new.leader == old.leader || is_active(new.leader),
            ),
            ("an election is missed", has_leader || !new.eligible.iter().any(|&it| is_active(it))),
            (
                "the successor is no follower",
                new.successor == BrokerId::NONE
                    || new.successor != new.leader && new.isr.contains(&new.successor),
            ),
            ("the minimum is out of range", (1..=new.replicas.len() as i32).contains(&new.min_isr)),
            ("two processes lead one epoch", same_process),
            (
                "the leader epoch is wrong",
                new.leader_epoch.0 == old.leader_epoch.0 + i32::from(is_new_epoch),
            ),
            (
                "the partition epoch is wrong",
                new.partition_epoch == old.partition_epoch + i32::from(new != old),
            ),
        ];
        rules.into_iter().find(|(_, holds)| !holds).map(|(rule, _)| rule)
    }

    /// Restarts every broker cleanly. Each partition must then return to its preferred leader.
    fn heal(&mut self) {
        for broker in 1..=BROKERS {
            self.deliver(Call::Gone(BrokerId(broker), self.cluster.epoch(broker)));
            let registration = self.cluster.registration(broker);
            self.deliver(Call::Register(registration));
        }
        for broker in 1..=BROKERS {
            self.deliver(Call::Heartbeat(self.with_reports(broker, Intent::Serve)));
        }
        for id in self.partition_ids() {
            for broker in 1..=BROKERS {
                let admit = Change::Admit((BrokerId(broker), self.cluster.epoch(broker)));
                self.deliver(Call::Propose(self.cluster.proposal(id, admit)));
            }
            self.deliver(Call::Propose(self.cluster.proposal(id, Change::HandOff)));
            assert!(!self.cluster.image.partition(id).unwrap().is_moving(), "seed {}", self.seed);
            self.deliver(Call::Admin(elect(PREFERRED, None)));
            self.deliver(Call::Propose(self.cluster.proposal(id, Change::HandOff)));
            let Partition { leader, isr, replicas, .. } = self.cluster.image.partition(id).unwrap();
            assert_eq!((*leader, isr.len()), (replicas[0], replicas.len()), "seed {}", self.seed);
        }
    }
}
