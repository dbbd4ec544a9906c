//! Every request that has an array, with a long one. Each is answered, within what is charged for it.
//!
//! `OVERLOAD_ELEMENTS=249000` makes them as long as they may be.

use std::collections::BTreeSet;
use std::time::Instant;

use bytes::Bytes;
use harness::{Client, eventually};
use protocol::balance::ReleasePartitionsRequest;
use protocol::messages::*;
use protocol::progress::DescribeProgressRequest;
use protocol::{ApiKey, ErrorCode, PartitionIndex, Request, Str};

use super::Capped;
use crate::requests::{self, BY_NAME, Requests, TOPIC};

/// As docs/limits.md has it.
const ELEMENT_BYTES: usize = 512;

const WITHOUT_ARRAYS: [ApiKey; 19] = [
    ApiKey::ADD_OFFSETS_TO_TXN,
    ApiKey::API_VERSIONS,
    ApiKey::DESCRIBE_ACLS,
    ApiKey::DESCRIBE_BALANCE,
    ApiKey::DESCRIBE_CLUSTER,
    ApiKey::DESCRIBE_LAYOUT,
    ApiKey::DRAIN_LOG_DIR,
    ApiKey::END_TXN,
    ApiKey::HEARTBEAT,
    ApiKey::INIT_PRODUCER_ID,
    ApiKey::MOVE_TO_LOG_DIR,
    ApiKey::MOVE_TO_SHARD,
    ApiKey::REBALANCE,
    ApiKey::REMOVE_RAFT_VOTER,
    ApiKey::SASL_AUTHENTICATE,
    ApiKey::SASL_HANDSHAKE,
    ApiKey::SET_STANDING,
    ApiKey::UNREGISTER_BROKER,
    ApiKey::UNREGISTER_CONTROLLER,
];

/// A message with these fields, and its defaults for the rest.
macro_rules! with {
    ($($type:ident)::+ { $($field:ident: $value:expr),* }) => {{
        let mut message = $($type)::+::default();
        $(message.$field = $value;)*
        message
    }};
}

struct Asker<'a> {
    capped: &'a Capped,
    client: Client,
    asked: BTreeSet<ApiKey>,
}

impl Asker<'_> {
    fn at<R: Request>(&mut self, version: i16, request: R) {
        let frame = self.client.frame(version, &request);
        let began = Instant::now();
        self.client.send_bytes(&frame);
        let answer = self.client.try_receive_frame();
        let answer = answer.unwrap_or_else(|error| panic!("{} has no answer: {error}", R::KEY));
        let (time, peak) = (began.elapsed(), self.capped.peak_bytes() >> 20);
        println!("{}: {} bytes to {} in {time:?}; {peak} MiB", R::KEY, frame.len(), answer.len());
        self.asked.insert(R::KEY);
    }

    fn ask<R: Request>(&mut self, request: R) {
        self.at(*R::VERSIONS.end(), request);
    }
}

#[test]
fn every_request_is_answered_within_what_its_elements_are_charged() {
    let count = std::env::var("OVERLOAD_ELEMENTS").map_or(4000, |text| text.parse().unwrap());
    let capped = Capped::start(&[
        ("auto.create.topics.enable", "false"),
        ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
        ("allow.everyone.if.no.acl.found", "true"),
    ]);
    let mut client = capped.broker.connect();
    client.create_topic("t", 2, &[]);
    wait_for_coordinators(&mut client);
    let advertised = client.call(0, &api_versions::ApiVersionsRequest::default()).api_keys;

    let mut asker = Asker { capped: &capped, client, asked: WITHOUT_ARRAYS.into() };
    let names = Vec::from_iter((0..count).map(|number| Str::from(format!("name-{number}"))));
    // Half of them are one that exists, and the others all differ.
    let indexes = Vec::from_iter((0..count).map(|number| PartitionIndex(number * (number % 2))));
    ask_about_partitions(&mut asker, &indexes);
    ask_about_topics_and_settings(&mut asker, &names);
    ask_coordinators(&mut asker, &names, &indexes);
    assert_eq!(asker.asked, advertised.iter().map(|it| it.api_key).collect());
    drop(asker);
    capped.assert_recovers(2 * count as usize * ELEMENT_BYTES);
}

pub(super) fn wait_for_coordinators(client: &mut Client) {
    for key_type in [0, 1] {
        let request = with!(find_coordinator::FindCoordinatorRequest { key_type: key_type });
        eventually("a coordinator", || client.call(3, &request).error_code == ErrorCode::NONE);
    }
    eventually("the coordinators to load", || {
        let groups = client.call_latest(&list_groups::ListGroupsRequest::default());
        let transactions = client.call(0, &list_transactions::ListTransactionsRequest::default());
        [groups.error_code, transactions.error_code] == [ErrorCode::NONE; 2]
    });
}

fn each<I: Clone, T>(items: &[I], make: impl Fn(I) -> T) -> Vec<T> {
    items.iter().cloned().map(make).collect()
}

#[rustfmt::skip]
fn ask_about_partitions(asker: &mut Asker<'_>, indexes: &[PartitionIndex]) {
    use {alter_partition_reassignments::*, alter_replica_log_dirs::*, delete_records::*, list_offsets::*};
    use {list_partition_reassignments::*, offset_for_leader_epoch::*, write_txn_markers::*};
    let (t, all) = (|| Str::from("t"), || indexes.to_vec());
    asker.at(BY_NAME, requests::produce("t", each(indexes, |it| (it.0, Bytes::new()))));
    asker.at(BY_NAME, requests::fetch("t", each(indexes, |it| (it.0, 0))));
    let partitions = each(indexes, |it| with!(ListOffsetsPartition { partition_index: it }));
    asker.ask(with!(ListOffsetsRequest { topics: vec![with!(ListOffsetsTopic { name: t(), partitions: partitions })] }));
    let partitions = each(indexes, |_| OffsetForLeaderPartition::default());
    asker.ask(with!(OffsetForLeaderEpochRequest { topics: vec![OffsetForLeaderTopic { topic: t(), partitions }] }));
    let partitions = each(indexes, |it| with!(DeleteRecordsPartition { partition_index: it }));
    asker.ask(with!(DeleteRecordsRequest { topics: vec![DeleteRecordsTopic { name: t(), partitions }] }));
    let topic = describe_producers::TopicRequest { name: t(), partition_indexes: all() };
    asker.ask(describe_producers::DescribeProducersRequest { topics: vec![topic] });
    let topic = WritableTxnMarkerTopic { name: t(), partition_indexes: all() };
    asker.ask(WriteTxnMarkersRequest { markers: vec![with!(WritableTxnMarker { topics: vec![topic] })] });
    let topic = describe_log_dirs::DescribableLogDirTopic { topic: t(), partitions: all() };
    asker.ask(describe_log_dirs::DescribeLogDirsRequest { topics: Some(vec![topic]) });
    let topics = vec![AlterReplicaLogDirTopic { name: t(), partitions: all() }];
    asker.ask(AlterReplicaLogDirsRequest { dirs: vec![AlterReplicaLogDir { path: t(), topics }] });
    let topic = elect_leaders::TopicPartitions { topic: t(), partitions: all() };
    asker.ask(with!(elect_leaders::ElectLeadersRequest { topic_partitions: Some(vec![topic]) }));
    let partitions = each(indexes, |partition_index| ReassignablePartition { partition_index, replicas: None });
    asker.ask(with!(AlterPartitionReassignmentsRequest { topics: vec![ReassignableTopic { name: t(), partitions }] }));
    let topic = ListPartitionReassignmentsTopics { name: t(), partition_indexes: all() };
    asker.ask(with!(ListPartitionReassignmentsRequest { topics: Some(vec![topic]) }));
    asker.ask(ReleasePartitionsRequest { topic: Some(t()), indexes: Some(all()) });
    let partitions = each(indexes, |partition_index| describe_quorum::RequestPartitionData { partition_index });
    let topic = describe_quorum::RequestTopicData { topic_name: t(), partitions };
    asker.ask(describe_quorum::DescribeQuorumRequest { topics: vec![topic] });
}

#[rustfmt::skip]
fn ask_about_topics_and_settings(asker: &mut Asker<'_>, names: &[Str]) {
    use {alter_client_quotas::*, alter_user_scram_credentials::*, create_acls::*, create_partitions::*};
    use {create_topics::*, delete_acls::*, describe_configs::*, describe_user_scram_credentials::*, metadata::*};
    use {alter_configs as whole, describe_topic_partitions as paged, incremental_alter_configs as edit};
    asker.ask(with!(MetadataRequest { topics: Some(each(names, |it| with!(MetadataRequestTopic { name: Some(it) }))) }));
    asker.ask(with!(paged::DescribeTopicPartitionsRequest { topics: each(names, |name| paged::TopicRequest { name }) }));
    asker.ask(with!(DescribeProgressRequest { include_groups: true, topics: names.to_vec() }));
    asker.ask(with!(CreateTopicsRequest { topics: each(names, |it| with!(CreatableTopic { name: it })) }));
    asker.ask(with!(CreatePartitionsRequest { topics: each(names, |it| with!(CreatePartitionsTopic { name: it })) }));
    asker.at(5, with!(delete_topics::DeleteTopicsRequest { topic_names: names.to_vec() }));
    let resources = each(names, |_| with!(DescribeConfigsResource { resource_type: TOPIC, resource_name: "t".into() }));
    asker.ask(with!(DescribeConfigsRequest { resources: resources }));
    let resources = each(names, |it| with!(whole::AlterConfigsResource { resource_type: TOPIC, resource_name: it }));
    asker.ask(with!(whole::AlterConfigsRequest { resources: resources }));
    let resources = each(names, |it| with!(edit::AlterConfigsResource { resource_type: 8, resource_name: it }));
    asker.ask(with!(edit::IncrementalAlterConfigsRequest { resources: resources }));
    asker.ask(list_config_resources::ListConfigResourcesRequest { resource_types: each(names, |_| TOPIC) });
    asker.ask(CreateAclsRequest { creations: each(names, |it| with!(AclCreation { resource_name: it })) });
    asker.ask(DeleteAclsRequest { filters: each(names, |_| DeleteAclsFilter::default()) });
    let entry = |it| with!(RequestEntryData { entity: vec![with!(EntityData { entity_type: it })] });
    asker.ask(with!(AlterClientQuotasRequest { entries: each(&names[..names.len() / 2], entry) }));
    asker.ask(with!(describe_client_quotas::DescribeClientQuotasRequest { components: each(names, |_| <_>::default()) }));
    let deletions = each(names, |it| with!(ScramCredentialDeletion { name: it }));
    asker.ask(with!(AlterUserScramCredentialsRequest { deletions: deletions }));
    asker.ask(DescribeUserScramCredentialsRequest { users: Some(each(names, |name| UserName { name })) });
    asker.ask(with!(update_features::UpdateFeaturesRequest { feature_updates: each(names, |_| <_>::default()) }));
    asker.ask(with!(add_raft_voter::AddRaftVoterRequest { listeners: each(names, |_| <_>::default()) }));
}

#[rustfmt::skip]
fn ask_coordinators(asker: &mut Asker<'_>, names: &[Str], indexes: &[PartitionIndex]) {
    use {add_partitions_to_txn::*, join_group::*, leave_group::*, offset_commit::*, offset_delete::*};
    use {offset_fetch::*, sync_group::*, txn_offset_commit::*};
    let (t, all) = (|| Str::from("t"), || names.to_vec());
    asker.ask(with!(find_coordinator::FindCoordinatorRequest { coordinator_keys: all() }));
    asker.ask(with!(list_groups::ListGroupsRequest { states_filter: all() }));
    asker.ask(with!(describe_groups::DescribeGroupsRequest { groups: all() }));
    asker.ask(with!(consumer_group_describe::ConsumerGroupDescribeRequest { group_ids: all() }));
    asker.ask(delete_groups::DeleteGroupsRequest { groups_names: all() });
    // Each is too much for one record, so the member is refused rather than kept waiting.
    let protocols = each(names, |name| JoinGroupRequestProtocol { name, metadata: vec![0; 1 + (1 << 20) / names.len()].into() });
    asker.ask(with!(JoinGroupRequest { group_id: t(), session_timeout_ms: 10_000, protocol_type: t(), protocols: protocols }));
    let assignments = each(names, |it| with!(SyncGroupRequestAssignment { member_id: it }));
    asker.at(4, with!(SyncGroupRequest { group_id: t(), assignments: assignments }));
    asker.ask(with!(LeaveGroupRequest { group_id: t(), members: each(names, |it| with!(MemberIdentity { member_id: it })) }));
    asker.ask(with!(consumer_group_heartbeat::ConsumerGroupHeartbeatRequest {
        group_id: t(), member_id: t(), rebalance_timeout_ms: 1, subscribed_topic_names: Some(all()), topic_partitions: Some(Vec::new())
    }));
    let partitions = each(indexes, |it| with!(OffsetCommitRequestPartition { partition_index: it }));
    let topic = with!(OffsetCommitRequestTopic { name: t(), partitions: partitions });
    asker.at(8, with!(OffsetCommitRequest { group_id: "g".into(), topics: vec![topic] }));
    let partitions = each(indexes, |it| with!(TxnOffsetCommitRequestPartition { partition_index: it }));
    let topic = with!(TxnOffsetCommitRequestTopic { name: t(), partitions: partitions });
    asker.at(3, with!(TxnOffsetCommitRequest { transactional_id: t(), group_id: "g".into(), topics: vec![topic] }));
    asker.at(8, with!(OffsetFetchRequest { groups: each(names, |it| with!(OffsetFetchRequestGroup { group_id: it })) }));
    let partitions = each(indexes, |partition_index| OffsetDeleteRequestPartition { partition_index });
    asker.ask(OffsetDeleteRequest { group_id: "g".into(), topics: vec![OffsetDeleteRequestTopic { name: t(), partitions }] });
    let transactions = each(names, |it| with!(AddPartitionsToTxnTransaction { transactional_id: it }));
    asker.ask(with!(AddPartitionsToTxnRequest { transactions: transactions }));
    asker.ask(describe_transactions::DescribeTransactionsRequest { transactional_ids: all() });
    asker.ask(with!(list_transactions::ListTransactionsRequest { state_filters: all() }));
}
