//! Requests that the controller decides, and the two that read what it has decided about settings.

use protocol::ErrorCode;
use protocol::balance::{ReleasePartitionsRequest, SetStandingRequest};
use protocol::layout::Outcome;
use protocol::messages::alter_configs::{AlterConfigsRequest, AlterConfigsResponse};
use protocol::messages::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
};
use protocol::messages::alter_user_scram_credentials::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
};
use protocol::messages::create_partitions::{CreatePartitionsRequest, CreatePartitionsResponse};
use protocol::messages::create_topics::{CreateTopicsRequest, CreateTopicsResponse};
use protocol::messages::delete_topics::{DeleteTopicsRequest, DeleteTopicsResponse};
use protocol::messages::describe_configs::{DescribeConfigsRequest, DescribeConfigsResponse};
use protocol::messages::elect_leaders::{ElectLeadersRequest, ElectLeadersResponse};
use protocol::messages::incremental_alter_configs::{
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
};
use protocol::messages::list_config_resources::{
    ListConfigResourcesRequest, ListConfigResourcesResponse,
};
use protocol::messages::unregister_broker::{UnregisterBrokerRequest, UnregisterBrokerResponse};
use protocol::messages::update_features::{UpdateFeaturesRequest, UpdateFeaturesResponse};

use super::{Context, describe_configs as configs};
use crate::controller::{AdminRequest, AdminResponse};
use crate::host::{Host, Slice};

macro_rules! forwarded {
    ($($handler:ident($context:ident, $request:ident: $type:ty) -> $response:ty = $variant:ident $arguments:tt;)*) => {$(
        pub(super) async fn $handler<H: Host>($context: &Context<'_, H>, $request: $type) -> $response {
            match forward($context, AdminRequest::$variant $arguments).await {
                AdminResponse::$variant(response) => response,
                _ => Default::default(),
            }
        }
    )*};
}

forwarded! {
    create_topics(context, request: CreateTopicsRequest) -> CreateTopicsResponse = CreateTopics(request);
    delete_topics(context, request: DeleteTopicsRequest) -> DeleteTopicsResponse =
        DeleteTopics(request, context.version);
    create_partitions(context, request: CreatePartitionsRequest) -> CreatePartitionsResponse =
        CreatePartitions(request);
    alter_configs(context, request: AlterConfigsRequest) -> AlterConfigsResponse = AlterConfigs(request);
    incremental_alter_configs(context, request: IncrementalAlterConfigsRequest)
        -> IncrementalAlterConfigsResponse = IncrementalAlterConfigs(request);
    elect_leaders(context, request: ElectLeadersRequest) -> ElectLeadersResponse = ElectLeaders(request);
    update_features(context, request: UpdateFeaturesRequest) -> UpdateFeaturesResponse =
        UpdateFeatures(request);
    alter_partition_reassignments(context, request: AlterPartitionReassignmentsRequest)
        -> AlterPartitionReassignmentsResponse = Reassign(request);
    release_partitions(context, request: ReleasePartitionsRequest) -> Outcome = ReleasePartitions(request);
    alter_user_scram_credentials(context, request: AlterUserScramCredentialsRequest)
        -> AlterUserScramCredentialsResponse = AlterScram(request);
    set_standing(context, request: SetStandingRequest) -> Outcome = SetStanding(request);
    unregister_broker(context, request: UnregisterBrokerRequest) -> UnregisterBrokerResponse =
        UnregisterBroker(request);
}

pub(super) async fn forward<H: Host>(
    context: &Context<'_, H>,
    request: AdminRequest,
) -> AdminResponse {
    let refusal =
        request.refusal(ErrorCode::REQUEST_TIMED_OUT, "No active controller answered in time.");
    let payer = request.refusable_from().map(|first| context.payer(context.version >= first));
    context.shard.administer(request, payer).await.unwrap_or(refusal)
}

pub(super) async fn describe_configs<H: Host>(
    context: &Context<'_, H>,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let (image, mut slice) = (context.image(), Slice::default());
    let mut response = DescribeConfigsResponse::default();
    for result in configs::describe_configs(&context.shard.settings, &image, &request) {
        response.results.push(result);
        slice.pace(&context.shard.host).await;
    }
    response
}

pub(super) async fn list_config_resources<H: Host>(
    context: &Context<'_, H>,
    request: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    configs::list_config_resources(
        &context.shard.settings,
        &context.image(),
        context.version,
        request,
    )
}
