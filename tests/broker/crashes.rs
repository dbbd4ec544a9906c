//! Stops, kills, torn and damaged files, and writes that fail.

use std::collections::BTreeSet;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::ops::Range;

use harness::{Broker, Client};
use protocol::messages::produce::ProduceRequest;
use protocol::{ErrorCode, ProducerId};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::directories::contents;
use crate::launch::start;
use crate::requests::{BY_NAME, Requests, batch, idempotent_batch, noise, outcomes, produce};
use crate::start::allowed_cores;

const PARTITIONS: i32 = 4;
/// As many requests as an idempotent producer may leave unanswered.
const IN_FLIGHT: i32 = 5;

#[test]
fn kills_under_idempotent_load_lose_and_double_nothing() {
    interrupt_load(1, 8, Broker::kill);
}

#[test]
fn stops_under_idempotent_load_lose_and_double_nothing() {
    interrupt_load(2, 3, Broker::stop);
}

/// One producer writes each sequence to every partition, and retries what had no answer.
fn interrupt_load(seed: u64, rounds: usize, interrupt: fn(&mut Broker)) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut broker = start(&[
        ("log.segment.bytes", "1048576"),
        ("log.flush.offset.checkpoint.interval.ms", "20"),
        ("log.flush.interval.messages", "25"),
    ]);
    broker.connect().create_topic("t", PARTITIONS, &[]);
    let id = broker.connect().new_producer_id();
    let (mut ids, mut sent, mut acknowledged) = (BTreeSet::from([id]), 0, 0);
    for _ in 0..rounds {
        let mut client = broker.connect();
        let until = sent + random.i32(1..40);
        pipeline(&mut client, id, acknowledged..until);
        (acknowledged, sent) = (until, until + IN_FLIGHT);
        (acknowledged..sent).for_each(|sequence| client.send(BY_NAME, &request(id, sequence)));
        for _ in 0..random.i32(0..IN_FLIGHT) {
            expect_stored(&mut client, acknowledged);
            acknowledged += 1;
        }
        interrupt(&mut broker);
        broker.restart();

        let mut client = broker.connect();
        for index in 0..PARTITIONS {
            assert!(client.offsets(("t", index)).1 >= acknowledged.into());
        }
        // One on each shard, since each has its own block of ids.
        for mut client in [client, broker.connect()] {
            assert!(ids.insert(client.new_producer_id()), "a producer id was given out twice");
        }
        // Even what was acknowledged may be retried, if the answer got lost.
        acknowledged = sent - IN_FLIGHT;
    }

    let mut client = broker.connect();
    pipeline(&mut client, id, acknowledged..sent);
    for index in 0..PARTITIONS {
        let expected: Vec<_> = (0..sent).map(|sequence| value(index, sequence)).collect();
        assert!(client.values(("t", index)) == expected, "partition {index} differs");
        let after_a_gap = client.try_append(("t", index), idempotent_batch(id, sent + 1, "a"));
        assert_eq!(after_a_gap, Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
    }
}

fn pipeline(client: &mut Client, id: ProducerId, sequences: Range<i32>) {
    for sequence in sequences.start..sequences.end + IN_FLIGHT {
        if sequence - IN_FLIGHT >= sequences.start {
            expect_stored(client, sequence - IN_FLIGHT);
        }
        if sequence < sequences.end {
            client.send(BY_NAME, &request(id, sequence));
        }
    }
}

#[track_caller]
fn expect_stored(client: &mut Client, sequence: i32) {
    let offsets = outcomes(client.receive::<ProduceRequest>());
    assert_eq!(offsets, [Ok(sequence.into()); PARTITIONS as usize]);
}

fn request(id: ProducerId, sequence: i32) -> ProduceRequest {
    let batch = |index| (index, idempotent_batch(id, sequence, value(index, sequence)));
    produce("t", (0..PARTITIONS).map(batch))
}

fn value(index: i32, sequence: i32) -> Vec<u8> {
    let seed = (sequence * PARTITIONS + index) as u64;
    noise(seed, [20, 3000, 60_000][seed as usize % 3])
}

#[test]
fn a_torn_tail_is_cut_with_a_line_in_the_log() {
    let mut broker = with_records(&["a", "b"]);
    let segment = broker.segment_files("t", 0, "log").remove(0);
    broker.kill();
    let whole = fs::read(&segment).unwrap();
    OpenOptions::new().append(true).open(&segment).unwrap().write_all(&batch("c")[..65]).unwrap();

    broker.restart();
    let line = broker.wait_for_line("cut 65 bytes");
    assert!(line.contains("t-0") && line.contains("offset 2"), "{line}");
    assert_eq!(fs::read(&segment).unwrap(), whole);
    broker.connect().append(("t", 0), "d");
    assert_eq!(broker.connect().values(("t", 0)), ["a", "b", "d"]);
}

#[test]
fn a_batch_of_an_epoch_that_never_was_takes_only_its_partition_offline() {
    let mut broker = with_records(&["a"]);
    let segment = broker.segment_files("t", 0, "log").remove(0);
    broker.kill();
    let (mut bytes, mut stray) = (fs::read(&segment).unwrap(), batch("b").to_vec());
    stray[..8].copy_from_slice(&1i64.to_be_bytes());
    stray[12..16].copy_from_slice(&1000i32.to_be_bytes());
    bytes.extend(stray);
    fs::write(&segment, &bytes).unwrap();

    broker.restart();
    assert!(broker.wait_for_line("has leader epoch 1000").contains("t-0"));
    assert!(broker.connect().try_append(("t", 0), batch("c")).is_err());
    broker.connect().assert_served();
    assert_eq!(fs::read(&segment).unwrap(), bytes);
}

#[test]
fn the_loss_of_synced_bytes_is_reported_and_nothing_is_cut() {
    let mut broker = with_records(&["a", "b"]);
    broker.stop();
    let segment = broker.segment_files("t", 0, "log").remove(0);
    let whole = fs::read(&segment).unwrap();
    fs::write(&segment, &whole[..whole.len() - 1]).unwrap();
    let damaged = contents(&broker.partition_dir("t", 0));

    broker.restart();
    assert!(broker.wait_for_line("is damaged").contains("t-0"));
    assert!(broker.connect().try_append(("t", 0), batch("c")).is_err());
    assert!(broker.connect().try_fetch(("t", 0), 0).is_err());
    broker.connect().assert_served();
    broker.stop();
    assert_eq!(contents(&broker.partition_dir("t", 0)), damaged);

    fs::write(&segment, whole).unwrap();
    broker.restart();
    assert_eq!(broker.connect().values(("t", 0)), ["a", "b"]);
}

#[test]
fn recovery_neither_reads_nor_cuts_what_was_synced() {
    let mut broker = with_records(&["a", "b"]);
    broker.stop();
    broker.restart();
    broker.connect().append(("t", 0), "c");
    let segment = broker.segment_files("t", 0, "log").remove(0);
    broker.kill();
    let mut bytes = fs::read(&segment).unwrap();
    bytes[batch("a").len() - 2] ^= 1;
    fs::write(&segment, &bytes).unwrap();

    broker.restart();
    assert_eq!(broker.connect().offsets(("t", 0)), (0, 3));
    assert_eq!(fs::read(&segment).unwrap(), bytes);
}

#[test]
fn a_write_that_fails_is_not_acknowledged() {
    const FILE_BYTES_MAX: u64 = 200_000;
    let mut broker = with_records(&[]);
    let limit = Rlimit { current: Some(FILE_BYTES_MAX), maximum: Some(FILE_BYTES_MAX) };
    prlimit(Pid::from_raw(broker.pid() as i32), Resource::Fsize, limit).unwrap();

    let (mut client, mut acknowledged) = (broker.connect(), Vec::new());
    for value in (0..10).map(|seed| noise(seed, 30_000)) {
        match client.try_call(BY_NAME, &produce("t", [(0, batch(&value))])).map(outcomes) {
            Ok(offsets) if offsets[0].is_ok() => acknowledged.push(value),
            _ => break,
        }
    }
    assert_eq!(acknowledged.len(), 6);
    assert_eq!(broker.wait().code(), Some(1));
    assert!(broker.wait_for_line("error: ").contains("File too large"));

    broker.restart();
    assert!(broker.connect().values(("t", 0)) == acknowledged);
    assert_eq!(broker.connect().append(("t", 0), "a"), 6);
}

#[test]
fn the_journal_outlives_a_kill_and_a_change_of_shards_and_is_gone_after_a_stop() {
    let mut broker = with_records(&["a", "b"]);
    broker.kill();
    broker.set("shard.cores", &allowed_cores()[0].to_string()).restart();
    broker.connect().append(("t", 0), "c");
    broker.stop();
    assert!(broker.journal_files().is_empty());
    let stored = fs::read(broker.segment_files("t", 0, "log").remove(0)).unwrap();
    assert_eq!(stored.len(), 3 * batch("a").len());
}

fn with_records(values: &[&str]) -> Broker {
    let broker = start(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    values.iter().for_each(|value| _ = client.append(("t", 0), value));
    broker
}
