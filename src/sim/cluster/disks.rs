//! Failing and full disks and bit rot: inflicting them, and what a cluster must make of each.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Buf;
use protocol::BrokerId;
use protocol::records::{Batch, BatchHeader};

use super::Cluster;
use super::shape::Fate;
use crate::metadata::{BrokerStatus, PartitionId};

impl Cluster {
    pub(super) fn choose_directory(&mut self, place: usize) -> PathBuf {
        self.rng.choice(self.nodes[place].log_dirs()).expect("a node has a directory").clone()
    }

    pub(super) fn break_directory(&mut self, place: usize, path: &Path) {
        self.note(format_args!("{path:?} breaks"));
        self.nodes[place].break_directory(path);
        self.shared.monitor.borrow_mut().has_bad_disks = true;
    }

    /// Flips a bit of a committed record in one of several replicas, and waits until that is undone.
    /// Returns false if there is no such record.
    pub(super) fn rot_and_repair(&mut self) -> bool {
        self.run_until("all is in sync before the rot", Self::check_in_sync);
        let mut candidates = Vec::new();
        for (&id, ledger) in &self.shared.monitor.borrow().ledgers {
            let replicas = &ledger.state.replicas;
            for &broker in replicas.iter().filter(|_| replicas.len() > 1 && !ledger.is_deleted) {
                let batches = self.batches_in_files(broker, id).into_iter();
                // The metadata may not know yet that another has been wiped.
                let others = replicas.iter().filter(|&&other| other != broker);
                let copies = others.flat_map(|&other| self.batches_in_files(other, id));
                let copied = copies.map(|(.., batch)| batch.header.next_offset()).max();
                let end = ledger.committed.min(copied.unwrap_or_default());
                let is_fit = |it: &Batch| it.header.next_offset() <= end && !it.records.is_empty();
                candidates.extend(batches.filter(|it| is_fit(&it.2)).map(|it| (broker, id, it)));
            }
        }
        let Some((broker, id, (path, position, batch))) = self.rng.choice(candidates) else {
            return false;
        };
        self.note(format_args!("{path:?} of broker {broker} rots in the batch at byte {position}"));
        let machine = self.nodes[broker.0 as usize - 1].machine.clone();
        let mut bytes = machine.read_file(&path).expect("it has just been read");
        bytes[position + BatchHeader::BYTES + self.rng.usize(..batch.records.len())] ^= 1;
        machine.write_file(&path, &bytes);
        self.shared.monitor.borrow_mut().has_bad_disks = true;
        self.shared.monitor.borrow_mut().ledger(id).has_rotted = true;
        if self.rng.u8(..3) == 0 {
            machine.kill();
        }
        self.run_until("the rot is repaired", |cluster| {
            let batches = cluster.batches_in_files(broker, id);
            let bad = batches.into_iter().find(|(.., batch)| !batch.crc_is_valid());
            bad.map_or(Ok(()), |(path, position, _)| Err(format!("{path:?} is bad at {position}")))
        });
        true
    }

    /// No crash, however it tears the files, may pass for damage.
    pub(super) fn check_strays(&self) {
        let monitor = self.shared.monitor.borrow();
        if monitor.has_bad_disks || monitor.has_lost_files {
            return;
        }
        let recreated = self.shared.shape.topics.iter().filter(|it| it.fate == Fate::Recreated);
        let may_stray = |name: &str| recreated.clone().any(|topic| name.starts_with(topic.name));
        for node in &self.nodes {
            let listings = node.log_dirs().iter().filter_map(|path| node.machine.list_dir(path));
            for name in listings.flatten().map(|it| it.name.to_string_lossy().into_owned()) {
                let is_fine = !name.ends_with("-stray") || may_stray(&name);
                assert!(is_fine, "node {} has set {name} aside", node.id);
            }
        }
    }

    /// The batches of a replica that are within its log, each with its file and its position there.
    fn batches_in_files(&self, broker: BrokerId, id: PartitionId) -> Vec<(PathBuf, usize, Batch)> {
        let (node, monitor) = (&self.nodes[broker.0 as usize - 1], self.shared.monitor.borrow());
        let (ledger, mut found) = (&monitor.ledgers[&id], Vec::new());
        let start = ledger.replicas.get(&broker).map(|seen| seen.start_offset);
        for (path, mut bytes) in node.segments(&ledger.name) {
            let len = bytes.len();
            while let Some(batch) = Batch::parse(bytes.clone()) {
                let (position, is_within) =
                    (len - bytes.len(), Some(batch.header.base_offset) >= start);
                bytes.advance(batch.header.size_bytes());
                found.extend(is_within.then(|| (path.clone(), position, batch)));
            }
        }
        found
    }

    /// Three brokers with two directories each, under load, whose metadata is kept elsewhere.
    fn with_two_directories() -> Self {
        let suits = |cluster: &Self| {
            let (shape, topic) = (&cluster.shared.shape, cluster.shared.shape.topics[0]);
            (shape.broker_count, topic.factor, topic.partitions) == (3, 3, 3)
                && shape.voters[0].0 > 3
                && cluster.nodes[0].log_dirs().len() == 2
                && !shape.is_calm
        };
        let mut cluster = (0..).map(|seed| Self::new(seed, false)).find(suits).unwrap();
        cluster.start();
        cluster.run_for(Duration::from_secs(6));
        cluster
    }

    fn registration(&self, place: usize) -> (i64, BrokerStatus) {
        let monitor = self.shared.monitor.borrow();
        let broker = monitor.image().broker(self.nodes[place].id).unwrap();
        (broker.epoch.0, broker.status)
    }

    fn acknowledged(&self) -> usize {
        self.shared.monitor.borrow().ledgers.values().map(|it| it.history.acknowledged).sum()
    }
}

#[test]
fn a_failed_directory_takes_only_its_own_replicas_offline() {
    let mut cluster = Cluster::with_two_directories();
    let before = cluster.registration(0);
    cluster.break_directory(0, "/two".as_ref());
    let only_those_are_out = |cluster: &Cluster| {
        let (node, monitor) = (&cluster.nodes[0], cluster.shared.monitor.borrow());
        for ledger in monitor.ledgers.values().filter(|it| it.topic == "a") {
            let is_lost = node.machine.list_dir(Path::new("/two").join(&ledger.name)).is_some();
            let state = &ledger.state;
            if (state.offline.contains(&node.id), state.isr.contains(&node.id))
                != (is_lost, !is_lost)
            {
                return Err(format!("{} is {state:?}", ledger.name));
            }
        }
        let has_any = monitor.ledgers.values().any(|it| it.state.offline.contains(&node.id));
        has_any.then_some(()).ok_or("none is offline".into())
    };
    cluster.run_until("its replicas are offline", only_those_are_out);
    assert_eq!(cluster.registration(0), before);

    cluster.nodes[0].stop();
    cluster.run_until("it is back", |it| {
        (it.registration(0).0 > before.0).then_some(()).ok_or("it has not registered".into())
    });
    cluster.run_until("they are still offline", only_those_are_out);
    assert_eq!(cluster.nodes[0].last_failure, None);
    cluster.nodes[0].machine.break_directory(None);
    cluster.nodes[0].stop();
    cluster.end();
}

#[test]
fn a_broker_that_cannot_report_a_failed_directory_stops() {
    let mut cluster = Cluster::with_two_directories();
    let machines = Vec::from_iter(cluster.nodes.iter().map(|node| node.machine.clone()));
    machines[3..].iter().for_each(|voter| cluster.world.partition(&machines[0], voter));
    cluster.break_directory(0, "/two".as_ref());
    cluster.run_for(Duration::from_secs(29));
    assert_eq!(cluster.nodes[0].last_failure, None);
    cluster.run_for(Duration::from_secs(3));
    assert!(cluster.nodes[0].last_failure.as_ref().unwrap().contains("log.dir.failure.timeout.ms"));

    machines[3..].iter().for_each(|voter| cluster.world.heal(&machines[0], voter));
    machines[0].break_directory(None);
    cluster.nodes[0].stop();
    cluster.end();
}

#[test]
fn full_disks_stop_the_producers_and_no_broker() {
    let mut cluster = Cluster::with_two_directories();
    let leave_room = |cluster: &Cluster, room_bytes| {
        for node in &cluster.nodes {
            node.log_dirs().iter().for_each(|path| node.machine.leave_room(path, room_bytes));
        }
    };
    let before = [0, 1, 2].map(|place| cluster.registration(place));
    leave_room(&cluster, Some(0));
    cluster.run_for(Duration::from_secs(5));
    let acknowledged = cluster.acknowledged();
    cluster.run_for(Duration::from_secs(10));
    assert_eq!(cluster.acknowledged(), acknowledged);
    assert_eq!([0, 1, 2].map(|place| cluster.registration(place).0), before.map(|it| it.0));

    leave_room(&cluster, None);
    cluster.run_for(Duration::from_secs(10));
    assert!(cluster.acknowledged() > acknowledged);
    assert_eq!([0, 1, 2].map(|place| cluster.registration(place)), before);
    cluster.end();
}

#[test]
fn rot_is_repaired_again_and_again() {
    let mut cluster = Cluster::with_two_directories();
    assert!((0..6).all(|_| cluster.rot_and_repair()));
    cluster.end();
}
