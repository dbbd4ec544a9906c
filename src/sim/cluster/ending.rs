//! The end of a run: with the faults healed, the cluster must recover, and have lost nothing.

use std::rc::Rc;

use bytes::{Buf, Bytes};
use protocol::records::Batch;
use protocol::{BrokerId, Offset};

use super::ledger::{Ledger, summary};
use super::monitor::describe;
use super::{Cluster, Outcome, consumer};
use crate::metadata::BrokerStatus;

impl Cluster {
    pub(super) fn end(mut self) -> Outcome {
        self.run_until("all is in sync under load", Self::check_in_sync);
        self.run_for(self.shared.shape.rest_max);
        self.shared.is_ending.set(true);
        self.await_clients();
        self.run_until("every request has an answer", Self::check_answered);
        self.run_until("all is committed", Self::check_committed);
        self.compare_logs();

        let image = self.shared.monitor.borrow().image().clone();
        for topic in self.shared.shape.topics.clone() {
            let topic_id = image.topic(topic.name).map(|topic| topic.id);
            for (id, _) in image.partitions().filter(|(id, _)| Some(id.topic_id) == topic_id) {
                if !self.shared.monitor.borrow_mut().ledger(id).is_gone() {
                    self.spawn_client(async move |client| {
                        consumer::read_all(client, topic, id).await
                    });
                }
            }
        }
        self.await_clients();

        let shared = Rc::clone(&self.shared);
        let ledgers = &shared.monitor.borrow().ledgers;
        Outcome {
            trace: self.world.trace(),
            acknowledged_records: ledgers.values().map(|it| it.history.acknowledged).sum(),
            elections: ledgers.values().map(|it| it.terms.len() - 1).sum(),
            partitions: ledgers.len(),
            excused_partitions: ledgers.values().filter(|it| it.is_excused).count(),
        }
    }

    /// Every node runs, and the process of every broker is the active one.
    pub(super) fn check_brokers(&self) -> Result<(), String> {
        let monitor = self.shared.monitor.borrow();
        for (place, node) in self.nodes.iter().enumerate() {
            let status = monitor.image().broker(node.id).map(|broker| broker.status);
            let is_broker = place < self.shared.shape.broker_count;
            if !node.is_serving() || is_broker && status != Some(BrokerStatus::Active) {
                return Err(format!("node {} is {status:?}", node.id));
            }
        }
        Ok(())
    }

    pub(super) fn check_in_sync(&self) -> Result<(), String> {
        self.check_partitions(|ledger| ledger.state.isr.len() == ledger.state.replicas.len())
    }

    fn check_committed(&self) -> Result<(), String> {
        self.check_in_sync()?;
        self.check_partitions(|Ledger { state, replicas, .. }| {
            let end = replicas.get(&state.leader).map(|leader| leader.replica.end_offset);
            state.replicas.iter().all(|id| {
                replicas.get(id).map(|seen| &seen.replica).is_some_and(|replica| {
                    replica.state == *state
                        && Some(replica.end_offset) == end
                        && replica.high_watermark == replica.end_offset
                })
            })
        })
    }

    fn check_partitions(&self, is_well: impl Fn(&Ledger) -> bool) -> Result<(), String> {
        self.check_brokers()?;
        let monitor = self.shared.monitor.borrow();
        let unwell = monitor.ledgers.values().find(|ledger| !ledger.is_gone() && !is_well(ledger));
        unwell.map_or(Ok(()), |Ledger { name, state, replicas, .. }| {
            let logs = Vec::from_iter(replicas.iter().map(|(id, seen)| (id.0, summary(seen))));
            Err(format!("{name} is {}, and has the logs {logs:?}", describe(state)))
        })
    }

    /// A machine that has lost power owes nothing.
    fn check_answered(&self) -> Result<(), String> {
        let is_owed =
            |&&(place, boot_id): &&(usize, u128)| self.shared.brokers[place].boot_id() == boot_id;
        let unanswered = self.shared.unanswered.borrow();
        unanswered
            .iter()
            .find(is_owed)
            .map_or(Ok(()), |(place, _)| Err(format!("broker {} owes one", place + 1)))
    }

    fn compare_logs(&self) {
        for ledger in
            self.shared.monitor.borrow_mut().ledgers.values_mut().filter(|it| !it.is_gone())
        {
            let start = ledger.replicas.values().map(|seen| seen.start_offset).max();
            let log_of = |id| self.stored_batches(id, &ledger.name, start.unwrap_or_default());
            let (leaders, mut ids) = (log_of(ledger.state.leader), ledger.state.replicas.iter());
            let differing = ids.find(|&&id| log_of(id) != leaders);
            assert_eq!(differing, None, "{}: a replica's bytes are not its leader's", ledger.name);
        }
    }

    /// What a broker's segment files hold from `start` on.
    fn stored_batches(&self, broker: BrokerId, name: &str, start: Offset) -> Vec<Batch> {
        let (node, mut batches) = (&self.nodes[broker.0 as usize - 1], Vec::new());
        for directory in node.log_dirs().iter().map(|directory| directory.join(name)) {
            let entries = node.machine.list_dir(&directory).unwrap_or_default();
            let paths = entries.into_iter().map(|entry| directory.join(entry.name));
            for path in paths.filter(|path| path.extension().is_some_and(|it| it == "log")) {
                let mut bytes = Bytes::from(node.machine.read_file(&path).expect("it is listed"));
                while let Some(batch) = Batch::parse(bytes.clone()) {
                    bytes.advance(batch.header.size_bytes());
                    batches.extend((batch.header.next_offset() > start).then_some(batch));
                }
                assert!(bytes.is_empty(), "{path:?} of broker {broker} holds more than batches");
            }
        }
        batches
    }
}

impl Ledger {
    /// Deleted, or offline because its only replica was on a disk that has been wiped.
    pub(super) fn is_gone(&self) -> bool {
        let is_sole = self.state.replicas.len() == 1;
        self.is_deleted || self.has_lost_files && is_sole && !self.state.offline.is_empty()
    }
}
