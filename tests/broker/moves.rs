//! Partitions that move between shards and directories while they are written and read.

use std::fs;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::thread;

use harness::{Broker, Client, eventually, eventually_some};
use protocol::layout::{
    DescribeLayoutRequest, DescribeLayoutResponse, DrainLogDirRequest, MoveToLogDirRequest,
    MoveToShardRequest,
};
use protocol::messages::find_coordinator::FindCoordinatorRequest;
use protocol::messages::heartbeat::HeartbeatRequest;
use protocol::messages::join_group::{JoinGroupRequest, JoinGroupRequestProtocol};
use protocol::messages::produce::ProduceRequest;
use protocol::{ErrorCode, PartitionIndex};

use crate::launch::start;
use crate::requests::{
    BY_NAME, EVERY_BROKER, MIB, Partition, Requests, THIS_BROKER, fetched, idempotent_batch,
    long_poll, noise, outcomes, produce, records,
};

const TWO_DIRECTORIES: (&str, &str) = ("log.dirs", "a,b");
const RATE: &str = "replica.alter.log.dirs.io.max.bytes.per.second";
const IN_FLIGHT: i32 = 5;

#[test]
fn a_thousand_shard_moves_and_twenty_disk_moves_lose_double_reorder_and_fail_nothing() {
    let mut broker = start(&[TWO_DIRECTORIES, ("log.segment.bytes", "1048576")]);
    let mut client = broker.connect();
    client.create_topic("t", 2, &[]);
    let count = under_load(&broker, &[0, 1], || {
        let mut places = layout(&mut client).partitions;
        for turn in 0..1000 {
            let (index, place) = (turn % 2, &mut places[turn as usize % 2]);
            place.shard = 1 - place.shard;
            assert_eq!(move_to_shard(&mut client, ("t", index), place.shard), ErrorCode::NONE);
            if turn % 49 == 48 {
                place.log_dir = 1 - place.log_dir;
                let answer = move_to_directory(&mut client, ("t", index), place.log_dir);
                assert_eq!(answer, ErrorCode::NONE);
                await_directory(&mut client, index, place.log_dir);
            }
        }
    });
    let DescribeLayoutResponse { shard_moves, log_dir_moves, .. } = layout(&mut client);
    assert_eq!((shard_moves, log_dir_moves), (1000, 20));

    broker.kill();
    broker.restart();
    for index in 0..2 {
        assert!(broker.connect().values(("t", index)).into_iter().eq((0..count).map(value)));
    }
}

#[test]
fn the_load_evens_out_when_all_hot_partitions_are_on_one_shard() {
    // However little of a core a busy machine leaves it, the shard counts as hot.
    let broker = start(&[("shard.balance.busy.percent", "0")]);
    let mut client = broker.connect();
    client.create_topic("t", 12, &[]);
    let on_first = layout(&mut client).partitions.into_iter().filter(|it| it.shard == 0);
    let hot = Vec::from_iter(on_first.map(|partition| partition.index.0));
    assert_eq!(move_to_shard(&mut client, ("t", hot[0]), 0), ErrorCode::NONE);

    let mut shards = || {
        let partitions = layout(&mut client).partitions;
        Vec::from_iter(hot.iter().map(|&index| partitions[index as usize].shard))
    };
    under_load(&broker, &hot, || {
        eventually("the load to even out", || shards().iter().sum::<i32>() == 3);
    });
    assert_eq!(shards()[0], 0, "the pinned partition has moved");
}

#[test]
fn a_throttled_move_shows_and_is_called_off_or_outlasts_a_kill() {
    let mut broker = start(&[TWO_DIRECTORIES]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    let values = Vec::from_iter((0..4).map(|seed| noise(seed, MIB / 2)));
    values.iter().for_each(|value| _ = client.append(("t", 0), value));
    client.set_setting(EVERY_BROKER, RATE, "1");
    let has_copy = |broker: &Broker| names(broker, 1).iter().any(|name| name.starts_with("t-0"));

    assert_eq!(move_to_directory(&mut client, ("t", 0), 1), ErrorCode::NONE);
    assert!(has_copy(&broker) && layout(&mut client).log_dirs[1].moves_in == 1);
    assert_eq!(move_to_directory(&mut client, ("t", 0), 0), ErrorCode::NONE);
    eventually("the copy to go", || !has_copy(&broker));

    assert_eq!(move_to_directory(&mut client, ("t", 0), 1), ErrorCode::NONE);
    broker.kill();
    broker.restart();
    let mut client = broker.connect();
    let partition = layout(&mut client).partitions.remove(0);
    assert_eq!((partition.log_dir, partition.future_log_dir), (0, 1));
    client.set_setting(THIS_BROKER, RATE, "100000000");
    await_directory(&mut client, 0, 1);
    assert!(client.values(("t", 0)) == values);

    client.set_setting(THIS_BROKER, RATE, "1");
    assert_eq!(move_to_directory(&mut client, ("t", 0), 0), ErrorCode::NONE);
    client.delete_topic("t");
    let is_bare = |place| names(&broker, place).iter().all(|name| name.starts_with("shardlog."));
    eventually("both to go with their topic", || is_bare(0) && is_bare(1));
}

#[test]
fn a_drained_directory_can_be_taken_away_and_no_group_notices_the_drain() {
    let mut broker = start(&[
        TWO_DIRECTORIES,
        ("offsets.topic.num.partitions", "2"),
        ("group.initial.rebalance.delay.ms", "0"),
    ]);
    let mut client = broker.connect();
    client.create_topic("t", 4, &[]);
    (0..4).for_each(|index| _ = client.append(("t", index), index.to_string()));
    // Groups that are in the middle of a rebalance are in no log, so a reload would lose them.
    let heartbeats = ["even", "uneven"].map(|group| join(&mut client, group));
    let coordinator = ("__consumer_offsets", 0);
    let answers = [0, 1].map(|shard| move_to_shard(&mut client, coordinator, shard));
    assert!(answers.contains(&ErrorCode::INVALID_REQUEST), "{answers:?}");

    assert_eq!(drain(&mut client, 1), ErrorCode::NONE);
    assert_eq!(drain(&mut client, 0), ErrorCode::INVALID_REQUEST);
    eventually("the drain", || layout(&mut client).log_dirs[1].state == "drained");
    for heartbeat in &heartbeats {
        assert_eq!(client.call(3, heartbeat).error_code, ErrorCode::NONE);
    }
    broker.kill();
    broker.restart();
    let mut client = broker.connect();
    client.create_topic("later", 4, &[]);
    assert_eq!(layout(&mut client).log_dirs[1].state, "drained");
    assert_eq!(move_to_directory(&mut client, ("t", 0), 1), ErrorCode::INVALID_REPLICA_ASSIGNMENT);

    broker.stop();
    broker.set("log.dirs", "a").restart();
    let mut client = broker.connect();
    (0..4).for_each(|index| assert_eq!(client.values(("t", index)), [index.to_string()]));
    assert_eq!(layout(&mut client).partitions.len(), 10);
}

/// Runs `action` beside an idempotent producer, which pipelines and takes no error, and a consumer
/// of these partitions of `t`. Returns how many records each has got.
fn under_load(broker: &Broker, indexes: &[i32], action: impl FnOnce()) -> i32 {
    /// Also when the action panics.
    struct Ending<'a>(&'a AtomicBool);
    impl Drop for Ending<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (is_ending, count) = (AtomicBool::new(false), AtomicI32::new(i32::MAX));
    let (producer, consumer) = (broker.connect(), broker.connect());
    thread::scope(|scope| {
        scope.spawn(|| write(producer, indexes, &is_ending, &count));
        scope.spawn(|| read(consumer, indexes, &count));
        let _ending = Ending(&is_ending);
        action();
    });
    count.into_inner()
}

/// Sets `count` before it sends the last records.
fn write(mut client: Client, indexes: &[i32], is_ending: &AtomicBool, count: &AtomicI32) {
    let id = client.new_producer_id();
    for step in 0.. {
        if is_ending.load(Relaxed) {
            count.fetch_min(step + 1, Relaxed);
        }
        if step < count.load(Relaxed) {
            let batches = indexes.iter().map(|&it| (it, idempotent_batch(id, step, value(step))));
            client.send(BY_NAME, &produce("t", batches));
        }
        let answered = step - (IN_FLIGHT - 1);
        if answered == count.load(Relaxed) {
            return;
        } else if answered >= 0 {
            let expected = vec![Ok(answered.into()); indexes.len()];
            assert_eq!(outcomes(client.receive::<ProduceRequest>()), expected);
        }
    }
}

fn read(mut client: Client, indexes: &[i32], count: &AtomicI32) {
    let mut positions = Vec::from_iter(indexes.iter().map(|&index| (index, 0)));
    while positions.iter().any(|&(_, next)| next < count.load(Relaxed).into()) {
        let answers = fetched(client.call(BY_NAME, &long_poll("t", positions.clone())));
        for ((_, next), bytes) in positions.iter_mut().zip(answers) {
            for record in records(bytes.unwrap()) {
                assert_eq!(record.offset.0, *next);
                assert!(record.value.unwrap() == value(*next as i32), "at offset {next}");
                *next += 1;
            }
        }
    }
}

/// Most go through the journal, and some straight to their segment.
fn value(sequence: i32) -> Vec<u8> {
    noise(sequence as u64, if sequence % 40 == 0 { 10_000 } else { 50 })
}

/// Returns the heartbeat of a member that has joined and not yet synced.
fn join(client: &mut Client, group: &str) -> HeartbeatRequest {
    let find =
        FindCoordinatorRequest { coordinator_keys: vec![group.into()], ..Default::default() };
    let join = JoinGroupRequest {
        group_id: group.into(),
        session_timeout_ms: 300_000,
        rebalance_timeout_ms: 300_000,
        protocol_type: "any".into(),
        protocols: vec![JoinGroupRequestProtocol { name: "any".into(), ..Default::default() }],
        ..Default::default()
    };
    eventually_some("a coordinator", || {
        client.call_latest(&find);
        let joined = client.call(3, &join);
        (joined.error_code == ErrorCode::NONE).then(|| HeartbeatRequest {
            group_id: group.into(),
            generation_id: joined.generation_id,
            member_id: joined.member_id,
            ..Default::default()
        })
    })
}

fn layout(client: &mut Client) -> DescribeLayoutResponse {
    client.call_latest(&DescribeLayoutRequest { include_partitions: true })
}

fn move_to_shard(client: &mut Client, (topic, index): Partition, shard: i32) -> ErrorCode {
    let request = MoveToShardRequest { topic: topic.into(), index: PartitionIndex(index), shard };
    // A starved machine may keep a write from ending in time.
    eventually_some("the move", || {
        Some(client.call_latest(&request).error_code)
            .filter(|&error| error != ErrorCode::REQUEST_TIMED_OUT)
    })
}

fn move_to_directory(client: &mut Client, (topic, index): Partition, place: i32) -> ErrorCode {
    let path = layout(client).log_dirs[place as usize].path.clone();
    let request = MoveToLogDirRequest { topic: topic.into(), index: PartitionIndex(index), path };
    client.call_latest(&request).error_code
}

fn await_directory(client: &mut Client, index: i32, place: i32) {
    eventually("the move", || layout(client).partitions[index as usize].log_dir == place);
}

fn drain(client: &mut Client, place: usize) -> ErrorCode {
    let path = layout(client).log_dirs[place].path.clone();
    client.call_latest(&DrainLogDirRequest { path, is_draining: true }).error_code
}

fn names(broker: &Broker, place: usize) -> Vec<String> {
    let entries = fs::read_dir(&broker.log_dirs()[place]).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}
