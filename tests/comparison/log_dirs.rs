//! AlterReplicaLogDirs, the future replica and cordons, on brokers of their own with two directories.

use std::thread;

use harness::{Broker, Kafka, eventually};
use protocol::messages::alter_replica_log_dirs::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic, AlterReplicaLogDirsRequest,
};
use protocol::messages::describe_log_dirs::{
    DescribableLogDirTopic, DescribeLogDirsRequest, DescribeLogDirsResult,
};
use protocol::records::Compression;
use protocol::{PartitionIndex, Str};

use crate::batches::{plain, sized};
use crate::requests::{self, BROKER, DELETE, SET};
use crate::side::{Server, Side};
use crate::transcript::{self, Transcript};

const TOPIC: &str = "moved";

#[test]
fn replicas_move_between_directories_as_in_kafka() {
    let kafka = thread::spawn(|| play(|settings| Server::Kafka(Kafka::start(settings))));
    let binary = env!("CARGO_BIN_EXE_shardlog");
    let shardlog = play(|settings| Server::Shardlog(Broker::start(binary, settings)));
    transcript::compare(&kafka.join().expect("Kafka did not start"), &shardlog);
}

fn play(start: impl FnOnce(harness::Settings<'_>) -> Server) -> Transcript {
    let home = tempfile::tempdir().unwrap();
    let paths = ["first", "second"].map(|name| home.path().join(name).display().to_string());
    let mut side = Side::new(start(&[
        ("node.id", "1"),
        ("log.dirs", &paths.join(",")),
        ("log.retention.ms", "-1"),
    ]));
    side.play(("log_dirs", moves));
    side.into_transcript()
}

fn moves(side: &mut Side) {
    let [first, second] = [0, 1].map(|place| describe(side)[place].log_dir.clone());
    let stray = requests::edit(BROKER, "1", &[("cordoned.log.dirs", SET, Some("/nowhere"))]);
    let is_refused = side.call(&stray).responses[0].error_code.is_error();
    side.differs("a cordon on no directory", is_refused, [true, false]);
    set(side, "cordoned.log.dirs", Some(&second));
    let topic = side.create(TOPIC, 3, &[]);
    side.call(&topic.produce(0, &plain(3)));
    show(side, "cordoned");

    for (label, moves) in [
        ("nothing", &[][..]),
        ("no partitions", &[(&*first, TOPIC, &[][..])]),
        ("where they are", &[(&first, TOPIC, &[0, 1, 1])]),
        ("to a cordoned one", &[(&second, TOPIC, &[0])]),
        ("unknown partitions", &[(&first, TOPIC, &[3, -1]), (&first, "missing", &[0])]),
        ("unknown directories", &[("/nowhere", TOPIC, &[0, 9]), ("first", TOPIC, &[1])]),
        ("twice", &[("/nowhere", TOPIC, &[0]), (&first, TOPIC, &[0])]),
    ] {
        side.ask_all(label, &alter(moves));
    }

    set(side, "cordoned.log.dirs", None);
    side.ask_latest("a move", &alter(&[(&second, TOPIC, &[0, 1])]));
    await_moves(side);
    show(side, "moved");
    side.ask("its records", 12, &topic.fetch(&[(0, 0)]));

    // Kafka lets the first megabytes through, whatever the rate.
    set(side, "replica.alter.log.dirs.io.max.bytes.per.second", Some("1"));
    (0..40).for_each(|_| _ = side.call(&topic.produce(2, &sized(Compression::None, 900_000))));
    side.ask_latest("a slow move", &alter(&[(&second, TOPIC, &[2])]));
    side.ask_latest("the same again", &alter(&[(&second, TOPIC, &[2])]));
    show(side, "under way");
    side.ask_latest("called off", &alter(&[(&first, TOPIC, &[2])]));
    await_moves(side);
    show(side, "as it was");
}

fn alter(moves: &[(&str, &str, &[i32])]) -> AlterReplicaLogDirsRequest {
    let directory = |&(path, name, indexes): &(&str, &str, &[i32])| {
        let partitions = indexes.iter().copied().map(PartitionIndex).collect();
        let topics = vec![AlterReplicaLogDirTopic { name: name.into(), partitions }];
        AlterReplicaLogDir { path: path.into(), topics }
    };
    AlterReplicaLogDirsRequest { dirs: moves.iter().map(directory).collect() }
}

fn set(side: &mut Side, name: &str, value: Option<&str>) {
    let operation = if value.is_some() { SET } else { DELETE };
    let request = requests::edit(BROKER, "1", &[(name, operation, value)]);
    side.ask_latest(&format!("{name}, operation {operation}"), &request);
    side.settle();
}

fn describe(side: &mut Side) -> Vec<DescribeLogDirsResult> {
    let partitions = (0..3).map(PartitionIndex).collect();
    let topics = Some(vec![DescribableLogDirTopic { topic: TOPIC.into(), partitions }]);
    let mut results = side.call(&DescribeLogDirsRequest { topics }).results;
    results.sort_by_key(|result| Str::clone(&result.log_dir));
    results
}

/// How far a copy has come depends on the moment.
fn show(side: &mut Side, label: &str) {
    for (place, result) in describe(side).into_iter().enumerate() {
        let partitions = result.topics.into_iter().flat_map(|topic| topic.partitions);
        let mut shown = Vec::from_iter(partitions.map(|it| {
            let size = (!it.is_future_key).then_some(it.partition_size);
            (it.partition_index, it.is_future_key, size, it.offset_lag.signum())
        }));
        shown.sort();
        side.note(&format!("{label}: {place}"), (result.error_code, result.is_cordoned, shown));
    }
}

fn await_moves(side: &mut Side) {
    eventually("the moves", || {
        let topics = describe(side).into_iter().flat_map(|result| result.topics);
        topics.flat_map(|topic| topic.partitions).all(|partition| !partition.is_future_key)
    });
}
