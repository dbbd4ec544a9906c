//! Where replicas go, and which of them a consumer reads.

use std::collections::BTreeSet;

use harness::{Cluster, Metadata, Settings, eventually};
use protocol::{BrokerId, ErrorCode};

use crate::records::{assert_serves, fetch, fetch_request, fetched, numbers, write};
use crate::topics::{self, TOPIC, assigned, counted, try_create};
use crate::{prepare, start_cluster, started};

fn start_in_racks(racks: &[&str], settings: Settings<'_>) -> Cluster {
    let mut cluster = prepare(racks.len() as i32, Metadata::OnBrokers, settings);
    for (id, rack) in (1..).zip(racks) {
        cluster.node_mut(id).set("broker.rack", rack);
    }
    started(cluster)
}

#[test]
fn replicas_and_leaders_spread_over_racks_and_brokers() {
    let racks = ["east", "east", "west", "west"];
    let cluster = start_in_racks(&racks, &[]);
    assert_eq!(try_create(&mut cluster.connect(), counted(TOPIC, 8, 2)), ErrorCode::NONE);

    let partitions = cluster.wait_until_in_sync(TOPIC);
    for state in &partitions {
        let used = BTreeSet::from_iter(state.replicas.iter().map(|&id| racks[id as usize - 1]));
        assert_eq!(used.len(), 2, "{state:?}");
    }
    for id in 1..=4 {
        let led = partitions.iter().filter(|state| state.leader == Some(id)).count();
        let held = partitions.iter().filter(|state| state.replicas.contains(&id)).count();
        assert_eq!((led, held), (2, 4), "broker {id} in {partitions:?}");
    }
}

#[test]
fn an_assignment_is_followed_or_refused() {
    let cluster = start_cluster(&[]);
    let create = |topic| try_create(&mut cluster.connect(), topic);
    assert_eq!(create(assigned(&[&[1, 7]], &[])), ErrorCode::INVALID_REPLICA_ASSIGNMENT);
    assert_eq!(create(counted(TOPIC, 1, 4)), ErrorCode::INVALID_REPLICATION_FACTOR);

    topics::create(&cluster, &[&[3, 1], &[3, 2]], &[]);
    let placed = cluster.partitions(TOPIC).into_iter().map(|state| (state.leader, state.replicas));
    assert_eq!(Vec::from_iter(placed), [(Some(3), vec![3, 1]), (Some(3), vec![3, 2])]);
    let holds = |id, name| cluster.node(id).log_dirs()[0].join(name).exists();
    assert_eq!([1, 2, 3].map(|id| holds(id, "events-0")), [true, false, true]);
}

#[test]
fn a_consumer_is_sent_to_the_follower_in_its_rack_while_that_is_in_sync() {
    let selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let mut cluster = start_in_racks(&["a", "b", "c"], &[("replica.selector.class", selector)]);
    topics::create(&cluster, &[&[1, 2, 3]], &[]);
    write(&cluster, 0..5);
    let from_rack = |cluster: &Cluster, rack: &str| {
        let mut request = fetch_request(0, 0);
        request.rack_id = rack.into();
        let data = fetch(cluster.node(1), &request);
        (data.preferred_read_replica, numbers(&fetched(&data)).len())
    };

    assert_eq!(from_rack(&cluster, "c"), (BrokerId(3), 0));
    assert_eq!(from_rack(&cluster, "a"), (BrokerId::NONE, 5));
    assert_eq!(from_rack(&cluster, "elsewhere"), (BrokerId::NONE, 5));
    assert_serves(cluster.node(3), 0..5);

    cluster.kill(&[3]);
    eventually("the leader to serve", || from_rack(&cluster, "c") == (BrokerId::NONE, 5));
}
