//! What transactional producers have asked for and been told, and the promises made to them.

use std::collections::BTreeMap;

use protocol::records::Outcome;
use protocol::{Offset, PartitionIndex};

use super::client::Client;
use super::groups::fetch_offsets;
use super::history::{RecordId, record_id};
use super::monitor::Monitor;
use crate::coordinator::Kind;
use crate::metadata::PartitionId;

/// Each is known by its place in the monitor's list.
#[derive(Debug, Default)]
pub(super) struct Transaction {
    pub(super) records: Vec<(PartitionId, RecordId)>,
    /// The group to whose first partition it has sent its own number, as an offset.
    pub(super) group: Option<&'static str>,
    /// Only once all of it has been acknowledged.
    pub(super) asked_to_commit: bool,
    pub(super) told: Option<Outcome>,
}

impl Monitor {
    /// Checks that each has ended the same way everywhere, and notes how.
    pub(super) fn conclude_transactions(&mut self) {
        let mut outcomes = BTreeMap::new();
        for log in self.ledgers.values().map(|ledger| &ledger.truth.committed) {
            for batch in log.data().filter(|batch| batch.header.is_transactional()) {
                let ids = batch.to_records().into_iter().flatten().filter_map(|it| record_id(&it));
                outcomes.extend(ids.map(|id| (id, log.outcome(&batch.header))));
            }
        }
        let mut transactions = std::mem::take(&mut self.transactions);
        for transaction in &mut transactions {
            let is_committed = |(_, id): &(_, _)| outcomes.get(id) == Some(&Some(Outcome::Commit));
            let count = transaction.records.iter().filter(|it| is_committed(it)).count();
            let is_whole = match (count, transaction.told) {
                (0, told) => told != Some(Outcome::Commit),
                (_, Some(Outcome::Abort)) => false,
                _ => transaction.asked_to_commit && count == transaction.records.len(),
            };
            let names = transaction.records.iter().map(|(id, _)| self.ledgers[id].topic.clone());
            let names = Vec::from_iter(names);
            let mut topics = Vec::from_iter(names.iter().map(|name| name.as_str()));
            topics.push(Kind::Transaction.topic());
            self.require(
                &topics,
                is_whole,
                format_args!("{count} records are committed of {transaction:?}"),
            );
            transaction.told = Some(Outcome::of(count > 0));
        }
        self.transactions = transactions;
    }
}

/// Checks that the group's stable offset is that of its last committed transaction.
pub(super) async fn check_offset(client: &mut Client, group: &'static str) -> Option<()> {
    let mut connection = client.visit_coordinator(Kind::Group, group).await?;
    let offsets = fetch_offsets(client, &mut connection, group).await?;
    let (_, offset) = offsets.into_iter().find(|(index, _)| *index == PartitionIndex(0))?;
    let mut monitor = client.shared.monitor.borrow_mut();
    let own =
        (0..).map(Offset).zip(&monitor.transactions).filter(|(_, it)| it.group == Some(group));
    let mut allowed = vec![Offset::NONE];
    for (number, transaction) in own.filter(|(_, it)| it.asked_to_commit) {
        match transaction.told {
            Some(Outcome::Commit) => allowed = vec![number],
            Some(Outcome::Abort) => {}
            None => allowed.push(number),
        }
    }
    // An outcome may have been read off any topic.
    let names = client.shared.shape.topics.iter().map(|topic| topic.name);
    monitor.require(
        &Vec::from_iter(names.chain(Kind::ALL.map(Kind::topic))),
        allowed.contains(&offset),
        format_args!("{group} has the offset {offset}, and not one of {allowed:?}"),
    );
    Some(())
}
