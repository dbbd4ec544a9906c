//! Rounds of kind `transactions`: producers that commit one transaction after another.

mod producer;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use client::{Connection, Isolation};
use protocol::ApiKey;
use protocol::messages::api_versions::ApiVersionsRequest;
use protocol::records::Outcome;

use self::producer::{Producer, Stamp, Version};
use crate::crew::{self, Shift};
use crate::error::{Failure, check};
use crate::report::{Figure, Latencies, Latency, Round, Timeline};
use crate::rig::Rig;
use crate::wire::Topic;
use crate::wire::fetch;

pub(crate) fn round(rig: &Rig, length: Duration) -> Result<Round, Failure> {
    rig.with_topic(|topic| {
        let version = match rig.workload.parameters.transaction_version {
            1 => Version::First,
            _ => announced_version(topic)?,
        };
        let mut workers = (0..rig.workload.parameters.producers)
            .map(|number| Ok(Worker::new(Producer::connect(rig, topic, version, number)?, length)))
            .collect::<Result<Vec<_>, Failure>>()?;
        crew::run(&mut workers, Worker::prepare, |_| Ok(()))?;
        rig.host.sync()?;

        let meter = rig.host.start_meter()?;
        crew::run(&mut workers, Worker::run, |shift| rig.watch(shift, length))?;
        let usage = meter.stop()?;
        check_committed(topic, &workers, rig.workload.parameters.batch_records)?;

        let (threads, retries) =
            (workers.len(), workers.iter().map(|w| w.producer.retries).sum::<u32>());
        let mut all = workers.pop().expect("there is a producer");
        for worker in &workers {
            all.commits.merge(&worker.commits);
            all.transactions.merge(&worker.transactions);
            all.timeline.merge(&worker.timeline);
        }
        let (mut round, committed) = (Round::new(&all.timeline), all.commits.count() as f64);
        round.set(Figure::TransactionsPerSecond, committed / usage.seconds);
        round.set(Figure::TransactionsPerCpuSecond, usage.per_cpu_second(committed));
        round.set(Figure::RetriesPerTransaction, f64::from(retries) / committed);
        round.set_latency(Latency::Commit, &all.commits);
        round.set_latency(Latency::Transaction, &all.transactions);
        round.notes.push(format!("Transactions of version {}.", version as u8));
        usage.report(&mut round, threads);
        Ok(round)
    })
}

/// A producer, on a thread of its own.
struct Worker<'a> {
    producer: Producer<'a>,
    length: Duration,
    /// Of EndTxn alone, and of all from the first request on.
    commits: Latencies,
    transactions: Latencies,
    timeline: Timeline,
}

impl<'a> Worker<'a> {
    fn new(producer: Producer<'a>, length: Duration) -> Self {
        let timeline = Timeline::new(Instant::now(), length);
        let (commits, transactions) = (Latencies::new(), Latencies::new());
        Self { producer, length, commits, transactions, timeline }
    }

    /// Aborts transaction 0, which gives the check something that it must not see.
    fn prepare(&mut self, _: &Shift) -> Result<(), Failure> {
        self.producer.write(0)?;
        self.producer.end(Outcome::Abort)?;
        self.producer.retries = 0;
        Ok(())
    }

    fn run(&mut self, shift: &Shift) -> Result<(), Failure> {
        self.timeline = Timeline::new(shift.start, self.length);
        loop {
            let begun = Instant::now();
            self.producer.write(self.commits.count() as u32 + 1)?;
            let written = Instant::now();
            self.producer.end(Outcome::Commit)?;
            let committed = Instant::now();
            self.commits.record(committed - written);
            self.transactions.record(committed - begun);
            self.timeline.add(committed, 1);
            if shift.end().is_some() {
                return Ok(());
            }
        }
    }
}

fn announced_version(topic: &Topic) -> Result<Version, Failure> {
    /// The first that has features. Later ones ask more of the client.
    const API_VERSION: i16 = 3;
    let request = ApiVersionsRequest {
        client_software_name: "shardlog-bench".into(),
        client_software_version: env!("CARGO_PKG_VERSION").into(),
        ..Default::default()
    };
    let response =
        Connection::open(&topic.leaders[0].endpoint)?.call_up_to(API_VERSION, &request)?;
    check(ApiKey::API_VERSIONS, response.error_code, None)?;
    let mut features = response.finalized_features.iter();
    let is_second = features.any(|f| f.name == "transaction.version" && f.max_version_level >= 2);
    Ok(if is_second { Version::Second } else { Version::First })
}

/// Fails unless a `read_committed` consumer gets each committed transaction whole, once and in
/// order, and nothing else.
fn check_committed(topic: &Topic, workers: &[Worker], batch_records: usize) -> Result<(), Failure> {
    let mut audit = Audit { batch_records: batch_records as u64, read: BTreeMap::new() };
    fetch::read_all(topic, Isolation::Committed, |partition, batch| {
        let damaged = || Failure::DamagedBatch { partition, offset: batch.header.base_offset };
        batch.to_records().map_err(|_| damaged())?.iter().try_for_each(|record| {
            audit
                .add(partition, record.value.as_deref().and_then(Stamp::parse).ok_or_else(damaged)?)
        })
    })?;
    let committed = (0..).zip(workers).flat_map(|(producer, worker)| {
        worker.producer.partitions().map(move |p| ((p, producer), worker.commits.count()))
    });
    audit.finish(committed)
}

struct Audit {
    batch_records: u64,
    /// Records, by partition and producer.
    read: BTreeMap<(usize, u32), u64>,
}

impl Audit {
    fn add(&mut self, partition: usize, stamp: Stamp) -> Result<(), Failure> {
        let Stamp { producer, transaction } = stamp;
        let read = self.read.entry((partition, producer)).or_default();
        let expected = *read / self.batch_records + 1;
        *read += 1;
        if u64::from(transaction) != expected {
            return Err(Failure::Wrong(format!(
                "partition {partition} gave transaction {transaction} of producer {producer} to a \
                 reader that expected {expected}; 0 is the one that was aborted"
            )));
        }
        Ok(())
    }

    /// `committed` counts transactions, by partition and producer.
    fn finish(self, committed: impl Iterator<Item = ((usize, u32), u64)>) -> Result<(), Failure> {
        let written: BTreeMap<_, _> =
            committed.map(|(key, n)| (key, n * self.batch_records)).collect();
        for key @ (partition, producer) in written.keys().chain(self.read.keys()) {
            let [written, read] =
                [&written, &self.read].map(|counts| counts.get(key).unwrap_or(&0));
            if read != written {
                return Err(Failure::Wrong(format!(
                    "producer {producer} committed {written} records to partition {partition}, but \
                     a reader got {read}"
                )));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads records of these transactions, where two of two records each were committed.
    fn is_accepted(transactions: &[u32]) -> bool {
        let mut audit = Audit { batch_records: 2, read: BTreeMap::new() };
        let mut stamps = transactions.iter().map(|&transaction| Stamp { producer: 7, transaction });
        stamps.all(|stamp| audit.add(3, stamp).is_ok())
            && audit.finish([((3, 7), 2)].into_iter()).is_ok()
    }

    #[test]
    fn an_aborted_torn_lost_or_repeated_transaction_fails_the_run() {
        assert!(is_accepted(&[1, 1, 2, 2]));
        for read in [&[0, 0, 1, 1, 2, 2][..], &[1, 2, 2], &[1, 1], &[], &[1, 1, 2, 2, 2, 2]] {
            assert!(!is_accepted(read), "{read:?}");
        }
    }
}
