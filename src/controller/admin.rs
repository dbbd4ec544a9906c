//! The requests of clients that only the controller can decide.

use protocol::ErrorCode;
use protocol::balance::{ReleasePartitionsRequest, SetStandingRequest};
use protocol::layout::Outcome as Verdict;
use protocol::messages::alter_client_quotas::{
    AlterClientQuotasRequest, AlterClientQuotasResponse,
};
use protocol::messages::alter_configs::{AlterConfigsRequest, AlterConfigsResponse};
use protocol::messages::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
};
use protocol::messages::alter_user_scram_credentials::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
};
use protocol::messages::create_acls::{CreateAclsRequest, CreateAclsResponse};
use protocol::messages::create_partitions::{CreatePartitionsRequest, CreatePartitionsResponse};
use protocol::messages::create_topics::{CreateTopicsRequest, CreateTopicsResponse};
use protocol::messages::delete_acls::{DeleteAclsRequest, DeleteAclsResponse};
use protocol::messages::delete_topics::{DeleteTopicsRequest, DeleteTopicsResponse};
use protocol::messages::elect_leaders::{ElectLeadersRequest, ElectLeadersResponse};
use protocol::messages::incremental_alter_configs::{
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
};
use protocol::messages::unregister_broker::{UnregisterBrokerRequest, UnregisterBrokerResponse};
use protocol::messages::update_features::{UpdateFeaturesRequest, UpdateFeaturesResponse};

use super::draft::Draft;
use super::refusal::{Outcome, Refusal, status};
use super::{
    Controller, Decision, acls, alter_configs, alter_quotas, create_partitions, create_topics,
    delete_topics, elect_leaders, reassignments, scram, standing, update_features,
};
use crate::metadata::{Image, Record};

/// For the requests that carry no timeout: that of Kafka's clients.
const DEFAULT_TIMEOUT_MS: i32 = 30_000;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum AdminRequest {
    CreateTopics(CreateTopicsRequest),
    /// With the request's version.
    DeleteTopics(DeleteTopicsRequest, i16),
    CreatePartitions(CreatePartitionsRequest),
    AlterConfigs(AlterConfigsRequest),
    IncrementalAlterConfigs(IncrementalAlterConfigsRequest),
    AlterQuotas(AlterClientQuotasRequest),
    ElectLeaders(ElectLeadersRequest),
    UpdateFeatures(UpdateFeaturesRequest),
    Reassign(AlterPartitionReassignmentsRequest),
    ReleasePartitions(ReleasePartitionsRequest),
    AlterScram(AlterUserScramCredentialsRequest),
    SetStanding(SetStandingRequest),
    UnregisterBroker(UnregisterBrokerRequest),
    CreateAcls(CreateAclsRequest),
    DeleteAcls(DeleteAclsRequest),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum AdminResponse {
    CreateTopics(CreateTopicsResponse),
    DeleteTopics(DeleteTopicsResponse),
    CreatePartitions(CreatePartitionsResponse),
    AlterConfigs(AlterConfigsResponse),
    IncrementalAlterConfigs(IncrementalAlterConfigsResponse),
    AlterQuotas(AlterClientQuotasResponse),
    ElectLeaders(ElectLeadersResponse),
    UpdateFeatures(UpdateFeaturesResponse),
    Reassign(AlterPartitionReassignmentsResponse),
    ReleasePartitions(Verdict),
    AlterScram(AlterUserScramCredentialsResponse),
    SetStanding(Verdict),
    UnregisterBroker(UnregisterBrokerResponse),
    CreateAcls(CreateAclsResponse),
    DeleteAcls(DeleteAclsResponse),
}

impl Controller {
    /// The reply is final only after [`AdminResponse::settle`].
    pub fn handle(&mut self, image: &Image, request: AdminRequest) -> Decision<AdminResponse> {
        let layers = image.layers(&self.settings);
        match request {
            AdminRequest::CreateTopics(request) => {
                create_topics::decide(image, layers, &mut self.random, &request)
                    .map(AdminResponse::CreateTopics)
            }
            AdminRequest::DeleteTopics(request, version) => {
                delete_topics::decide(image, &self.settings, request, version)
                    .map(AdminResponse::DeleteTopics)
            }
            AdminRequest::CreatePartitions(request) => {
                create_partitions::decide(image, &self.settings, &request)
                    .map(AdminResponse::CreatePartitions)
            }
            AdminRequest::AlterConfigs(request) => self
                .with_consequences(image, alter_configs::replace(image, layers, request))
                .map(AdminResponse::AlterConfigs),
            AdminRequest::IncrementalAlterConfigs(request) => self
                .with_consequences(image, alter_configs::edit(image, layers, request))
                .map(AdminResponse::IncrementalAlterConfigs),
            AdminRequest::AlterQuotas(request) => {
                alter_quotas::decide(image, &request).map(AdminResponse::AlterQuotas)
            }
            AdminRequest::UpdateFeatures(request) => {
                update_features::decide(image, &request).map(AdminResponse::UpdateFeatures)
            }
            AdminRequest::ElectLeaders(request) => {
                elect_leaders::decide(Draft::new(self, image), image, request)
                    .map(AdminResponse::ElectLeaders)
            }
            AdminRequest::Reassign(request) => {
                reassignments::alter(Draft::new(self, image), image, &request)
                    .map(AdminResponse::Reassign)
            }
            AdminRequest::ReleasePartitions(request) => self
                .drafted(image, |draft| reassignments::release(draft, image, &request))
                .map(|outcome| AdminResponse::ReleasePartitions(verdict(outcome))),
            AdminRequest::AlterScram(request) => {
                scram::decide(image, &request).map(AdminResponse::AlterScram)
            }
            AdminRequest::SetStanding(request) => self
                .drafted(image, |draft| standing::set(draft, image, &request))
                .map(|outcome| AdminResponse::SetStanding(verdict(outcome))),
            AdminRequest::UnregisterBroker(request) => self
                .drafted(image, |draft| standing::unregister(draft, image, request.broker_id))
                .map(unregistered),
            AdminRequest::CreateAcls(request) => {
                acls::create(image, &request).map(AdminResponse::CreateAcls)
            }
            AdminRequest::DeleteAcls(request) => {
                acls::delete(image, &request).map(AdminResponse::DeleteAcls)
            }
        }
    }

    fn drafted<T>(&self, image: &Image, decide: impl FnOnce(&mut Draft) -> T) -> Decision<T> {
        let mut draft = Draft::new(self, image);
        let reply = decide(&mut draft);
        Decision { records: draft.finish(), reply }
    }

    /// Adds what changed settings mean for the partitions.
    fn with_consequences<T>(&self, image: &Image, decision: Decision<T>) -> Decision<T> {
        const NAMES: [&str; 2] = ["min.insync.replicas", "unclean.leader.election.enable"];
        let matters =
            |record: &_| matches!(record, Record::Config(it) if NAMES.contains(&&*it.name));
        if !decision.records.iter().any(matters) {
            return decision;
        }
        let mut draft = Draft::new(self, image);
        decision.records.into_iter().for_each(|record| draft.push(record));
        draft.review_all();
        Decision { records: draft.finish(), reply: decision.reply }
    }
}

impl AdminRequest {
    /// The reply in which every entry fails.
    pub fn refusal(&self, code: ErrorCode, message: &str) -> AdminResponse {
        let refusal = &Refusal::new(code, message);
        match self {
            Self::CreateTopics(request) => {
                AdminResponse::CreateTopics(create_topics::refused(request, refusal))
            }
            Self::DeleteTopics(request, _) => {
                AdminResponse::DeleteTopics(delete_topics::refused(request, refusal))
            }
            Self::CreatePartitions(request) => {
                AdminResponse::CreatePartitions(create_partitions::refused(request, refusal))
            }
            Self::AlterConfigs(request) => {
                AdminResponse::AlterConfigs(alter_configs::refused_replacement(request, refusal))
            }
            Self::IncrementalAlterConfigs(request) => AdminResponse::IncrementalAlterConfigs(
                alter_configs::refused_edit(request, refusal),
            ),
            Self::AlterQuotas(request) => {
                AdminResponse::AlterQuotas(alter_quotas::refused(request, refusal))
            }
            Self::UpdateFeatures(_) => {
                AdminResponse::UpdateFeatures(update_features::refused(refusal))
            }
            Self::ElectLeaders(request) => {
                AdminResponse::ElectLeaders(elect_leaders::refused(request, refusal))
            }
            Self::Reassign(request) => {
                AdminResponse::Reassign(reassignments::refused(request, refusal))
            }
            Self::ReleasePartitions(_) => {
                AdminResponse::ReleasePartitions(verdict(Err(refusal.clone())))
            }
            Self::AlterScram(request) => {
                AdminResponse::AlterScram(scram::refused(request, refusal))
            }
            Self::SetStanding(_) => AdminResponse::SetStanding(verdict(Err(refusal.clone()))),
            Self::UnregisterBroker(_) => unregistered(Err(refusal.clone())),
            Self::CreateAcls(it) => AdminResponse::CreateAcls(acls::refused_creation(it, refusal)),
            Self::DeleteAcls(it) => AdminResponse::DeleteAcls(acls::refused_deletion(it, refusal)),
        }
    }

    /// As the client gave it, so it may be 0 or negative.
    pub fn timeout_ms(&self) -> i32 {
        match self {
            Self::CreateTopics(request) => request.timeout_ms,
            Self::DeleteTopics(request, _) => request.timeout_ms,
            Self::CreatePartitions(request) => request.timeout_ms,
            Self::ElectLeaders(request) => request.timeout_ms,
            Self::UpdateFeatures(request) => request.timeout_ms,
            Self::Reassign(request) => request.timeout_ms,
            _ => DEFAULT_TIMEOUT_MS,
        }
    }
}

impl AdminResponse {
    /// Whether a hand-off that the request started is still under way.
    pub fn awaits_hand_off(&self, image: &Image) -> bool {
        matches!(self, Self::ElectLeaders(it) if elect_leaders::awaits_hand_off(it, image))
    }

    /// Fills in how each of those hand-offs has ended. One that has not counts as timed out.
    pub fn settle(&mut self, image: &Image) {
        if let Self::ElectLeaders(response) = self {
            elect_leaders::settle(response, image);
        }
    }
}

fn verdict(outcome: Outcome) -> Verdict {
    let (error_code, error_message) = status(outcome);
    Verdict { error_code, error_message }
}

fn unregistered(outcome: Outcome) -> AdminResponse {
    let (error_code, message) = status(outcome);
    let error_message = Some(message.unwrap_or_default());
    let response = UnregisterBrokerResponse { error_code, error_message, throttle_time_ms: 0 };
    AdminResponse::UnregisterBroker(response)
}
