//! A cluster whose coordinators can be killed, and what they say of groups.

use std::collections::BTreeMap;

use harness::{Broker, Client, Cluster, Metadata, Settings, eventually_some};
use protocol::ErrorCode;
use protocol::messages::find_coordinator::FindCoordinatorRequest;
use protocol::messages::list_groups::ListGroupsRequest;
use protocol::messages::offset_fetch::OffsetFetchRequest;

use crate::{BINARY, QUICK};

/// A topic's name and a partition's index.
pub type Partition = (String, i32);

#[derive(Clone, Copy)]
pub enum Key<'a> {
    Group(&'a str),
    Transaction(&'a str),
}

/// Three brokers that each hold everything. One of them coordinates all groups, and one all
/// transactions.
pub fn start_cluster(store: Metadata, settings: Settings<'_>) -> Cluster {
    let own = [
        ("default.replication.factor", "3"),
        ("min.insync.replicas", "2"),
        ("auto.leader.rebalance.enable", "false"),
        ("auto.create.topics.enable", "false"),
        // A killed broker is noticed at once, and a slow one must not be taken for dead.
        ("broker.session.timeout.ms", "3600000"),
    ];
    let mut cluster = Cluster::new(BINARY, 3, store, &[QUICK, &own, settings].concat());
    cluster.start_all();
    cluster
}

/// Kills the coordinator's broker, and waits until the others have named its successor.
#[track_caller]
pub fn kill(cluster: &mut Cluster, key: Key<'_>) {
    let (id, _) = find(cluster.any_broker(), key);
    cluster.kill(&[id]);
    cluster.wait_for(key.topic(), "a successor", |state| state.leader.is_some_and(|it| it != id));
}

/// Restarts the killed broker, and waits until another could be spared.
#[track_caller]
pub fn heal(cluster: &mut Cluster) {
    cluster.start_all();
    for topic in cluster.topics() {
        cluster.wait_until_in_sync(&topic);
    }
}

#[track_caller]
pub fn committed_offsets(broker: &Broker, group: &str) -> BTreeMap<Partition, i64> {
    let request = OffsetFetchRequest {
        group_id: group.into(),
        topics: None,
        require_stable: true,
        ..Default::default()
    };
    eventually_some(&format!("the offsets of {group}"), || {
        let response = find(broker, Key::Group(group)).1.call(7, &request);
        let mut is_whole = is_answer(response.error_code);
        let mut offsets = BTreeMap::new();
        for topic in response.topics {
            for partition in topic.partitions {
                is_whole &= is_answer(partition.error_code);
                let place = (topic.name.to_string(), partition.partition_index.0);
                offsets.insert(place, partition.committed_offset.0);
            }
        }
        is_whole.then_some(offsets)
    })
}

/// `classic` or `consumer`.
#[track_caller]
pub fn group_type(broker: &Broker, group: &str) -> String {
    eventually_some(&format!("{group} to be listed"), || {
        let listed = find(broker, Key::Group(group)).1.call_latest(&ListGroupsRequest::default());
        let found = listed.groups.into_iter().find(|listed| &*listed.group_id == group)?;
        Some(found.group_type.to_lowercase())
    })
}

/// The coordinator's id, and a connection to it.
#[track_caller]
fn find(broker: &Broker, key: Key<'_>) -> (i32, Client) {
    let (key_type, name) = match key {
        Key::Group(name) => (0, name),
        Key::Transaction(name) => (1, name),
    };
    let request = FindCoordinatorRequest { key: name.into(), key_type, ..Default::default() };
    eventually_some(&format!("the coordinator of {name}"), || {
        let found =
            Some(broker.connect().call(3, &request)).filter(|it| is_answer(it.error_code))?;
        let address = format!("{}:{}", found.host, found.port).parse().unwrap();
        Some((found.node_id.0, Client::try_connect(address).ok()?))
    })
}

/// False if the request should be repeated.
#[track_caller]
fn is_answer(error: ErrorCode) -> bool {
    let passing = [
        ErrorCode::COORDINATOR_NOT_AVAILABLE,
        ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
        ErrorCode::NOT_COORDINATOR,
        ErrorCode::UNSTABLE_OFFSET_COMMIT,
    ];
    assert!(error == ErrorCode::NONE || passing.contains(&error), "a coordinator said {error:?}");
    error == ErrorCode::NONE
}

impl Key<'_> {
    fn topic(self) -> &'static str {
        match self {
            Self::Group(_) => "__consumer_offsets",
            Self::Transaction(_) => "__transaction_state",
        }
    }
}
