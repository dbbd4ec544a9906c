//! DescribeCluster, DescribeQuorum, ElectLeaders and DescribeLogDirs.

use protocol::PartitionIndex;
use protocol::messages::describe_cluster::DescribeClusterRequest;
use protocol::messages::describe_log_dirs::{DescribableLogDirTopic, DescribeLogDirsRequest};
use protocol::messages::describe_quorum::*;
use protocol::messages::elect_leaders::{ElectLeadersRequest, TopicPartitions};

use crate::batches::plain;
use crate::side::Side;

/// Topics by name, each with some of its partitions.
type Selection<'a> = &'a [(&'a str, &'a [i32])];

fn select<T>(selection: Selection<'_>, make: impl Fn(&str, Vec<PartitionIndex>) -> T) -> Vec<T> {
    let indexes = |numbers: &[i32]| numbers.iter().copied().map(PartitionIndex).collect();
    selection.iter().map(|&(name, numbers)| make(name, indexes(numbers))).collect()
}

pub fn describe_cluster(side: &mut Side) {
    for endpoint_type in 0..=3 {
        for everything in [false, true] {
            let request = DescribeClusterRequest {
                endpoint_type,
                include_cluster_authorized_operations: everything,
                include_fenced_brokers: everything,
            };
            side.ask_all(&format!("{request:?}"), &request);
        }
    }
}

pub fn describe_quorum(side: &mut Side) {
    const LOG: &str = "__cluster_metadata";
    let selections: [Selection; 6] =
        [&[(LOG, &[0])], &[(LOG, &[1])], &[(LOG, &[0, 1])], &[(LOG, &[])], &[("other", &[0])], &[]];
    for selection in selections {
        let topics = select(selection, |name, indexes| RequestTopicData {
            topic_name: name.into(),
            partitions: Vec::from_iter(
                indexes.into_iter().map(|partition_index| RequestPartitionData { partition_index }),
            ),
        });
        side.ask_all(&format!("{selection:?}"), &DescribeQuorumRequest { topics });
    }
}

pub fn elect_leaders(side: &mut Side) {
    side.create("elect", 2, &[]);
    let selections: [Option<Selection>; 5] = [
        None,
        Some(&[]),
        Some(&[("elect", &[])]),
        Some(&[("elect", &[1, 0, 2, -1]), ("missing", &[0])]),
        Some(&[("elect", &[0, 0])]),
    ];
    for selection in selections {
        for election_type in 0..=2 {
            let topic_partitions = selection.map(|selection| {
                select(selection, |name, partitions| TopicPartitions {
                    topic: name.into(),
                    partitions,
                })
            });
            let request =
                ElectLeadersRequest { election_type, topic_partitions, ..Default::default() };
            side.ask_all(&format!("type {election_type}, {selection:?}"), &request);
        }
    }
}

pub fn log_dirs(side: &mut Side) {
    let topic = side.create("sizes", 3, &[]);
    side.call(&topic.produce(0, &plain(3)));
    side.call(&topic.produce(1, &plain(1)));
    let selections: [Option<Selection>; 5] = [
        None,
        Some(&[]),
        Some(&[("sizes", &[])]),
        Some(&[("sizes", &[1, 0, 0, 9, -1]), ("missing", &[0])]),
        Some(&[("missing", &[0])]),
    ];
    for selection in selections {
        let topics = selection.map(|selection| {
            select(selection, |name, partitions| DescribableLogDirTopic {
                topic: name.into(),
                partitions,
            })
        });
        side.ask_all(&format!("{selection:?}"), &DescribeLogDirsRequest { topics });
    }
}
