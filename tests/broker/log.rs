//! Segments: rolling, retention, deletion, timestamps and syncs.

use std::fs;

use harness::{Broker, Client, eventually};
use protocol::ErrorCode;

use crate::launch::{descriptors, proc_field, start};
use crate::requests::{
    BY_NAME, MIB, Requests, TOPIC, batch, batch_at, delete_records, noise, now_ms, produce, records,
};

const SMALL_SEGMENTS: (&str, &str) = ("log.segment.bytes", "1048576");
const EAGER_RETENTION: (&str, &str) = ("log.retention.check.interval.ms", "10");
const HOUR_MS: i64 = 3_600_000;

#[test]
fn a_segment_rolls_before_it_outgrows_its_size() {
    let mut broker = start(&[SMALL_SEGMENTS]);
    let (mut client, values) = fill(&broker, 8);
    assert!(client.values(("t", 0)) == values);
    // Index entries wait in memory until a checkpoint.
    broker.stop();
    for extension in ["log", "index", "timeindex"] {
        assert_eq!(base_offsets(&broker, extension), [0, 3, 6]);
    }
}

#[test]
fn a_segment_rolls_when_its_records_span_too_long() {
    let broker = start(&[("log.roll.hours", "1")]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    for age_minutes in [200, 170, 130, 100, 0] {
        client.try_append(("t", 0), batch_at(now_ms() - age_minutes * 60_000, "a")).unwrap();
    }
    assert_eq!(base_offsets(&broker, "log"), [0, 2, 4]);
}

#[test]
fn retention_by_time_deletes_old_segments_and_at_last_the_active_one() {
    let mut broker = start(&[EAGER_RETENTION, ("log.roll.hours", "1")]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    for age_hours in [9, 7, 3, 1] {
        client.try_append(("t", 0), batch_at(now_ms() - age_hours * HOUR_MS, "a")).unwrap();
    }
    client.set_setting((TOPIC, "t"), "retention.ms", &(5 * HOUR_MS).to_string());
    eventually("two segments to go", || base_offsets(&broker, "log") == [2, 3]);
    assert_eq!(client.offsets(("t", 0)), (2, 4));
    assert_eq!(client.try_fetch(("t", 0), 1), Err(ErrorCode::OFFSET_OUT_OF_RANGE));

    client.set_setting((TOPIC, "t"), "retention.ms", "60000");
    eventually("the rest to go", || base_offsets(&broker, "log") == [4]);
    broker.kill();
    broker.restart();
    assert_eq!(broker.connect().offsets(("t", 0)), (4, 4));
    assert_eq!(broker.connect().append(("t", 0), "b"), 4);
}

#[test]
fn retention_by_size_keeps_at_least_that_many_bytes() {
    let broker = start(&[SMALL_SEGMENTS, EAGER_RETENTION, ("log.retention.bytes", "1000000")]);
    let (mut client, values) = fill(&broker, 11);
    eventually("two segments to go", || base_offsets(&broker, "log") == [6, 9]);
    for extension in ["index", "timeindex"] {
        eventually("their indexes", || base_offsets(&broker, extension).iter().all(|&b| b >= 6));
    }
    assert!(client.values(("t", 0)) == values[6..]);
}

#[test]
fn deleted_records_stay_deleted_after_a_kill() {
    let mut broker = start(&[SMALL_SEGMENTS]);
    let (_, values) = fill(&broker, 7);
    for (before, segments) in [(4, &[3, 6][..]), (7, &[7])] {
        let response = broker.connect().call_latest(&delete_records(("t", 0), before));
        assert_eq!(response.topics[0].partitions[0].low_watermark.0, before);
        broker.kill();
        broker.restart();
        assert_eq!(broker.connect().offsets(("t", 0)), (before, 7));
        assert!(broker.connect().values(("t", 0)) == values[before as usize..]);
        eventually("the segments to go", || base_offsets(&broker, "log") == segments);
    }
}

#[test]
fn create_time_is_kept_and_can_be_searched() {
    let mut broker = start(&[]);
    let (mut client, then) = (broker.connect(), now_ms() - HOUR_MS);
    client.create_topic("t", 1, &[]);
    for delta in [10, 30, 20, 40] {
        client.try_append(("t", 0), batch_at(then + delta, noise(0, 5000))).unwrap();
    }
    let from_the_future = client.try_append(("t", 0), batch_at(now_ms() + 2 * HOUR_MS, "a"));
    assert_eq!(from_the_future, Err(ErrorCode::INVALID_TIMESTAMP));
    broker.kill();
    broker.restart();

    let mut client = broker.connect();
    let stored = records(client.try_fetch(("t", 0), 0).unwrap());
    assert_eq!(stored.iter().map(|r| r.timestamp_ms - then).collect::<Vec<_>>(), [10, 30, 20, 40]);
    let found = [0, 11, 20, 31, 41].map(|delta| client.offset_at(("t", 0), then + delta));
    assert_eq!(found, [0, 1, 1, 3, -1]);
}

#[test]
fn log_append_time_replaces_the_producers() {
    let broker = start(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[("message.timestamp.type", "LogAppendTime")]);
    let before = now_ms();
    let response = client.call(BY_NAME, &produce("t", [(0, batch_at(5, "a"))]));
    let stamp = response.responses[0].partition_responses[0].log_append_time_ms;
    assert!((before..=now_ms()).contains(&stamp));
    assert_eq!(records(client.try_fetch(("t", 0), 0).unwrap())[0].timestamp_ms, stamp);
    assert_eq!([stamp, stamp + 1].map(|time| client.offset_at(("t", 0), time)), [0, -1]);
}

#[test]
fn a_deleted_topic_frees_the_disk_and_its_namesake_starts_empty() {
    let mut broker = start(&[SMALL_SEGMENTS]);
    let (mut client, _) = fill(&broker, 4);
    client.values(("t", 0));
    client.delete_topic("t");
    eventually("its files to go", || {
        let names = fs::read_dir(&broker.log_dirs()[0]).unwrap().map(|e| e.unwrap().file_name());
        names.into_iter().all(|name| name.to_string_lossy().starts_with("shardlog."))
            && !descriptors(&broker).iter().any(|target| target.contains("/t-0"))
    });

    for value in ["second", "third"] {
        let mut client = broker.connect();
        client.create_topic("t", 1, &[]);
        assert_eq!(client.append(("t", 0), value), 0);
        broker.kill();
        broker.restart();
        assert_eq!(broker.connect().values(("t", 0)), [value]);
        broker.connect().delete_topic("t");
    }
}

#[test]
fn flush_messages_and_flush_ms_sync_and_nothing_else_does() {
    // The system's temporary directory may be in memory, where a sync does nothing.
    let disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let broker =
        start(&[("log.dirs", disk.path().to_str().unwrap()), ("shard.journal.bytes", "0")]);
    let mut client = broker.connect();
    client.create_topic("never", 1, &[]);
    client.create_topic("each", 1, &[("flush.messages", "1")]);
    // A timer of the old setting must not stand in for the new one.
    client.create_topic("timed", 1, &[("flush.ms", "86400000")]);
    client.append(("timed", 0), "a");
    client.set_setting((TOPIC, "timed"), "flush.ms", "5");

    let mut follows_a_sync = |topic| follows_a_sync(&broker, &mut client, topic);
    assert!((0..40).filter(|_| follows_a_sync("never")).count() < 20);
    assert!((0..40).all(|_| follows_a_sync("each")));
    let (mut appends, mut syncs) = (0, 0);
    eventually("most appends to follow a sync", || {
        appends += 1;
        syncs += usize::from(follows_a_sync("timed"));
        syncs >= 10 && syncs > appends / 4
    });
}

#[test]
fn flush_messages_syncs_the_journal() {
    let disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let broker = start(&[("log.dirs", disk.path().to_str().unwrap())]);
    let mut client = broker.connect();
    client.create_topic("never", 1, &[]);
    client.create_topic("each", 1, &[("flush.messages", "1")]);
    assert!((0..40).filter(|_| follows_a_sync(&broker, &mut client, "never")).count() < 20);
    assert!((0..40).all(|_| follows_a_sync(&broker, &mut client, "each")));
}

/// The kernel counts a page when it turns dirty, so writing to it again counts only after a sync.
fn follows_a_sync(broker: &Broker, client: &mut Client, topic: &'static str) -> bool {
    let io = format!("/proc/{}/io", broker.pid());
    let before = proc_field(&io, "write_bytes");
    client.try_append((topic, 0), batch("a")).unwrap();
    proc_field(&io, "write_bytes") != before
}

#[test]
fn delete_records_answers_for_what_an_operator_has_already_removed() {
    let mut broker = start(&[SMALL_SEGMENTS]);
    fill(&broker, 8);
    broker.stop();
    fs::remove_file(&broker.segment_files("t", 0, "log")[0]).unwrap();
    broker.restart();
    let response = broker.connect().call_latest(&delete_records(("t", 0), 1));
    let result = &response.topics[0].partitions[0];
    assert_eq!((result.error_code, result.low_watermark.0), (ErrorCode::NONE, 3));
}

#[test]
fn a_topic_that_is_created_in_several_steps_is_whole_when_the_answer_comes() {
    let broker = start(&[]);
    let mut client = broker.connect();
    client.create_topic("t", 600, &[]);
    (0..600).rev().for_each(|index| assert_eq!(client.append(("t", index), "a"), 0));
}

/// Makes the topic `t`, with batches of which three fill a small segment.
fn fill(broker: &Broker, count: u64) -> (Client, Vec<Vec<u8>>) {
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    let values: Vec<_> = (0..count).map(|seed| noise(seed, MIB * 3 / 10)).collect();
    values.iter().for_each(|value| _ = client.append(("t", 0), value));
    (client, values)
}

fn base_offsets(broker: &Broker, extension: &str) -> Vec<i64> {
    let files = broker.segment_files("t", 0, extension).into_iter();
    files.map(|file| file.file_stem().unwrap().to_str().unwrap().parse().unwrap()).collect()
}
