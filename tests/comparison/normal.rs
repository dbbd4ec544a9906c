//! All that is ignored when two answers are compared: random ids, addresses, the clock, the prose
//! of errors, and orders that come out of Kafka's hash tables.

use std::net::SocketAddr;
use std::time::SystemTime;

use protocol::messages::*;
use protocol::records::{Batch, BatchHeader, TimestampType};
use protocol::{ApiKey, ErrorCode, Offset, ProducerId, Records, Str, TopicId, Uuid};

/// The settings that tell the two brokers apart, or that only Kafka needs to start.
const OWN_SETTINGS: &[&str] = &[
    "controller.listener.names",
    "controller.quorum.voters",
    "listeners",
    "log.cleaner.dedupe.buffer.size",
    "process.roles",
];

pub trait Normal {
    fn normalise(&mut self, aliases: &mut Aliases);
}

/// Stand-ins for what a broker has chosen for itself.
pub struct Aliases {
    address: SocketAddr,
    /// An id's alias is its place here, so it must recur on one side where it does on the other.
    topic_ids: Vec<TopicId>,
    /// Those that the broker handed out. One that a scenario made up stays as it is.
    pub producer_ids: Vec<ProducerId>,
    member_ids: Vec<Str>,
}

impl Aliases {
    pub fn new(address: SocketAddr) -> Self {
        Self {
            address,
            topic_ids: vec![TopicId::ZERO],
            producer_ids: Vec::new(),
            member_ids: Vec::new(),
        }
    }

    pub fn topic(&mut self, id: &mut TopicId) {
        let place = self.topic_ids.iter().position(|known| known == id).unwrap_or_else(|| {
            self.topic_ids.push(*id);
            self.topic_ids.len() - 1
        });
        *id = TopicId(Uuid((place as u128).to_be_bytes()));
    }

    fn producer(&self, id: &mut ProducerId) {
        if let Some(place) = self.producer_ids.iter().position(|known| known == id) {
            *id = ProducerId(1_000_000 + place as i64);
        }
    }

    /// Keeps what precedes the UUID of a classic member's id, and any id that a scenario made up.
    fn member(&mut self, id: &mut Str) {
        let random_bytes = match id.len() {
            37.. => 36,
            _ if id.parse::<Uuid>().is_ok() => id.len(),
            _ => return,
        };
        if !self.member_ids.contains(id) {
            self.member_ids.push(id.clone());
        }
        let place = self.member_ids.iter().take_while(|known| *known != id).count();
        *id = format!("{}#{place}", &id[..id.len() - random_bytes]).into();
    }

    fn address(&self, host: &mut Str, port: &mut i32) {
        if format!("{host}:{port}") == self.address.to_string() {
            (*host, *port) = ("the broker".into(), 0);
        }
    }
}

macro_rules! normal {
    ($($type:ty => |$response:pat_param, $aliases:pat_param| $body:expr;)*) => {$(
        impl Normal for $type {
            fn normalise(&mut self, $aliases: &mut Aliases) {
                let $response = self;
                $body
            }
        }
    )*};
}

normal! {
    add_offsets_to_txn::AddOffsetsToTxnResponse => |_, _| ();
    add_partitions_to_txn::AddPartitionsToTxnResponse => |it, _| {
        it.results_by_transaction.sort_by_key(|result| result.transactional_id.clone());
        it.results_by_topic_v3_and_below.sort_by_key(|topic| topic.name.clone());
        let batched = it.results_by_transaction.iter_mut().flat_map(|r| &mut r.topic_results);
        for topic in batched.chain(&mut it.results_by_topic_v3_and_below) {
            topic.results_by_partition.sort_by_key(|partition| partition.partition_index);
        }
    };
    create_acls::CreateAclsResponse => |it, _| {
        it.results.iter_mut().for_each(|r| prose(r.error_code, &mut r.error_message));
    };
    delete_acls::DeleteAclsResponse => |it, _| for result in &mut it.filter_results {
        prose(result.error_code, &mut result.error_message);
        result.matching_acls.sort_by_key(|acl| format!("{acl:?}"));
    };
    describe_acls::DescribeAclsResponse => |it, _| {
        prose(it.error_code, &mut it.error_message);
        it.resources.iter_mut().for_each(|r| r.acls.sort_by_key(|acl| format!("{acl:?}")));
        it.resources.sort_by_key(|r| (r.resource_type, r.resource_name.clone(), r.pattern_type));
    };
    alter_user_scram_credentials::AlterUserScramCredentialsResponse => |it, _| {
        it.results.sort_by_key(|result| result.user.clone());
        it.results.iter_mut().for_each(|r| prose(r.error_code, &mut r.error_message));
    };
    describe_user_scram_credentials::DescribeUserScramCredentialsResponse => |it, _| {
        prose(it.error_code, &mut it.error_message);
        it.results.sort_by_key(|result| result.user.clone());
        for result in &mut it.results {
            prose(result.error_code, &mut result.error_message);
            result.credential_infos.sort_by_key(|info| info.mechanism);
        }
    };
    add_raft_voter::AddRaftVoterResponse => |it, _| prose(it.error_code, &mut it.error_message);
    remove_raft_voter::RemoveRaftVoterResponse => |it, _| prose(it.error_code, &mut it.error_message);
    unregister_controller::UnregisterControllerResponse => |it, _| {
        prose(it.error_code, &mut it.error_message);
    };
    update_features::UpdateFeaturesResponse => |it, _| prose(it.error_code, &mut it.error_message);
    alter_client_quotas::AlterClientQuotasResponse => |it, _| {
        for entry in &mut it.entries {
            prose(entry.error_code, &mut entry.error_message);
            entry.entity.sort_by_key(|part| part.entity_type.clone());
        }
        it.entries.sort_by_key(|entry| format!("{:?}", entry.entity));
    };
    describe_client_quotas::DescribeClientQuotasResponse => |it, _| {
        prose(it.error_code, &mut it.error_message);
        for entry in it.entries.iter_mut().flatten() {
            entry.entity.sort_by_key(|part| part.entity_type.clone());
            entry.values.sort_by_key(|value| value.key.clone());
        }
        it.entries.iter_mut().for_each(|all| all.sort_by_key(|entry| format!("{:?}", entry.entity)));
    };
    alter_configs::AlterConfigsResponse => |it, _| {
        it.responses.iter_mut().for_each(|r| prose(r.error_code, &mut r.error_message));
    };
    alter_partition_reassignments::AlterPartitionReassignmentsResponse => |it, _| {
        prose(it.error_code, &mut it.error_message);
        let partitions = it.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions.for_each(|p| prose(p.error_code, &mut p.error_message));
    };
    list_partition_reassignments::ListPartitionReassignmentsResponse => |it, _| {
        prose(it.error_code, &mut it.error_message);
    };
    unregister_broker::UnregisterBrokerResponse => |it, _| prose(it.error_code, &mut it.error_message);
    alter_replica_log_dirs::AlterReplicaLogDirsResponse => |it, _| {
        it.results.sort_by_key(|topic| topic.topic_name.clone());
        it.results.iter_mut().for_each(|t| t.partitions.sort_by_key(|p| p.partition_index));
    };
    // Kafka serves more, and has features; `connection::api_versions` compares those.
    api_versions::ApiVersionsResponse => |it, _| {
        it.api_keys.retain(|api| api.api_key == ApiKey::API_VERSIONS);
        (it.supported_features, it.finalized_features) = Default::default();
        it.finalized_features_epoch = -1;
    };
    consumer_group_describe::ConsumerGroupDescribeResponse => |it, aliases| for group in &mut it.groups {
        prose(group.error_code, &mut group.error_message);
        for member in &mut group.members {
            aliases.member(&mut member.member_id);
            member.subscribed_topic_names.sort();
            for assignment in [&mut member.assignment, &mut member.target_assignment] {
                assignment.topic_partitions.sort_by_key(|topic| topic.topic_name.clone());
                assignment.topic_partitions.iter_mut().for_each(|t| aliases.topic(&mut t.topic_id));
            }
        }
        group.members.sort_by_key(|member| member.member_id.clone());
    };
    consumer_group_heartbeat::ConsumerGroupHeartbeatResponse => |it, aliases| {
        prose(it.error_code, &mut it.error_message);
        it.member_id.iter_mut().for_each(|id| aliases.member(id));
        if let Some(assignment) = &mut it.assignment {
            assignment.topic_partitions.iter_mut().for_each(|t| aliases.topic(&mut t.topic_id));
            assignment.topic_partitions.sort_by_key(|topic| topic.topic_id);
        }
    };
    create_partitions::CreatePartitionsResponse => |it, _| {
        it.results.sort_by_key(|result| result.name.clone());
        it.results.iter_mut().for_each(|r| prose(r.error_code, &mut r.error_message));
    };
    create_topics::CreateTopicsResponse => |it, aliases| {
        it.topics.sort_by_key(|topic| topic.name.clone());
        for topic in &mut it.topics {
            aliases.topic(&mut topic.topic_id);
            prose(topic.error_code, &mut topic.error_message);
        }
    };
    delete_groups::DeleteGroupsResponse => |it, _| {
        it.results.sort_by_key(|result| result.group_id.clone());
        it.results.iter_mut().for_each(|r| prose(r.error_code, &mut r.error_message));
    };
    delete_records::DeleteRecordsResponse => |it, _| {
        it.topics.sort_by_key(|topic| topic.name.clone());
        it.topics.iter_mut().for_each(|t| t.partitions.sort_by_key(|p| p.partition_index));
    };
    delete_topics::DeleteTopicsResponse => |it, aliases| {
        for topic in &mut it.responses {
            aliases.topic(&mut topic.topic_id);
            prose(topic.error_code, &mut topic.error_message);
        }
        it.responses.sort_by_key(|topic| (topic.name.clone(), topic.topic_id));
    };
    describe_cluster::DescribeClusterResponse => |it, aliases| {
        cluster_id(&mut it.cluster_id);
        prose(it.error_code, &mut it.error_message);
        it.brokers.iter_mut().for_each(|b| aliases.address(&mut b.host, &mut b.port));
    };
    describe_configs::DescribeConfigsResponse => |it, _| for result in &mut it.results {
        prose(result.error_code, &mut result.error_message);
        result.configs.retain(|config| !OWN_SETTINGS.contains(&&*config.name));
        result.configs.sort_by_key(|config| config.name.clone());
        for text in result.configs.iter_mut().flat_map(|config| &mut config.documentation) {
            *text = text.chars().take(1).map(|_| '…').collect();
        }
    };
    describe_groups::DescribeGroupsResponse => |it, aliases| for group in &mut it.groups {
        prose(group.error_code, &mut group.error_message);
        group.members.iter_mut().for_each(|member| aliases.member(&mut member.member_id));
        group.members.sort_by_key(|member| member.member_id.clone());
    };
    describe_log_dirs::DescribeLogDirsResponse => |it, _| for result in &mut it.results {
        let name = result.log_dir.strip_prefix('/').and_then(|path| path.rsplit('/').next());
        result.log_dir = name.unwrap_or("not absolute").into();
        result.total_bytes = result.total_bytes.signum();
        result.usable_bytes = result.usable_bytes.signum();
        result.topics.sort_by_key(|topic| topic.name.clone());
        result.topics.iter_mut().for_each(|t| t.partitions.sort_by_key(|p| p.partition_index));
    };
    describe_producers::DescribeProducersResponse => |it, aliases| {
        for partition in it.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
            prose(partition.error_code, &mut partition.error_message);
            for producer in &mut partition.active_producers {
                aliases.producer(&mut producer.producer_id);
                clock(&mut producer.last_timestamp);
            }
            partition.active_producers.sort_by_key(|producer| producer.producer_id);
        }
    };
    // The two quorums keep different logs.
    describe_quorum::DescribeQuorumResponse => |it, _| {
        prose(it.error_code, &mut it.error_message);
        for partition in it.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
            prose(partition.error_code, &mut partition.error_message);
            partition.leader_epoch.0 = partition.leader_epoch.0.signum();
            partition.high_watermark.0 = partition.high_watermark.0.signum();
            for voter in &mut partition.current_voters {
                voter.replica_directory_id = Uuid::ZERO;
                voter.log_end_offset = Offset(voter.log_end_offset.0.signum());
                clock(&mut voter.last_fetch_timestamp);
                clock(&mut voter.last_caught_up_timestamp);
            }
        }
        it.nodes.iter_mut().for_each(|node| node.listeners.clear());
    };
    describe_topic_partitions::DescribeTopicPartitionsResponse => |it, aliases| {
        it.topics.iter_mut().for_each(|topic| aliases.topic(&mut topic.topic_id));
    };
    describe_transactions::DescribeTransactionsResponse => |it, aliases| {
        for state in it.transaction_states.iter_mut().filter(|it| !it.error_code.is_error()) {
            aliases.producer(&mut state.producer_id);
            clock(&mut state.transaction_start_time_ms);
            state.topics.sort_by_key(|topic| topic.topic.clone());
            state.topics.iter_mut().for_each(|topic| topic.partitions.sort());
        }
    };
    elect_leaders::ElectLeadersResponse => |it, _| {
        it.replica_election_results.sort_by_key(|result| result.topic.clone());
        for result in it.replica_election_results.iter_mut().flat_map(|t| &mut t.partition_result) {
            prose(result.error_code, &mut result.error_message);
        }
    };
    end_txn::EndTxnResponse => |it, aliases| aliases.producer(&mut it.producer_id);
    fetch::FetchResponse => |it, aliases| {
        it.session_id = it.session_id.signum();
        it.node_endpoints.iter_mut().for_each(|n| aliases.address(&mut n.host, &mut n.port));
        for topic in &mut it.responses {
            aliases.topic(&mut topic.topic_id);
            for partition in &mut topic.partitions {
                partition.records.iter_mut().for_each(|records| spell_out(records, aliases));
                if let Some(aborted) = &mut partition.aborted_transactions {
                    // Kafka lists some that begin after all that it may return.
                    aborted.retain(|it| it.first_offset < partition.last_stable_offset);
                    aborted.iter_mut().for_each(|it| aliases.producer(&mut it.producer_id));
                }
            }
        }
    };
    find_coordinator::FindCoordinatorResponse => |it, aliases| {
        // Kafka has prose even for success.
        it.error_message = None;
        aliases.address(&mut it.host, &mut it.port);
        for coordinator in &mut it.coordinators {
            prose(coordinator.error_code, &mut coordinator.error_message);
            aliases.address(&mut coordinator.host, &mut coordinator.port);
        }
    };
    heartbeat::HeartbeatResponse => |_, _| ();
    incremental_alter_configs::IncrementalAlterConfigsResponse => |it, _| {
        it.responses.iter_mut().for_each(|r| prose(r.error_code, &mut r.error_message));
    };
    init_producer_id::InitProducerIdResponse => |it, _| {
        it.producer_id = it.producer_id.min(ProducerId(0));
    };
    join_group::JoinGroupResponse => |it, aliases| {
        aliases.member(&mut it.member_id);
        aliases.member(&mut it.leader);
        it.members.iter_mut().for_each(|member| aliases.member(&mut member.member_id));
        it.members.sort_by_key(|member| member.member_id.clone());
    };
    leave_group::LeaveGroupResponse => |it, aliases| {
        it.members.iter_mut().for_each(|member| aliases.member(&mut member.member_id));
    };
    list_config_resources::ListConfigResourcesResponse => |it, _| {
        it.config_resources.sort_by_key(|r| (r.resource_type, r.resource_name.clone()));
    };
    list_groups::ListGroupsResponse => |it, _| it.groups.sort_by_key(|group| group.group_id.clone());
    list_offsets::ListOffsetsResponse => |it, _| {
        it.topics.sort_by_key(|topic| topic.name.clone());
        for topic in &mut it.topics {
            topic.partitions.sort_by_key(|partition| partition.partition_index);
            topic.partitions.iter_mut().for_each(|partition| clock(&mut partition.timestamp));
        }
    };
    list_transactions::ListTransactionsResponse => |it, aliases| {
        it.unknown_state_filters.sort();
        it.transaction_states.sort_by_key(|state| state.transactional_id.clone());
        it.transaction_states.iter_mut().for_each(|state| aliases.producer(&mut state.producer_id));
    };
    metadata::MetadataResponse => |it, aliases| {
        it.cluster_id.iter_mut().for_each(cluster_id);
        it.brokers.iter_mut().for_each(|b| aliases.address(&mut b.host, &mut b.port));
        it.topics.sort_by_key(|topic| topic.name.clone());
        for topic in &mut it.topics {
            aliases.topic(&mut topic.topic_id);
            topic.partitions.sort_by_key(|partition| partition.partition_index);
        }
    };
    offset_commit::OffsetCommitResponse => |it, aliases| {
        for topic in &mut it.topics {
            aliases.topic(&mut topic.topic_id);
            topic.partitions.sort_by_key(|partition| partition.partition_index);
        }
        it.topics.sort_by_key(|topic| (topic.name.clone(), topic.topic_id));
    };
    offset_delete::OffsetDeleteResponse => |it, _| {
        it.topics.sort_by_key(|topic| topic.name.clone());
        it.topics.iter_mut().for_each(|t| t.partitions.sort_by_key(|p| p.partition_index));
    };
    offset_fetch::OffsetFetchResponse => |it, aliases| {
        it.topics.sort_by_key(|topic| topic.name.clone());
        it.topics.iter_mut().for_each(|t| t.partitions.sort_by_key(|p| p.partition_index));
        for group in &mut it.groups {
            for topic in &mut group.topics {
                aliases.topic(&mut topic.topic_id);
                topic.partitions.sort_by_key(|partition| partition.partition_index);
            }
            group.topics.sort_by_key(|topic| (topic.name.clone(), topic.topic_id));
        }
    };
    offset_for_leader_epoch::OffsetForLeaderEpochResponse => |_, _| ();
    produce::ProduceResponse => |it, aliases| {
        for topic in &mut it.responses {
            aliases.topic(&mut topic.topic_id);
            topic.partition_responses.sort_by_key(|partition| partition.index);
            for partition in &mut topic.partition_responses {
                clock(&mut partition.log_append_time_ms);
                // A deliberate difference, which `produce::routing` asserts.
                if partition.error_code.is_error() {
                    partition.log_start_offset = Offset::NONE;
                }
                prose(partition.error_code, &mut partition.error_message);
                for error in &mut partition.record_errors {
                    prose(partition.error_code, &mut error.batch_index_error_message);
                }
            }
        }
        it.responses.sort_by_key(|topic| (topic.name.clone(), topic.topic_id));
    };
    sasl_authenticate::SaslAuthenticateResponse => |it, _| prose(it.error_code, &mut it.error_message);
    sasl_handshake::SaslHandshakeResponse => |it, _| it.mechanisms.sort();
    sync_group::SyncGroupResponse => |_, _| ();
    txn_offset_commit::TxnOffsetCommitResponse => |it, aliases| {
        it.topics.iter_mut().for_each(|topic| aliases.topic(&mut topic.topic_id));
    };
    write_txn_markers::WriteTxnMarkersResponse => |it, aliases| for marker in &mut it.markers {
        aliases.producer(&mut marker.producer_id);
        marker.topics.iter_mut().for_each(|t| t.partitions.sort_by_key(|p| p.partition_index));
    };
}

fn prose(code: ErrorCode, message: &mut Option<Str>) {
    if code.is_error() {
        *message = None;
    }
}

fn cluster_id(id: &mut Str) {
    if id.parse::<Uuid>().is_ok() {
        *id = "an id".into();
    }
}

/// Any time within ten minutes of now becomes one that stands out.
fn clock(time_ms: &mut i64) {
    let now = SystemTime::UNIX_EPOCH.elapsed().expect("the clock is before 1970");
    if time_ms.abs_diff(now.as_millis() as i64) < 600_000 {
        *time_ms = 999_999;
    }
}

/// Replaces batches with a text of all that a consumer learns from them. That leaves out how well a
/// codec has done, and the start of a batch that a limit has cut off.
fn spell_out(records: &mut Records, aliases: &Aliases) {
    let Records::Bytes(bytes) = records else { unreachable!("only an encoder has gaps") };
    let mut text = String::new();
    while let Some(mut batch) = Batch::parse(bytes.clone()) {
        *bytes = bytes.slice(batch.header.size_bytes()..);
        assert!(batch.crc_is_valid(), "a fetched batch has a wrong CRC");
        if batch.header.timestamp_type() == TimestampType::LogAppendTime {
            clock(&mut batch.header.max_timestamp_ms);
        }
        if batch.header.is_control() {
            clock(&mut batch.header.base_timestamp_ms);
            clock(&mut batch.header.max_timestamp_ms);
        }
        aliases.producer(&mut batch.header.producer_id);
        let header = BatchHeader { length: 0, crc: 0, ..batch.header };
        text += &format!("{header:?} {:?} ", batch.to_records());
    }
    assert!(bytes.is_empty() || !text.is_empty(), "a cut-off batch stands alone");
    *bytes = text.replace('"', "'").into();
}
