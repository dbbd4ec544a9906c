//! Reassignments and UnregisterBroker, on clusters of their own with a second broker.

use std::{fs, thread};

use harness::{Broker, Kafka, eventually, free_address};
use protocol::messages::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use protocol::messages::list_partition_reassignments::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsTopics,
};
use protocol::messages::unregister_broker::UnregisterBrokerRequest;
use protocol::{BrokerId, PartitionIndex};

use crate::batches::plain;
use crate::requests;
use crate::side::{Server, Side};
use crate::transcript::{self, Transcript};

const TOPIC: &str = "moved";
const VOTERS: &str = "controller.quorum.voters";

/// A partition, and its replicas or else a cancellation.
type Wish<'a> = (i32, Option<&'a [i32]>);

#[test]
fn partitions_move_between_brokers_as_in_kafka() {
    let kafka = thread::spawn(|| {
        let first = Kafka::start(&[("log.retention.ms", "-1")]);
        let file = fs::read_to_string(first.home().join("server.properties")).unwrap();
        let voters = file.lines().rev().find_map(|line| line.strip_prefix(VOTERS)).unwrap();
        play(Server::Kafka(first), &voters[1..], Kafka::start)
    });
    let (binary, clients, controller) =
        (env!("CARGO_BIN_EXE_shardlog"), free_address(), free_address());
    let voters = format!("1@{controller}");
    let first = Broker::start(
        binary,
        &[
            ("node.id", "1"),
            ("process.roles", "broker,controller"),
            ("listeners", &format!("PLAINTEXT://{clients},CONTROLLER://{controller}")),
            ("controller.listener.names", "CONTROLLER"),
            (VOTERS, &voters),
            ("log.retention.ms", "-1"),
            ("shard.balancer.mode", "paused"),
        ],
    );
    let shardlog =
        play(Server::Shardlog(first), &voters, |settings| Broker::start(binary, settings));
    transcript::compare(&kafka.join().expect("Kafka did not start"), &shardlog);
}

fn play<T>(
    first: Server,
    voters: &str,
    start: impl FnOnce(harness::Settings<'_>) -> T,
) -> Transcript {
    let mut side = Side::new(first);
    let topic = side.create(TOPIC, 4, &[]);
    side.call(&topic.produce(0, &plain(3)));
    let second = start(&[
        ("node.id", "2"),
        ("process.roles", "broker"),
        ("listeners", &format!("PLAINTEXT://{}", free_address())),
        ("controller.listener.names", "CONTROLLER"),
        (VOTERS, voters),
        ("log.retention.ms", "-1"),
    ]);
    side.play(("reassignments: refusals", refusals));
    side.play(("reassignments: completed", completed));
    drop(second);
    side.play(("reassignments: under way", under_way));
    side.play(("reassignments: unregister", unregister));
    side.into_transcript()
}

fn refusals(side: &mut Side) {
    let wishes: [&[Wish]; 7] = [
        &[],
        &[(0, None)],
        &[(0, Some(&[]))],
        &[(0, Some(&[1, 1]))],
        &[(0, Some(&[1, 7])), (1, Some(&[-1]))],
        &[(4, Some(&[1])), (-1, None)],
        &[(0, Some(&[1])), (0, Some(&[1]))],
    ];
    for wishes in wishes {
        side.ask_all(&format!("{wishes:?}"), &alter(TOPIC, wishes));
    }
    side.ask_all("a missing topic", &alter("missing", &[(0, Some(&[1])), (0, None)]));
    side.ask_all("no topic", &AlterPartitionReassignmentsRequest::default());
    side.ask_latest(
        "a fixed factor",
        &fixed(&[(0, Some(&[1, 2])), (1, Some(&[1])), (2, Some(&[7, 8]))]),
    );
    show(side, "after the refusals");
}

fn completed(side: &mut Side) {
    for replicas in [&[1, 2][..], &[2, 1], &[2], &[1]] {
        side.ask_latest(&format!("to {replicas:?}"), &alter(TOPIC, &[(0, Some(replicas))]));
        side.settle();
        eventually("the move to end", || side.call(&list(None)).topics.is_empty());
        show(side, &format!("on {replicas:?}"));
    }
}

/// Broker 2 is down.
fn under_way(side: &mut Side) {
    side.ask_latest(
        "start",
        &alter(TOPIC, &[(0, Some(&[2])), (1, Some(&[1, 2])), (3, Some(&[2, 1]))]),
    );
    show(side, "started");
    let selections: [&[(&str, &[i32])]; 4] =
        [&[], &[(TOPIC, &[])], &[(TOPIC, &[2])], &[(TOPIC, &[3, 0, 0, 9, -1]), ("missing", &[0])]];
    for selection in selections {
        side.ask_all(&format!("list {selection:?}"), &list(Some(selection)));
    }
    side.ask_latest("the target's factor counts", &fixed(&[(0, Some(&[2])), (1, Some(&[1]))]));
    side.ask_latest("the same again", &alter(TOPIC, &[(1, Some(&[1, 2]))]));
    side.ask_latest("another order", &alter(TOPIC, &[(3, Some(&[1, 2]))]));
    show(side, "turned");
    side.ask_latest("cancel", &alter(TOPIC, &[(0, None), (2, None), (3, None)]));
    show(side, "cancelled");
}

fn unregister(side: &mut Side) {
    for (label, id) in [("unknown", 7), ("negative", -1), ("down", 2), ("again", 2)] {
        side.ask_all(label, &UnregisterBrokerRequest { broker_id: BrokerId(id) });
    }
    show(side, "unregistered");
    side.ask_latest("to that broker", &alter(TOPIC, &[(0, Some(&[2]))]));
    side.ask_latest("cancel", &alter(TOPIC, &[(1, None)]));
    show(side, "at the end");
}

fn show(side: &mut Side, label: &str) {
    side.settle();
    side.ask_all(label, &list(None));
    let mut partitions = side.call(&requests::metadata(&[TOPIC])).topics.remove(0).partitions;
    partitions.sort_by_key(|partition| partition.partition_index);
    let states = partitions.into_iter().map(|mut it| {
        it.isr_nodes.sort();
        (it.leader_id, it.replica_nodes, it.isr_nodes)
    });
    side.note(label, Vec::from_iter(states));
}

fn alter(topic: &str, wishes: &[Wish]) -> AlterPartitionReassignmentsRequest {
    let partitions = wishes.iter().map(|&(index, replicas)| ReassignablePartition {
        partition_index: PartitionIndex(index),
        replicas: replicas.map(|ids| ids.iter().copied().map(BrokerId).collect()),
    });
    let topics = vec![ReassignableTopic { name: topic.into(), partitions: partitions.collect() }];
    AlterPartitionReassignmentsRequest { topics, ..Default::default() }
}

fn fixed(wishes: &[Wish]) -> AlterPartitionReassignmentsRequest {
    AlterPartitionReassignmentsRequest {
        allow_replication_factor_change: false,
        ..alter(TOPIC, wishes)
    }
}

fn list(selection: Option<&[(&str, &[i32])]>) -> ListPartitionReassignmentsRequest {
    let topic = |&(name, indexes): &(&str, &[i32])| ListPartitionReassignmentsTopics {
        name: name.into(),
        partition_indexes: indexes.iter().copied().map(PartitionIndex).collect(),
    };
    let topics = selection.map(|selection| selection.iter().map(topic).collect());
    ListPartitionReassignmentsRequest { topics, ..Default::default() }
}
