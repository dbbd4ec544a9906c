//! The requests that this broker serves. One list both advertises and dispatches them.

use std::ops::RangeInclusive;

use protocol::balance::{
    DescribeBalanceRequest, RebalanceRequest, ReleasePartitionsRequest, SetStandingRequest,
};
use protocol::layout::{
    DescribeLayoutRequest, DrainLogDirRequest, MoveToLogDirRequest, MoveToShardRequest,
};
use protocol::messages::add_offsets_to_txn::AddOffsetsToTxnRequest;
use protocol::messages::add_partitions_to_txn::AddPartitionsToTxnRequest;
use protocol::messages::add_raft_voter::AddRaftVoterRequest;
use protocol::messages::alter_client_quotas::AlterClientQuotasRequest;
use protocol::messages::alter_configs::AlterConfigsRequest;
use protocol::messages::alter_partition_reassignments::AlterPartitionReassignmentsRequest;
use protocol::messages::alter_replica_log_dirs::AlterReplicaLogDirsRequest;
use protocol::messages::alter_user_scram_credentials::AlterUserScramCredentialsRequest;
use protocol::messages::api_versions::ApiVersionsRequest;
use protocol::messages::consumer_group_describe::ConsumerGroupDescribeRequest;
use protocol::messages::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use protocol::messages::create_acls::CreateAclsRequest;
use protocol::messages::create_partitions::CreatePartitionsRequest;
use protocol::messages::create_topics::CreateTopicsRequest;
use protocol::messages::delete_acls::DeleteAclsRequest;
use protocol::messages::delete_groups::DeleteGroupsRequest;
use protocol::messages::delete_records::DeleteRecordsRequest;
use protocol::messages::delete_topics::DeleteTopicsRequest;
use protocol::messages::describe_acls::DescribeAclsRequest;
use protocol::messages::describe_client_quotas::DescribeClientQuotasRequest;
use protocol::messages::describe_cluster::DescribeClusterRequest;
use protocol::messages::describe_configs::DescribeConfigsRequest;
use protocol::messages::describe_groups::DescribeGroupsRequest;
use protocol::messages::describe_log_dirs::DescribeLogDirsRequest;
use protocol::messages::describe_producers::DescribeProducersRequest;
use protocol::messages::describe_quorum::DescribeQuorumRequest;
use protocol::messages::describe_topic_partitions::DescribeTopicPartitionsRequest;
use protocol::messages::describe_transactions::DescribeTransactionsRequest;
use protocol::messages::describe_user_scram_credentials::DescribeUserScramCredentialsRequest;
use protocol::messages::elect_leaders::ElectLeadersRequest;
use protocol::messages::end_txn::EndTxnRequest;
use protocol::messages::fetch::FetchRequest;
use protocol::messages::find_coordinator::FindCoordinatorRequest;
use protocol::messages::heartbeat::HeartbeatRequest;
use protocol::messages::incremental_alter_configs::IncrementalAlterConfigsRequest;
use protocol::messages::init_producer_id::InitProducerIdRequest;
use protocol::messages::join_group::JoinGroupRequest;
use protocol::messages::leave_group::LeaveGroupRequest;
use protocol::messages::list_config_resources::ListConfigResourcesRequest;
use protocol::messages::list_groups::ListGroupsRequest;
use protocol::messages::list_offsets::ListOffsetsRequest;
use protocol::messages::list_partition_reassignments::ListPartitionReassignmentsRequest;
use protocol::messages::list_transactions::ListTransactionsRequest;
use protocol::messages::metadata::MetadataRequest;
use protocol::messages::offset_commit::OffsetCommitRequest;
use protocol::messages::offset_delete::OffsetDeleteRequest;
use protocol::messages::offset_fetch::OffsetFetchRequest;
use protocol::messages::offset_for_leader_epoch::OffsetForLeaderEpochRequest;
use protocol::messages::produce::ProduceRequest;
use protocol::messages::remove_raft_voter::RemoveRaftVoterRequest;
use protocol::messages::sasl_authenticate::SaslAuthenticateRequest;
use protocol::messages::sasl_handshake::SaslHandshakeRequest;
use protocol::messages::sync_group::SyncGroupRequest;
use protocol::messages::txn_offset_commit::TxnOffsetCommitRequest;
use protocol::messages::unregister_broker::UnregisterBrokerRequest;
use protocol::messages::unregister_controller::UnregisterControllerRequest;
use protocol::messages::update_features::UpdateFeaturesRequest;
use protocol::messages::write_txn_markers::WriteTxnMarkersRequest;
use protocol::progress::DescribeProgressRequest;
use protocol::{ApiKey, Output, Request, RequestHeader, encode_response};
use shards::{Charge, Priority};

use super::connection::Closing;
use super::fetch_session::Session;
use super::timing::Account;
use super::work::{self, Claim};
use super::{
    Context, acls, admin, certificates, cluster, committed_offsets, coordinators, fetch, groups,
    guard, layout, log_dirs, loggers, metadata, offsets, producers, progress, quotas,
    reassignments, sasl, topic_partitions, transactions, versions, voters,
};
use crate::host::{Host, Piece};

/// An encoded response. `F` is an open file.
pub(super) struct Reply<F> {
    pub(super) pieces: Vec<Piece<F>>,
    pub(super) account: Account,
    /// To be kept until it has been sent.
    pub(super) charges: [Option<Charge>; 2],
    /// It keeps files open past the shard's allowance, so it must not linger.
    pub(super) holds_unpaid_files: bool,
}

impl<F> Reply<F> {
    pub(super) fn of<R: Request>(header: RequestHeader, response: &R::Response) -> Self {
        let mut output = Output::default();
        encode_response::<R>(&mut output, header, response);
        let account = Account { errors: output.errors, ..Account::default() };
        let pieces = vec![Piece::Bytes(output.bytes.freeze())];
        Self { pieces, account, charges: [None, None], holds_unpaid_files: false }
    }

    pub(super) fn len_bytes(&self) -> usize {
        let len = |piece: &Piece<F>| match piece {
            Piece::Bytes(bytes) => bytes.len(),
            Piece::File(range) => range.len,
        };
        self.pieces.iter().map(len).sum()
    }
}

/// Answers any request but a Produce. The claim is left with what the reply takes.
pub(super) async fn answer<H: Host>(
    context: &Context<'_, H>,
    header: RequestHeader,
    session: &mut Option<Session>,
    claim: &Claim<'_>,
) -> Result<Reply<H::File>, Closing> {
    if header.api_key == ApiKey::FETCH {
        let request = context.decode(claim, fetch::is_by_follower).await?;
        return Ok(fetch::fetch(context, header, request, session).await);
    }
    let is_listing = work::is_listing(header.api_key);
    let priority = if is_listing { Priority::Bulk } else { Priority::Control };
    loop {
        let reply = serve(context, header, claim).await?;
        let bytes = reply.len_bytes();
        if claim.settle(bytes, priority).await {
            return Ok(reply);
        }
        if !is_listing {
            return Err(Closing::NoRoom(bytes));
        }
        drop(reply);
        // The next answer may be a little longer.
        claim.cover(bytes + bytes / 8, priority).await;
    }
}

macro_rules! served {
    ($($request:ty => $handler:path,)*) => {
        /// Produce is advertised from version 0, as by Kafka: librdkafka compresses only then.
        pub(super) const SERVED: &[(ApiKey, RangeInclusive<i16>)] = &[
            (ApiKey::PRODUCE, 0..=*ProduceRequest::VERSIONS.end()),
            (ApiKey::FETCH, FetchRequest::VERSIONS),
            $((<$request>::KEY, <$request>::VERSIONS),)*
        ];

        #[cfg(any(test, feature = "fuzz"))]
        pub(crate) const SUBJECTS: &[crate::fuzz::Subject] = &[
            crate::fuzz::Subject::of::<ProduceRequest>(),
            crate::fuzz::Subject::of::<FetchRequest>(),
            $(crate::fuzz::Subject::of::<$request>(),)*
        ];

        async fn serve<H: Host>(
            context: &Context<'_, H>,
            header: RequestHeader,
            claim: &Claim<'_>,
        ) -> Result<Reply<H::File>, Closing> {
            Ok(match header.api_key {
                ApiKey::API_VERSIONS if !ApiVersionsRequest::VERSIONS.contains(&header.api_version) => {
                    Reply::of::<ApiVersionsRequest>(header, &versions::unsupported())
                }
                $(<$request>::KEY => {
                    let request: $request = context.decode(claim, |_| false).await?;
                    let _place = context.await_turn(header.api_key).await;
                    let handler = |request| $handler(context, request);
                    let mut response = Box::pin(guard::serve(context, request, handler)).await;
                    context.charge::<$request>(&mut response);
                    Reply::of::<$request>(header, &response)
                })*
                key => return Err(Closing::NotServed(key)),
            })
        }
    };
}

served! {
    ListOffsetsRequest => offsets::list_offsets,
    MetadataRequest => metadata::metadata,
    ApiVersionsRequest => versions::api_versions,
    CreateTopicsRequest => admin::create_topics,
    DeleteTopicsRequest => admin::delete_topics,
    DeleteRecordsRequest => offsets::delete_records,
    InitProducerIdRequest => transactions::init_producer_id,
    AddPartitionsToTxnRequest => transactions::add_partitions_to_txn,
    AddOffsetsToTxnRequest => transactions::add_offsets_to_txn,
    EndTxnRequest => transactions::end_txn,
    DescribeTransactionsRequest => transactions::describe_transactions,
    ListTransactionsRequest => transactions::list_transactions,
    OffsetForLeaderEpochRequest => offsets::offset_for_leader_epoch,
    DescribeConfigsRequest => admin::describe_configs,
    AlterConfigsRequest => certificates::alter_configs,
    AlterReplicaLogDirsRequest => log_dirs::alter_replica_log_dirs,
    DescribeLogDirsRequest => log_dirs::describe_log_dirs,
    CreatePartitionsRequest => admin::create_partitions,
    ElectLeadersRequest => admin::elect_leaders,
    IncrementalAlterConfigsRequest => loggers::incremental_alter_configs,
    AlterPartitionReassignmentsRequest => admin::alter_partition_reassignments,
    DescribeClientQuotasRequest => quotas::describe_client_quotas,
    AlterClientQuotasRequest => quotas::alter_client_quotas,
    UnregisterBrokerRequest => admin::unregister_broker,
    ListPartitionReassignmentsRequest => reassignments::list_partition_reassignments,
    FindCoordinatorRequest => coordinators::find_coordinator,
    OffsetCommitRequest => committed_offsets::offset_commit,
    OffsetFetchRequest => committed_offsets::offset_fetch,
    OffsetDeleteRequest => committed_offsets::offset_delete,
    TxnOffsetCommitRequest => committed_offsets::txn_offset_commit,
    JoinGroupRequest => groups::join_group,
    SyncGroupRequest => groups::sync_group,
    HeartbeatRequest => groups::heartbeat,
    LeaveGroupRequest => groups::leave_group,
    ConsumerGroupHeartbeatRequest => groups::consumer_group_heartbeat,
    ListGroupsRequest => groups::list_groups,
    DescribeGroupsRequest => groups::describe_groups,
    ConsumerGroupDescribeRequest => groups::consumer_group_describe,
    DeleteGroupsRequest => groups::delete_groups,
    WriteTxnMarkersRequest => producers::write_txn_markers,
    DescribeProducersRequest => producers::describe_producers,
    DescribeQuorumRequest => cluster::describe_quorum,
    AddRaftVoterRequest => voters::add_raft_voter,
    RemoveRaftVoterRequest => voters::remove_raft_voter,
    UnregisterControllerRequest => voters::unregister_controller,
    UpdateFeaturesRequest => admin::update_features,
    DescribeClusterRequest => cluster::describe_cluster,
    ListConfigResourcesRequest => admin::list_config_resources,
    DescribeTopicPartitionsRequest => topic_partitions::describe_topic_partitions,
    DescribeAclsRequest => acls::describe_acls,
    CreateAclsRequest => acls::create_acls,
    DeleteAclsRequest => acls::delete_acls,
    SaslHandshakeRequest => sasl::sasl_handshake,
    SaslAuthenticateRequest => sasl::sasl_authenticate,
    DescribeUserScramCredentialsRequest => sasl::describe_user_scram_credentials,
    AlterUserScramCredentialsRequest => admin::alter_user_scram_credentials,
    DescribeLayoutRequest => layout::describe_layout,
    MoveToShardRequest => layout::move_to_shard,
    MoveToLogDirRequest => layout::move_to_log_dir,
    DrainLogDirRequest => layout::drain_log_dir,
    DescribeBalanceRequest => reassignments::describe_balance,
    RebalanceRequest => reassignments::rebalance,
    SetStandingRequest => admin::set_standing,
    ReleasePartitionsRequest => admin::release_partitions,
    DescribeProgressRequest => progress::describe_progress,
}
