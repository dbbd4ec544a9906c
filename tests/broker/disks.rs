//! Disks that fill up or fail, and damage that a lone broker has no other copy for.

use std::fs;

use harness::{Broker, Settings, eventually, eventually_some};
use protocol::ErrorCode;
use protocol::messages::describe_log_dirs::DescribeLogDirsRequest;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::launch::{assert_refused, prepare, start};
use crate::mounts::{Filesystem, Kind};
use crate::requests::{Requests, batch, delete_records, noise, outcomes, produce};

const STORAGE_ERROR: ErrorCode = ErrorCode::KAFKA_STORAGE_ERROR;
const SMALL_SEGMENTS: Settings<'_> = &[("segment.bytes", "1048576")];

/// A running broker whose only log directory is a filesystem.
fn start_on(kind: Kind, settings: Settings<'_>) -> Option<(Broker, Filesystem)> {
    let mut broker = prepare(settings);
    let filesystem = Filesystem::mount(kind, &broker.log_dirs()[0])?;
    broker.restart();
    Some((broker, filesystem))
}

/// Retries while the disk is said to be full.
fn append_once_there_is_room(broker: &Broker, topic: &str, value: &[u8]) -> i64 {
    eventually_some("room", || match broker.connect().try_append((topic, 0), batch(value)) {
        Err(STORAGE_ERROR) => None,
        outcome => Some(outcome.unwrap()),
    })
}

#[test]
fn producers_stop_at_the_reserve_until_records_are_deleted() {
    let Some((mut broker, _filesystem)) = start_on(Kind::Tmpfs, &[]) else { return };
    let (mut client, mut acknowledged) = (broker.connect(), Vec::new());
    client.create_topic("t", 1, SMALL_SEGMENTS);
    let mut fill = |broker: &Broker| {
        let mut client = broker.connect();
        eventually("a full disk", || {
            loop {
                let number = acknowledged.len();
                let value = noise(number as u64, [5000, 200_000][number % 2]);
                match client.try_append(("t", 0), batch(&value)) {
                    Ok(_) => acknowledged.push(value),
                    Err(error) => break assert_eq!(error, STORAGE_ERROR),
                }
            }
            broker.log().contains("is nearly full")
        });
    };
    fill(&broker);
    let old = outcomes(client.call(3, &produce("t", [(0, batch("old"))])));
    assert_eq!(old, [Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)]);
    assert!(!broker.log().contains("No space left"));
    broker.kill();
    broker.restart();
    fill(&broker);

    let (mut client, end) = (broker.connect(), acknowledged.len() as i64);
    assert!(end > 200 && client.values(("t", 0)) == acknowledged);
    let deleted = client.call_latest(&delete_records(("t", 0), end / 2));
    assert_eq!(deleted.topics[0].partitions[0].error_code, ErrorCode::NONE);
    assert_eq!(append_once_there_is_room(&broker, "t", b"more"), end);
}

#[test]
fn a_disk_that_another_program_fills_loses_nothing_and_can_be_deleted_from() {
    for kind in [Kind::Tmpfs, Kind::Ext4] {
        let checks = [("log.retention.check.interval.ms", "100")];
        let Some((mut broker, filesystem)) = start_on(kind, &checks) else { continue };
        let mut client = broker.connect();
        for topic in ["doomed", "expiring", "t"] {
            client.create_topic(topic, 1, SMALL_SEGMENTS);
        }
        for topic in ["doomed", "expiring"].repeat(12) {
            append_once_there_is_room(&broker, topic, &noise(0, 500_000));
        }
        // These are only in the journal and in memory.
        let mut values = Vec::from_iter((0..20).map(|seed| noise(seed, 3000)));
        values.iter().for_each(|value| _ = append_once_there_is_room(&broker, "t", value));
        filesystem.fill();
        while let value = noise(values.len() as u64, 3000)
            && client.try_append(("t", 0), batch(&value)).is_ok()
        {
            values.push(value);
        }

        broker.kill();
        filesystem.fill();
        broker.restart();
        let mut client = broker.connect();
        assert!(client.values(("t", 0)) == values);
        assert_eq!(client.try_append(("t", 0), batch("refused")), Err(STORAGE_ERROR));
        client.create_topic("waiting", 1, &[]);
        assert_eq!(client.try_fetch(("waiting", 0), 0), Err(STORAGE_ERROR));

        filesystem.fill();
        client.set_setting((crate::requests::TOPIC, "expiring"), "retention.ms", "1");
        client.delete_topic("doomed");
        assert_eq!(append_once_there_is_room(&broker, "t", b"more"), values.len() as i64);
        eventually("the new topic", || client.try_append(("waiting", 0), batch("a")).is_ok());
        eventually("retention", || client.offsets(("expiring", 0)) == (12, 12));

        filesystem.fill();
        broker.stop();
        filesystem.fill();
        broker.restart();
        broker.wait_for_line("is nearly full");
        filesystem.make_room();
        assert_eq!(append_once_there_is_room(&broker, "t", b"last"), values.len() as i64 + 1);
        broker.stop();
    }
}

#[test]
fn with_no_room_at_all_a_stop_gives_up_and_a_start_waits() {
    let patience = [("log.dir.failure.timeout.ms", "100")];
    let Some((mut broker, filesystem)) = start_on(Kind::Tmpfs, &patience) else { return };
    broker.connect().create_topic("t", 1, &[]);
    broker.connect().append(("t", 0), "a");
    eventually("the journal's end", || broker.journal_files().is_empty());
    filesystem.fill();
    broker.wait_for_line("is nearly full");
    fs::remove_dir_all(broker.log_dirs()[0].join("shardlog.spare")).unwrap();
    filesystem.fill();
    assert_eq!(broker.connect().values(("t", 0)), ["a"]);
    assert_eq!(broker.terminate().code(), Some(1));
    assert!(broker.wait_for_line("error: ").contains("lack of room"));

    broker.spawn(&mut broker.command());
    broker.wait_for_line("waiting for room");
    filesystem.make_room();
    broker.wait_until_serving();
    assert_eq!(append_once_there_is_room(&broker, "t", b"b"), 1);
}

/// Gives a broker, whose topic `t` is in `data`, a second directory with a topic `other`.
fn add_second_directory(broker: &mut Broker, settings: Settings<'_>) {
    broker.connect().create_topic("t", 2, settings);
    broker.stop();
    broker.set("log.dirs", "data,second").restart();
    broker.connect().create_topic("other", 1, &[]);
    assert!(broker.partition_dir("other", 0).starts_with(&broker.log_dirs()[1]));
}

#[track_caller]
fn assert_only_the_second_works(broker: &Broker) {
    broker.wait_for_line("\"data\" is offline");
    let mut client = broker.connect();
    for partition in [("t", 0), ("t", 1)] {
        eventually("a storage error", || client.try_fetch(partition, 0) == Err(STORAGE_ERROR));
        assert_eq!(client.try_append(partition, batch("lost")), Err(STORAGE_ERROR));
    }
    let described = client.call_latest(&DescribeLogDirsRequest { topics: None });
    let errors = Vec::from_iter(described.results.iter().map(|it| it.error_code));
    assert_eq!(errors, [STORAGE_ERROR, ErrorCode::NONE]);
    client.append(("other", 0), "a");
    client.assert_served();
}

#[test]
fn a_filesystem_that_fails_goes_offline_and_returns_with_what_was_synced() {
    let Some((mut broker, mut filesystem)) = start_on(Kind::Ext4, &[("metadata.log.dir", "meta")])
    else {
        return;
    };
    add_second_directory(&mut broker, &[("flush.messages", "1")]);
    broker.connect().append(("t", 0), "synced");
    filesystem.abort();
    assert_eq!(broker.connect().try_append(("t", 0), batch("lost")), Err(STORAGE_ERROR));
    assert_only_the_second_works(&broker);
    broker.stop();
    broker.restart();
    assert_only_the_second_works(&broker);
    broker.stop();

    filesystem.mount_again();
    broker.restart();
    assert_eq!(broker.connect().values(("t", 0)), ["synced"]);
}

#[test]
fn a_write_that_fails_takes_its_directory_offline_with_its_journal() {
    let mut broker = start(&[("metadata.log.dir", "meta")]);
    add_second_directory(&mut broker, &[]);
    let limit = Rlimit { current: Some(800_000), maximum: Some(800_000) };
    prlimit(Pid::from_raw(broker.pid() as i32), Resource::Fsize, limit).unwrap();
    broker.connect().append(("t", 1), "journaled");
    let too_much = batch(noise(0, 900_000));
    assert_eq!(broker.connect().try_append(("t", 0), too_much), Err(STORAGE_ERROR));
    assert_only_the_second_works(&broker);
    broker.stop();
    assert!(!broker.log_dirs()[0].join("shardlog.voucher").exists());

    broker.restart();
    assert_eq!(broker.connect().values(("t", 1)), ["journaled"]);
    assert_eq!(broker.connect().offsets(("t", 0)), (0, 0));
}

#[test]
fn a_directory_that_is_bad_at_the_start_is_offline_unless_it_has_the_metadata() {
    let mut broker = start(&[("metadata.log.dir", "meta")]);
    add_second_directory(&mut broker, &[]);
    broker.connect().append(("t", 0), "a");
    broker.kill();
    let (data, meta) = (broker.log_dirs().remove(0), broker.home().join("meta"));

    let unreadable = data.join("shardlog.journal-0");
    fs::create_dir(&unreadable).unwrap();
    broker.restart();
    assert_only_the_second_works(&broker);
    broker.kill();
    fs::remove_dir(unreadable).unwrap();

    let identity = fs::read(data.join("shardlog.identity")).unwrap();
    fs::write(data.join("shardlog.identity"), "rubbish").unwrap();
    broker.restart();
    assert_only_the_second_works(&broker);
    broker.kill();
    fs::write(data.join("shardlog.identity"), identity).unwrap();

    fs::rename(&meta, meta.with_extension("away")).unwrap();
    fs::write(&meta, "no directory").unwrap();
    assert_refused(&mut broker.command(), &["metadata log", "\"meta\""]);
    fs::remove_file(&meta).unwrap();
    fs::rename(meta.with_extension("away"), &meta).unwrap();
    broker.restart();
    assert_eq!(broker.connect().values(("t", 0)), ["a"]);
}

#[test]
fn the_journal_of_a_directory_that_was_away_is_replayed_when_it_returns() {
    let mut broker = start(&[("metadata.log.dir", "meta")]);
    add_second_directory(&mut broker, &[]);
    let data = broker.log_dirs().remove(0);
    let has_journal =
        |broker: &Broker| broker.journal_files().iter().any(|it| it.starts_with(&data));
    // The journal is emptied every few seconds, so the kill may come too late.
    let mut count = 0;
    while !has_journal(&broker) {
        if count > 0 {
            broker.restart();
        }
        count = broker.connect().append(("t", 0), "journaled") + 1;
        broker.kill();
    }
    broker.set("log.dirs", "second").restart();
    assert_eq!(broker.connect().try_fetch(("t", 0), 0), Err(STORAGE_ERROR));
    broker.connect().append(("other", 0), "meanwhile");
    broker.kill();

    broker.set("log.dirs", "data,second").restart();
    assert_eq!(broker.connect().values(("t", 0)), ["journaled"].repeat(count as usize));
    assert_eq!(broker.connect().values(("other", 0)), ["meanwhile"]);
}

#[test]
fn the_only_copy_of_a_damaged_log_is_reported_kept_and_served_around_the_damage() {
    let mut broker = start(&[("shard.journal.bytes", "0")]);
    broker.connect().create_topic("t", 1, &[]);
    ["a", "b", "c"].iter().for_each(|value| _ = broker.connect().append(("t", 0), value));
    broker.kill();
    let segment = broker.segment_files("t", 0, "log").remove(0);
    let (mut bytes, len) = (fs::read(&segment).unwrap(), batch("a").len());
    bytes[2 * len - 2] ^= 1;
    fs::write(&segment, &bytes).unwrap();

    broker.restart();
    assert!(broker.wait_for_line("is damaged").contains("offset 1"));
    broker.stop();
    broker.set("shard.scrub.interval.ms", "10").restart();
    assert!(broker.wait_for_line("serves what it can").contains("t-0"));
    assert_eq!(broker.connect().try_fetch(("t", 0), 2).unwrap(), bytes[2 * len..]);
    assert_eq!(broker.connect().append(("t", 0), "d"), 3);
    assert!(fs::read(&segment).unwrap().starts_with(&bytes));
}
