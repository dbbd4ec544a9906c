//! Fills a cluster with every kind of state that it stores, and keeps that in a fixture.

use std::fs;

use harness::{Fixture, Kafka, Run, Signal, eventually};
use protocol::messages::delete_records::*;
use protocol::messages::list_partition_reassignments::ListPartitionReassignmentsRequest;
use protocol::records::{BatchBuilder, Compression};
use protocol::{Offset, PartitionIndex};

use crate::coordinated::{self, PENDING_OFFSET, Transaction};
use crate::records::{self, FIRST_TIME_MS, VERSION, create, numbered, ok, produce_request};
use crate::site::{CONTROLLER, Clock, Site, Store};
use crate::{administered, facts};

pub const CODECS: &str = "codecs";
pub const TRANSACTIONS: &str = "transactions";
const COMPACTED: &str = "compacted";
/// Its records come after the survey, so the facts have nothing else of it.
pub const JOURNALED: &str = "journaled";

/// Broker 1 is killed in the end, and broker 2 is stopped. Each has a partition that only it holds.
/// The last is given to both.
const REPLICAS: &[&[i32]] = &[&[1], &[2], &[1]];
pub const PARTITIONS: i32 = REPLICAS.len() as i32;

pub fn write(fixture: &Fixture, store: Store, clock: Clock) {
    let mut site = Site::new(store, clock);
    if store == Store::Embedded {
        site.add(&[1, 2, 3, 4, CONTROLLER]);
        site.command(CONTROLLER, &["quorum", "found"]).run();
        site.start(&[1, 2, CONTROLLER]);
    } else {
        site.add(&[1, 2, 3, 4]);
        site.start(&[1, 2]);
    }
    administered::before_snapshot(&site);
    coordinated::create_coordinators(&site);
    let small = [("internal.segment.bytes", "600"), ("index.interval.bytes", "100")];
    for topic in [CODECS, TRANSACTIONS] {
        create(&mut site.connect(), topic, REPLICAS, &small);
        administered::reassign(&site, topic, 2, &[1, 2]);
        eventually("the second replica", || {
            let all = site.connect().call(0, &ListPartitionReassignmentsRequest::default());
            all.topics.is_empty()
        });
    }
    create(&mut site.connect(), JOURNALED, &[&[1]], &[]);
    write_codecs(&site, 0);
    compact(&site);
    let committed = Transaction::begin(&site, "committed", false);
    committed.commit_offset(PENDING_OFFSET - 1);
    committed.end(true);
    Transaction::begin(&site, "aborted", true).end(false);
    coordinated::form_groups(&site);
    administered::cause_snapshot(&site);

    // What follows is in new leader epochs and, on broker 1, past the checkpoints.
    for id in [1, 2] {
        site.node(id).stop();
        site.start(&[id]);
    }
    write_codecs(&site, 100);
    delete_first_records(&site);
    Transaction::begin(&site, "aborted-later", false).end(false);
    Transaction::begin(&site, "open", false).commit_offset(PENDING_OFFSET);
    administered::after_snapshot(&mut site);
    let mut facts = facts::gather(&site);

    // A broker that stops after its controller keeps a copy of the metadata.
    site.nodes.get_mut(&CONTROLLER).into_iter().for_each(|controller| controller.stop());
    site.node(2).stop();
    let count = kill_with_journal(&mut site);
    let journaled = Vec::from_iter((0..count).map(|offset| (offset, format!("v{offset}"))));
    facts.retain(|name, _| !name.ends_with(&format!("{JOURNALED}-0")));
    facts.insert(format!("records {JOURNALED}-0"), format!("{journaled:?}"));
    site.save(fixture);
    facts::save(&store.directory(fixture), &facts);
}

pub fn import(fixture: &Fixture) {
    let mut kafka = Kafka::start(&[("log.retention.ms", "-1")]);
    create(&mut kafka.connect(), CODECS, &[&[1]], &[("index.interval.bytes", "100")]);
    for (first, codec) in (0..).step_by(3).zip(Compression::ALL) {
        let request = produce_request(CODECS, 0, &numbered(BatchBuilder::new(codec), first));
        records::send(|| kafka.connect(), VERSION, &request);
    }
    kafka.stop();

    let mut site = Site::new(Store::Imported, Clock::Real);
    site.add(&[1]);
    let voter = format!("1@{}:21093", site.node(1).hosts()[0]);
    site.node(1)
        .unset("controller.quorum.bootstrap.servers")
        .set("controller.quorum.voters", &voter);
    site.command(1, &["import", "--from", kafka.home().join("data").to_str().unwrap()]).run();
    // The fixture has the directories as the import left them, before any start.
    site.save(fixture);
    site.start_all();
    let facts = facts::gather(&site);
    assert!(facts[&format!("records {CODECS}-0")].ends_with(r#"(14, "v14")]"#), "{facts:?}");
    facts::save(&Store::Imported.directory(fixture), &facts);
}

/// Two batches of each codec in each partition, from an idempotent producer.
fn write_codecs(site: &Site, first: i64) {
    let (id, epoch) = coordinated::new_producer(site, None);
    for (sequence, codec) in (0..).step_by(3).zip(Compression::ALL.repeat(2)) {
        let batch = BatchBuilder::new(codec).producer(id, epoch, sequence);
        let batch = numbered(batch, first + i64::from(sequence));
        (0..PARTITIONS).for_each(|index| _ = records::write(site, CODECS, index, &batch));
    }
}

fn delete_first_records(site: &Site) {
    for index in 0..PARTITIONS {
        let partitions = vec![DeleteRecordsPartition {
            partition_index: PartitionIndex(index),
            offset: Offset(3),
        }];
        let topics = vec![DeleteRecordsTopic { name: CODECS.into(), partitions }];
        let request = DeleteRecordsRequest { topics, timeout_ms: 60_000 };
        ok(site.leader(CODECS, index).call(2, &request).topics[0].partitions[0].error_code);
    }
}

/// Leaves gaps and a tombstone, and then keeps the cleaner away.
fn compact(site: &Site) {
    let settings = [
        ("cleanup.policy", "compact"),
        ("internal.segment.bytes", "200"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    create(&mut site.connect(), COMPACTED, &REPLICAS[..2], &settings);
    let mut tombstone = BatchBuilder::default();
    tombstone.push(FIRST_TIME_MS, Some(b"gone"), None);
    let rounds = (0..5).map(|round| numbered(BatchBuilder::new(Compression::Lz4), 3 * round));
    for batch in [tombstone.finish()].into_iter().chain(rounds) {
        (0..2).for_each(|index| _ = records::write(site, COMPACTED, index, &batch));
    }
    eventually("all but the last two rounds to be cleaned away", || {
        let facts = facts::gather(site);
        (0..2).all(|index| {
            facts[&format!("records {COMPACTED}-{index}")].starts_with(r#"[(0, ""), (10, "v9")"#)
        })
    });
    administered::set(site, (2, COMPACTED), &[("min.compaction.lag.ms", Some("9000000000000000"))]);
}

/// Kills broker 1 while only its journal has the last records, and returns how many there are.
fn kill_with_journal(site: &mut Site) -> i64 {
    let (node, mut count, mut size_bytes) = (site.node(1), 0, 0);
    let segment = node.partition_dir(JOURNALED, 0).join("00000000000000000000.log");
    eventually("records that the segment lacks", || {
        let batch = numbered(BatchBuilder::default(), count);
        records::send(|| node.connect(), VERSION, &produce_request(JOURNALED, 0, &batch));
        (count, size_bytes) = (count + 3, size_bytes + batch.header.size_bytes() as u64);
        node.signal(Signal::STOP);
        let is_lacking = fs::metadata(&segment).unwrap().len() < size_bytes;
        node.signal(if is_lacking { Signal::KILL } else { Signal::CONT });
        is_lacking
    });
    node.wait();
    count
}
