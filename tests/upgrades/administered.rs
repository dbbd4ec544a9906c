//! What an operator has done to the cluster of a fixture.

use harness::{Client, eventually};
use protocol::balance::{SetStandingRequest, Standing};
use protocol::layout::*;
use protocol::messages::*;
use protocol::records::BatchBuilder;
use protocol::{BrokerId, PartitionIndex};

use crate::contents::CODECS;
use crate::records::{self, FIRST_TIME_MS, create, ok};
use crate::site::Site;

const BROKERS: (i8, &str) = (4, "");
const MOVING: &str = "moving";

pub fn before_snapshot(site: &Site) {
    set(site, BROKERS, &[("shard.balancer.mode", Some("paused"))]);
    set(site, (4, "1"), &[("log.roll.jitter.ms", Some("1"))]);
    set(site, (32, "modern"), &[("consumer.heartbeat.interval.ms", Some("6000"))]);

    let acl = |(resource_type, name, resource_pattern_type, host, operation, permission_type): (
        _,
        &str,
        _,
        &str,
        _,
        _,
    )| {
        create_acls::AclCreation {
            resource_type,
            resource_name: name.into(),
            resource_pattern_type,
            principal: "User:ada".into(),
            host: host.into(),
            operation,
            permission_type,
        }
    };
    let acls = [
        (2, "co", 4, "*", 3, 3),
        (2, "compacted", 3, "*", 2, 2),
        (3, "modern", 3, "192.0.2.1", 3, 3),
        (4, "kafka-cluster", 3, "*", 8, 3),
        (5, "revoked", 3, "*", 4, 3),
    ];
    let request = create_acls::CreateAclsRequest { creations: acls.map(acl).into() };
    site.connect().call(3, &request).results.iter().for_each(|result| ok(result.error_code));

    set_quota(site, &[("user", Some("ada"))], "producer_byte_rate", Some(1e6));
    set_quota(site, &[("user", Some("ada"))], "controller_mutation_rate", Some(2.5));
    set_quota(site, &[("user", Some("bob")), ("client-id", None)], "consumer_byte_rate", Some(2e6));
    set_quota(site, &[("client-id", Some("slow"))], "request_percentage", Some(50.0));
    set_quota(site, &[("ip", Some("192.0.2.1"))], "connection_creation_rate", Some(10.0));
    set_quota(site, &[("user", Some("freed"))], "producer_byte_rate", Some(1.0));
}

/// Either store takes one after 2 MiB. Each batch is too large for one node of ZooKeeper.
pub fn cause_snapshot(site: &Site) {
    let names = Vec::from_iter((0..20).map(|number| format!("ballast.{number}")));
    for letter in ["a", "b", "c", "d", ""] {
        let value = Some(letter.repeat(30_000)).filter(|value| !value.is_empty());
        set(site, BROKERS, &Vec::from_iter(names.iter().map(|name| (&**name, value.as_deref()))));
    }
}

pub fn after_snapshot(site: &mut Site) {
    remove_some(site);
    move_between_directories(site);

    // Broker 3 is down and awaited by a reassignment, and 4 has left.
    site.start(&[3, 4]);
    for id in [3, 4] {
        site.nodes.remove(&id).unwrap().stop();
    }
    let client = &mut site.connect();
    ok(client
        .call(0, &unregister_broker::UnregisterBrokerRequest { broker_id: BrokerId(4) })
        .error_code);
    reassign(site, MOVING, 0, &[3]);
    ok(client
        .call(0, &SetStandingRequest { broker_id: BrokerId(3), standing: Standing::Drained })
        .error_code);
}

pub fn reassign(site: &Site, topic: &str, index: i32, brokers: &[i32]) {
    use alter_partition_reassignments::*;
    let replicas = Some(brokers.iter().copied().map(BrokerId).collect());
    let partitions =
        vec![ReassignablePartition { partition_index: PartitionIndex(index), replicas }];
    let topics = vec![ReassignableTopic { name: topic.into(), partitions }];
    let request = AlterPartitionReassignmentsRequest { topics, ..Default::default() };
    ok(site.connect().call(0, &request).responses[0].partitions[0].error_code);
}

fn remove_some(site: &Site) {
    let client = &mut site.connect();
    create(client, "deleted", &[&[1, 2]], &[]);
    let topic_names = vec!["deleted".into()];
    let request = delete_topics::DeleteTopicsRequest {
        topic_names,
        timeout_ms: 60_000,
        ..Default::default()
    };
    ok(client.call(5, &request).responses[0].error_code);

    let filters = vec![delete_acls::DeleteAclsFilter {
        resource_type_filter: 5,
        resource_name_filter: None,
        pattern_type_filter: 1,
        principal_filter: None,
        host_filter: None,
        operation: 1,
        permission_type: 1,
    }];
    let answer = client.call(3, &delete_acls::DeleteAclsRequest { filters });
    assert_eq!(answer.filter_results[0].matching_acls.len(), 1);

    use alter_user_scram_credentials::*;
    let deletions = vec![ScramCredentialDeletion { name: "bob".into(), mechanism: 1 }];
    let request = AlterUserScramCredentialsRequest { deletions, upsertions: Vec::new() };
    ok(client.call(0, &request).results[0].error_code);
    set_quota(site, &[("user", Some("freed"))], "producer_byte_rate", None);

    use update_features::*;
    let feature = "transaction.version".into();
    let lower =
        FeatureUpdateKey { feature, max_version_level: 1, upgrade_type: 2, ..Default::default() };
    ok(client
        .call(1, &UpdateFeaturesRequest { feature_updates: vec![lower], ..Default::default() })
        .error_code);
}

/// Broker 1 gets a drained directory. Broker 2 has made one move, and is held in another.
fn move_between_directories(site: &Site) {
    let client = &mut site.connect();
    let path = layout(client).log_dirs.remove(1).path;
    ok(client.call(0, &DrainLogDirRequest { path, is_draining: true }).error_code);
    eventually("the drain", || layout(client).log_dirs[1].state == "drained");

    create(client, MOVING, &[&[2]], &[]);
    let mut batch = BatchBuilder::default();
    batch.push(FIRST_TIME_MS, None, Some(&[b'm'; 600_000]));
    let batch = batch.finish();
    (0..2).for_each(|_| _ = records::write(site, MOVING, 0, &batch));

    let client = &mut site.nodes[&2].connect();
    let place = |client: &mut Client, topic: &str| {
        layout(client).partitions.into_iter().find(|it| it.topic == topic).unwrap()
    };
    let start_move = |client: &mut Client, topic: &str| {
        let PartitionLayout { topic, index, log_dir, .. } = place(client, topic);
        let path = layout(client).log_dirs.remove(1 - log_dir as usize).path;
        ok(client.call(0, &MoveToLogDirRequest { topic, index, path }).error_code);
        1 - log_dir
    };
    let goal = start_move(client, CODECS);
    eventually("the move", || place(client, CODECS).log_dir == goal);
    set(site, (4, "2"), &[("replica.alter.log.dirs.io.max.bytes.per.second", Some("1"))]);
    let goal = start_move(client, MOVING);
    eventually("the copy to begin", || place(client, MOVING).future_log_dir == goal);
}

fn layout(client: &mut Client) -> DescribeLayoutResponse {
    client.call(0, &DescribeLayoutRequest { include_partitions: true })
}

/// Without a value, deletes the setting. It returns once brokers 1 and 2 both act on it.
#[track_caller]
pub fn set(site: &Site, (resource_type, owner): (i8, &str), settings: &[(&str, Option<&str>)]) {
    use incremental_alter_configs::*;
    let config = |&(name, value): &(&str, Option<&str>)| AlterableConfig {
        name: name.into(),
        config_operation: value.is_none().into(),
        value: value.map(Into::into),
    };
    let configs = settings.iter().map(config).collect();
    let resources =
        vec![AlterConfigsResource { resource_type, resource_name: owner.into(), configs }];
    let request = IncrementalAlterConfigsRequest { resources, validate_only: false };
    for id in [1, 2] {
        ok(site.nodes[&id].connect().call(1, &request).responses[0].error_code);
    }
}

fn set_quota(site: &Site, entity: &[(&str, Option<&str>)], key: &str, value: Option<f64>) {
    use alter_client_quotas::*;
    let part = |&(of, name): &(&str, Option<&str>)| EntityData {
        entity_type: of.into(),
        entity_name: name.map(Into::into),
    };
    let ops =
        vec![OpData { key: key.into(), value: value.unwrap_or_default(), remove: value.is_none() }];
    let entries = vec![RequestEntryData { entity: entity.iter().map(part).collect(), ops }];
    ok(site.connect().call(1, &AlterClientQuotasRequest { entries, validate_only: false }).entries
        [0]
    .error_code);
}
