//! The end of a run: with the faults healed, the cluster must recover, and have lost nothing.

use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::{Buf, Bytes};
use protocol::records::{self, Batch};
use protocol::{BrokerId, Offset};

use super::groups::{self, Group};
use super::ledger::{Ledger, summary};
use super::monitor::{Monitor, describe};
use super::transactions::{self, Transaction};
use super::truth::Batches;
use super::{Cluster, Outcome, consumer};
use crate::coordinator::Kind;
use crate::metadata::{BrokerStatus, Partition};

impl Cluster {
    pub(super) fn end(mut self) -> Outcome {
        self.shared.is_healed.set(true);
        self.end_reassignments();
        self.run_until("the wipes are known", Self::check_wipes_known);
        self.run_until("all is in sync under load", Self::check_in_sync);
        self.run_until("every group is stable", |it| it.shared.monitor.borrow().check_groups());
        self.run_for(self.shared.shape.rest_max);
        self.shared.is_ending.set(true);
        self.await_clients();
        self.run_until("every request has an answer", Self::check_answered);
        self.run_until("every transaction has ended", Self::check_stable);
        self.run_until("all is committed", Self::check_committed);
        self.run_until("the segments have it all", Self::check_journals);
        self.run_until("moved replicas are deleted", Self::check_departures);
        self.check_strays();
        let cleaned_records = self.compare_logs();
        self.shared.monitor.borrow_mut().conclude_transactions();
        self.check_offsets();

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
        let Monitor { ledgers, groups, transactions, .. } = &*shared.monitor.borrow();
        let is_committed = |it: &&Transaction| it.told == Some(records::Outcome::Commit);
        Outcome {
            trace: self.world.trace(),
            acknowledged_records: ledgers.values().map(|it| it.history.acknowledged).sum(),
            acknowledged_commits: groups.values().map(Group::acknowledged_commits).sum(),
            committed_transactions: transactions.iter().filter(is_committed).count(),
            cleaned_records,
            moves: shared.moves.get(),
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

    /// Until a wiped broker has registered, and so vouched, the metadata may show it in sync.
    fn check_wipes_known(&self) -> Result<(), String> {
        let wiped = &self.shared.monitor.borrow().wiped;
        let brokers = self.nodes[..self.shared.shape.broker_count].iter();
        for node in brokers.filter(|node| wiped.contains(&node.id)) {
            let has_voucher =
                |path: &PathBuf| node.machine.read_file(path.join("shardlog.voucher")).is_some();
            if !node.log_dirs().iter().any(has_voucher) {
                return Err(format!("broker {} has not registered", node.id));
            }
        }
        Ok(())
    }

    pub(super) fn check_in_sync(&self) -> Result<(), String> {
        self.check_partitions(|Ledger { state, .. }| {
            state.isr.len() == state.replicas.len() && !state.is_moving()
        })
    }

    /// A busy operator may leave no moment without a move.
    pub(super) fn check_in_sync_but_for_moves(&self) -> Result<(), String> {
        self.check_partitions(|Ledger { state, .. }| {
            state.origin().all(|id| state.isr.contains(&id))
        })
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

    /// A lost marker, or a coordinator's lost record, leaves a transaction hanging.
    fn check_stable(&self) -> Result<(), String> {
        self.check_committed()?;
        let may_hang = self.shared.monitor.borrow().may_have_lost_transactions();
        self.check_partitions(|it| it.is_stable() || may_hang || it.may_have_lost_records())
    }

    fn check_journals(&self) -> Result<(), String> {
        self.check_committed()?;
        for node in &self.nodes {
            let listings = node.log_dirs().iter().filter_map(|path| node.machine.list_dir(path));
            if listings.flatten().any(|it| it.name.to_string_lossy().contains(".journal-")) {
                return Err(format!("node {} has a journal", node.id));
            }
        }
        Ok(())
    }

    fn check_offsets(&mut self) {
        let monitor = self.shared.monitor.borrow();
        let own = || monitor.ledgers.values().filter(|it| it.topic == Kind::Group.topic());
        if own().any(|ledger| ledger.is_gone() || !ledger.is_stable()) {
            return;
        }
        drop(monitor);
        let (groups, transactors) =
            (self.shared.shape.groups.clone(), self.shared.shape.transactors);
        self.spawn_client(async move |client| {
            for group in groups {
                while groups::check_offsets(client, group).await.is_none() {
                    client.rest().await;
                }
            }
            for group in transactors {
                while transactions::check_offset(client, group).await.is_none() {
                    client.rest().await;
                }
            }
        });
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

    /// Returns how many records compaction has removed from the replicas.
    fn compare_logs(&self) -> usize {
        let mut cleaned_records = 0;
        for ledger in
            self.shared.monitor.borrow_mut().ledgers.values_mut().filter(|it| !it.is_gone())
        {
            if ledger.is_compacted {
                cleaned_records += self.compare_tables(ledger);
                continue;
            }
            let start = ledger.assigned().map(|seen| seen.start_offset).max();
            // The marker of a transaction that times out may be on its way to the files.
            let end = ledger.assigned().map(|seen| seen.replica.end_offset).min();
            let offsets = start.unwrap_or_default()..end.unwrap_or_default();
            let log_of = |id| self.stored_batches(id, &ledger.name, offsets.clone());
            let (name, leaders) = (&ledger.name, log_of(ledger.state.leader));
            for &id in &ledger.state.replicas {
                let own = log_of(id);
                let same = own.iter().zip(&leaders).take_while(|(one, other)| one == other).count();
                let (own, leaders) = (own.get(same), leaders.get(same));
                assert_eq!(own, leaders, "{name}: broker {id} has other bytes than its leader");
            }
        }
        cleaned_records
    }

    /// However far each replica has been cleaned, it folds to the table of the whole history.
    fn compare_tables(&self, ledger: &mut Ledger) -> usize {
        let count = |log: &Batches| log.data().map(|it| it.header.record_count).sum::<i32>();
        let (table, mut cleaned_records) = (ledger.truth.committed.fold(), 0);
        for id in ledger.state.replicas.clone() {
            let offsets = Offset::ZERO..ledger.replicas[&id].replica.end_offset;
            let log = Batches::from_iter(self.stored_batches(id, &ledger.name, offsets));
            let own = log.fold();
            let differs = |key: &&Bytes| own.get(*key) != table.get(*key);
            let difference = own.keys().chain(table.keys()).find(differs);
            let difference = difference.map(|key| (key, own.get(key), table.get(key)));
            ledger.require(
                difference.is_none(),
                format_args!("broker {id} and the history differ: {difference:?}"),
            );
            cleaned_records += (count(&ledger.truth.committed) - count(&log)).max(0) as usize;
        }
        cleaned_records
    }

    /// What a broker's segment files hold of these offsets.
    fn stored_batches(&self, broker: BrokerId, name: &str, offsets: Range<Offset>) -> Vec<Batch> {
        let (node, mut batches) = (&self.nodes[broker.0 as usize - 1], Vec::new());
        for (path, mut bytes) in node.segments(name) {
            while let Some(batch) = Batch::parse(bytes.clone()) {
                bytes.advance(batch.header.size_bytes());
                batches.extend(offsets.contains(&batch.header.last_offset()).then_some(batch));
            }
            assert!(bytes.is_empty(), "{path:?} of broker {broker} holds more than batches");
        }
        batches
    }
}

impl Ledger {
    /// Whether no replica has a transaction open.
    pub(super) fn is_stable(&self) -> bool {
        let mut replicas = self.assigned().map(|seen| &seen.replica);
        replicas.all(|replica| replica.last_stable_offset == replica.end_offset)
    }

    /// Deleted, or offline because all its replicas were on disks that have been wiped.
    pub(super) fn is_gone(&self) -> bool {
        let is_sole = self.state.origin().count() == 1;
        self.is_deleted
            || self.has_lost_files && is_sole && !self.state.offline.is_empty()
            || self.state.leader == BrokerId::NONE && self.state.origin().all(|id| self.is_lost(id))
    }

    /// It has no leader only because it waits for a disk that will never return.
    pub(super) fn awaits_wiped_disk(&self) -> bool {
        let Partition { leader, eligible, offline, .. } = &self.state;
        (*leader == BrokerId::NONE && eligible.is_empty() && !self.is_gone())
            && (!offline.is_empty() && offline.iter().all(|&id| self.is_lost(id)))
    }

    fn is_lost(&self, id: BrokerId) -> bool {
        self.wiped.contains(&id) && self.state.offline.contains(&id)
    }
}
