//! The guards of requests about the cluster as a whole, and of those that anyone may send.

use std::collections::BTreeSet;

use protocol::balance::*;
use protocol::layout::*;
use protocol::messages::add_raft_voter::AddRaftVoterRequest;
use protocol::messages::alter_client_quotas::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, RequestEntryData, ResponseEntryData,
};
use protocol::messages::alter_partition_reassignments::*;
use protocol::messages::alter_replica_log_dirs::*;
use protocol::messages::alter_user_scram_credentials::*;
use protocol::messages::api_versions::ApiVersionsRequest;
use protocol::messages::create_acls::CreateAclsRequest;
use protocol::messages::delete_acls::DeleteAclsRequest;
use protocol::messages::describe_acls::DescribeAclsRequest;
use protocol::messages::describe_client_quotas::DescribeClientQuotasRequest;
use protocol::messages::describe_cluster::DescribeClusterRequest;
use protocol::messages::describe_log_dirs::DescribeLogDirsRequest;
use protocol::messages::describe_quorum::DescribeQuorumRequest;
use protocol::messages::describe_user_scram_credentials::*;
use protocol::messages::elect_leaders::ElectLeadersRequest;
use protocol::messages::list_config_resources::ListConfigResourcesRequest;
use protocol::messages::list_partition_reassignments::*;
use protocol::messages::remove_raft_voter::RemoveRaftVoterRequest;
use protocol::messages::sasl_authenticate::SaslAuthenticateRequest;
use protocol::messages::sasl_handshake::SaslHandshakeRequest;
use protocol::messages::unregister_broker::UnregisterBrokerRequest;
use protocol::messages::unregister_controller::UnregisterControllerRequest;
use protocol::messages::update_features::UpdateFeaturesRequest;
use protocol::progress::DescribeProgressRequest;
use protocol::{ErrorCode, Request};

use super::{Access, DENIED, Guarded, Verdict, whole};
use crate::acl::Operation::{self, Alter, AlterConfigs, ClusterAction, Describe, DescribeConfigs};
use crate::acl::Resource::Cluster;
use crate::controller::{AdminRequest, AdminResponse};

const CODE: ErrorCode = ErrorCode::CLUSTER_AUTHORIZATION_FAILED;

macro_rules! open {
    ($($type:ty),*) => {$(
        impl Guarded for $type {
            fn guard(self, _: &Access<'_>) -> Verdict<Self> {
                Verdict::serve(self)
            }
        }
    )*};
}

open!(ApiVersionsRequest, SaslHandshakeRequest, SaslAuthenticateRequest);

whole! {
    AddRaftVoterRequest: |_| Alter on Cluster => { error_message: DENIED };
    RemoveRaftVoterRequest: |_| Alter on Cluster => { error_message: DENIED };
    UnregisterControllerRequest: |_| Alter on Cluster => { error_message: DENIED };
    UnregisterBrokerRequest: |_| Alter on Cluster => { error_message: DENIED };
    UpdateFeaturesRequest: |_| Alter on Cluster => { error_message: DENIED };
    DescribeQuorumRequest: |_| Describe on Cluster => { error_message: DENIED };
    DescribeLogDirsRequest: |_| Describe on Cluster => {};
    DescribeAclsRequest: |_| Describe on Cluster => { error_message: DENIED };
    ListConfigResourcesRequest: |_| DescribeConfigs on Cluster => {};
    DescribeClientQuotasRequest: |_| DescribeConfigs on Cluster
        => { error_message: DENIED, entries: None };
    DescribeUserScramCredentialsRequest: |it| Describe on Cluster => {
        error_message: DENIED,
        results: Vec::from_iter(it.users.iter().flatten().map(|_| {
            let blank = Default::default();
            DescribeUserScramCredentialsResult { error_code: CODE, error_message: DENIED, ..blank }
        }))
    };
    ListPartitionReassignmentsRequest: |it| Describe on Cluster => {
        error_message: DENIED,
        topics: it.topics.iter().flatten().map(not_moving).collect()
    };

    DescribeProgressRequest: |_| ClusterAction on Cluster => {};
    DescribeLayoutRequest: |_| Describe on Cluster => {};
    DescribeBalanceRequest: |_| Describe on Cluster => { error_message: DENIED };
    MoveToShardRequest: |_| Alter on Cluster => { error_message: DENIED };
    MoveToLogDirRequest: |_| Alter on Cluster => { error_message: DENIED };
    DrainLogDirRequest: |_| Alter on Cluster => { error_message: DENIED };
    RebalanceRequest: |_| Alter on Cluster => { error_message: DENIED };
    SetStandingRequest: |_| Alter on Cluster => { error_message: DENIED };
    ReleasePartitionsRequest: |_| Alter on Cluster => { error_message: DENIED };
}

/// Guards requests that alter the cluster, and whose refusal the controller knows how to write.
macro_rules! forwarded {
    ($($type:ty => $variant:ident;)*) => {$(
        impl Guarded for $type {
            fn guard(self, access: &Access<'_>) -> Verdict<Self> {
                needing(Alter, self, access, |request| {
                    let message = DENIED.unwrap_or_default();
                    match AdminRequest::$variant(request).refusal(CODE, &message) {
                        AdminResponse::$variant(response) => response,
                        _ => Default::default(),
                    }
                })
            }
        }
    )*};
}

forwarded! {
    ElectLeadersRequest => ElectLeaders;
    AlterPartitionReassignmentsRequest => Reassign;
    CreateAclsRequest => CreateAcls;
    DeleteAclsRequest => DeleteAcls;
}

impl Guarded for DescribeClusterRequest {
    fn guard(self, _: &Access<'_>) -> Verdict<Self> {
        Verdict::serve(self)
            .amend(|response, access| narrow(&mut response.cluster_authorized_operations, access))
    }
}

impl Guarded for AlterReplicaLogDirsRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        needing(Alter, self, access, |request| {
            let refused = |partition_index| AlterReplicaLogDirPartitionResult {
                partition_index,
                error_code: CODE,
            };
            let results = request.dirs.into_iter().flat_map(|dir| dir.topics).map(|topic| {
                let partitions = topic.partitions.into_iter().map(refused).collect();
                AlterReplicaLogDirTopicResult { topic_name: topic.name, partitions }
            });
            AlterReplicaLogDirsResponse { results: results.collect(), throttle_time_ms: 0 }
        })
    }
}

impl Guarded for AlterClientQuotasRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        needing(AlterConfigs, self, access, |request| {
            let entries = request.entries.into_iter().map(|RequestEntryData { entity, .. }| {
                ResponseEntryData { error_code: CODE, error_message: DENIED, entity }
            });
            AlterClientQuotasResponse { entries: entries.collect(), throttle_time_ms: 0 }
        })
    }
}

impl Guarded for AlterUserScramCredentialsRequest {
    fn guard(self, access: &Access<'_>) -> Verdict<Self> {
        needing(Alter, self, access, |Self { deletions, upsertions }| {
            let users = deletions.into_iter().map(|it| it.name);
            let users = users.chain(upsertions.into_iter().map(|it| it.name));
            let results = BTreeSet::from_iter(users).into_iter().map(|user| {
                AlterUserScramCredentialsResult { user, error_code: CODE, error_message: DENIED }
            });
            AlterUserScramCredentialsResponse { results: results.collect(), throttle_time_ms: 0 }
        })
    }
}

/// The cluster's authorized operations are shown only to those who may describe it.
pub(super) fn narrow(operations: &mut i32, access: &Access<'_>) {
    access.narrow(operations, Cluster);
    if *operations != i32::MIN && !access.has(Describe, Cluster) {
        *operations = 0;
    }
}

fn needing<R: Request + 'static>(
    operation: Operation,
    request: R,
    access: &Access<'_>,
    refusal: impl FnOnce(R) -> R::Response,
) -> Verdict<R> {
    match access.check(operation, Cluster) {
        Ok(()) => Verdict::serve(request),
        Err(_) => Verdict::refuse(refusal(request)),
    }
}

fn not_moving(topic: &ListPartitionReassignmentsTopics) -> OngoingTopicReassignment {
    let partitions = topic.partition_indexes.iter().map(|&partition_index| {
        OngoingPartitionReassignment { partition_index, ..Default::default() }
    });
    OngoingTopicReassignment { name: topic.name.clone(), partitions: partitions.collect() }
}
