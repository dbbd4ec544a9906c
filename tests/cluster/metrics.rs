//! What a cluster's nodes say of it: readiness, lag across brokers, and the stage of a slow request.

use std::thread;
use std::time::Duration;

use harness::{Cluster, Metadata, Metrics, eventually, eventually_some, http_get};
use protocol::messages::find_coordinator::FindCoordinatorRequest;
use protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use protocol::messages::produce::ProduceRequest;
use protocol::records::BatchBuilder;
use protocol::{ErrorCode, Offset, PartitionIndex};
use serde_json::Value;

use crate::records::{self, ACKS_ALL, VERSION};
use crate::topics::{self, TOPIC};
use crate::{prepare, start_cluster_with_controller, start_on};

harness::on_each_store! {
    a_coordinator_shows_lag_in_partitions_that_other_brokers_lead,
}

/// Commits an offset for each of the first partitions. Returns the group's coordinator.
pub fn commit(cluster: &Cluster, group: &str, offsets: &[i64]) -> i32 {
    let partition = |(index, &offset)| OffsetCommitRequestPartition {
        partition_index: PartitionIndex(index),
        committed_offset: Offset(offset),
        ..Default::default()
    };
    let partitions = (0..).zip(offsets).map(partition).collect();
    let topic = OffsetCommitRequestTopic { name: TOPIC.into(), partitions, ..Default::default() };
    let request =
        OffsetCommitRequest { group_id: group.into(), topics: vec![topic], ..Default::default() };
    let find = FindCoordinatorRequest { key: group.into(), ..Default::default() };
    eventually_some("a commit", || {
        let found = cluster.connect().call(3, &find);
        let id = (found.error_code == ErrorCode::NONE).then_some(found.node_id.0)?;
        let answers = cluster.node(id).connect().call(9, &request).topics.remove(0).partitions;
        answers.iter().all(|it| it.error_code == ErrorCode::NONE).then_some(id)
    })
}

fn metrics(cluster: &Cluster, id: i32) -> Metrics {
    Metrics::of(cluster.node(id))
}

fn a_coordinator_shows_lag_in_partitions_that_other_brokers_lead(store: Metadata) {
    let mut cluster = start_on(
        store.apart_from_brokers(),
        &[("offsets.topic.num.partitions", "1"), ("status.partition.metrics.enable", "true")],
    );
    // No broker has a replica of what another leads.
    topics::create(&cluster, &[&[1], &[2], &[3]], &[]);
    for (partition, records) in [(0, 10), (1, 200), (2, 3000)] {
        let request = records::produce_request(partition, 1, BatchBuilder::default(), 0..records);
        cluster.node(partition + 1).connect().call(VERSION, &request);
    }
    let coordinator = commit(&cluster, "g", &[9, 180, 2700]);
    let lag = format!(r#"shardlog_group_lag_records{{group="g",topic="{TOPIC}"}}"#);
    eventually("the lag", || metrics(&cluster, coordinator).get(&lag) == Some(321.0));
    let other = coordinator % 3 + 1;
    assert_eq!(metrics(&cluster, other).get(&lag), None, "only the coordinator has it");
    eventually("the lag on another broker's page", || {
        let (_, report) = http_get(cluster.node(other).status_address(), "/page/report");
        report.parse::<Value>().unwrap()["groups"]["rows"][0]["lag"] == 321
    });

    cluster.kill(&[other]);
    eventually("the lag of the partitions that are left", || {
        let shown = metrics(&cluster, coordinator);
        assert_eq!((shown.get(&lag), shown.get("shardlog_group_lag_complete")), (None, Some(0.0)));
        shown.sum("shardlog_partition_lag_records")
            == 321.0 - [1.0, 20.0, 300.0][other as usize - 1]
    });
    cluster.start(&[other]);
    eventually("the lag again", || metrics(&cluster, coordinator).get(&lag) == Some(321.0));
}

#[test]
fn readiness_follows_a_node_s_life_and_a_mere_controller_has_it_too() {
    let settings = [("broker.session.timeout.ms", "2000"), ("broker.heartbeat.interval.ms", "200")];
    let mut cluster = prepare(1, Metadata::OnControllers(1), &settings);
    let await_readiness = |cluster: &Cluster, id, code, reason: &str| {
        let address = cluster.node(id).status_address();
        eventually(reason, || http_get(address, "/ready") == (code, format!("{reason}\n")));
    };
    cluster.spawn(1);
    await_readiness(&cluster, 1, 503, "waiting for a controller");
    let early = metrics(&cluster, 1);
    assert_eq!(
        [early.get("shardlog_healthy"), early.get("shardlog_ready")],
        [Some(1.0), Some(0.0)]
    );

    cluster.start(&[101]);
    await_readiness(&cluster, 101, 200, "serving");
    await_readiness(&cluster, 1, 200, "serving");
    let active = r#"shardlog_cluster_broker_active{broker="1",standing="member"}"#;
    eventually("the controller's word", || metrics(&cluster, 101).get(active) == Some(1.0));
    assert_eq!(metrics(&cluster, 1).get(active), None);

    cluster.kill(&[101]);
    await_readiness(&cluster, 1, 503, "no controller answers");
    cluster.start(&[101]);
    await_readiness(&cluster, 1, 200, "serving");
}

#[test]
fn a_frozen_follower_logs_its_stall_and_its_leader_names_replication() {
    /// Longer than the limit, after the longest sleep that a shard may just have begun.
    const FREEZE: Duration = Duration::from_millis(1500);
    let mut cluster = start_cluster_with_controller(&[("status.slow.ms", "300")]);
    topics::create(&cluster, &[&[1, 2]], &[]);
    let mut client = cluster.node(1).connect();
    // On a busy machine, another slow request or stall may have taken the one line in 10 s.
    eventually("the two lines", || {
        cluster.freeze(2);
        client.send(VERSION, &records::produce_request(0, ACKS_ALL, BatchBuilder::default(), 0..1));
        thread::sleep(FREEZE);
        cluster.thaw(2);
        client.receive::<ProduceRequest>();
        cluster.node(1).log().contains("was slow in the stage replication: ")
    });
    cluster.node(2).wait_for_line(" ms, waiting for its core or for the kernel");

    let stage =
        |name| format!(r#"shardlog_request_stage_seconds_sum{{api="Produce",stage="{name}"}}"#);
    eventually("the counts", || {
        let leader = metrics(&cluster, 1);
        leader.get(&stage("replication")) > Some(0.3)
            && leader.get(&stage("disk")) > Some(0.0)
            && leader.get(r#"shardlog_slow_requests_total{api="Produce"}"#) >= Some(1.0)
            && metrics(&cluster, 2).sum("shardlog_shard_stalled_seconds_total") > 0.3
    });
}
