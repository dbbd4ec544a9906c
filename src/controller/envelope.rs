//! The form in which a broker forwards an admin request to the controller, and gets its response.

use bytes::Bytes;
use protocol::balance::{ReleasePartitionsRequest, SetStandingRequest};
use protocol::messages::alter_client_quotas::AlterClientQuotasRequest;
use protocol::messages::alter_configs::AlterConfigsRequest;
use protocol::messages::alter_partition_reassignments::AlterPartitionReassignmentsRequest;
use protocol::messages::alter_user_scram_credentials::AlterUserScramCredentialsRequest;
use protocol::messages::create_acls::CreateAclsRequest;
use protocol::messages::create_partitions::CreatePartitionsRequest;
use protocol::messages::create_topics::CreateTopicsRequest;
use protocol::messages::delete_acls::DeleteAclsRequest;
use protocol::messages::delete_topics::DeleteTopicsRequest;
use protocol::messages::elect_leaders::ElectLeadersRequest;
use protocol::messages::incremental_alter_configs::IncrementalAlterConfigsRequest;
use protocol::messages::unregister_broker::UnregisterBrokerRequest;
use protocol::messages::update_features::UpdateFeaturesRequest;
use protocol::{ApiKey, DecodeError, Reader, Request, Wire, Writer};

use super::admin::{AdminRequest, AdminResponse};

impl Wire for AdminRequest {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.write(&match self {
            Self::CreateTopics(request) => Envelope::request(request),
            // Its newest version has no room for the list of names that the older ones carry.
            Self::DeleteTopics(request, version) => {
                Envelope::new::<DeleteTopicsRequest>(request, *version)
            }
            Self::CreatePartitions(request) => Envelope::request(request),
            Self::AlterConfigs(request) => Envelope::request(request),
            Self::IncrementalAlterConfigs(request) => Envelope::request(request),
            Self::AlterQuotas(request) => Envelope::request(request),
            Self::ElectLeaders(request) => Envelope::request(request),
            Self::UpdateFeatures(request) => Envelope::request(request),
            Self::Reassign(request) => Envelope::request(request),
            Self::ReleasePartitions(request) => Envelope::request(request),
            Self::AlterScram(request) => Envelope::request(request),
            Self::SetStanding(request) => Envelope::request(request),
            Self::UnregisterBroker(request) => Envelope::request(request),
            Self::CreateAcls(request) => Envelope::request(request),
            Self::DeleteAcls(request) => Envelope::request(request),
        });
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let envelope: Envelope = reader.read()?;
        Ok(match ApiKey(envelope.key) {
            CreateTopicsRequest::KEY => Self::CreateTopics(envelope.open()?),
            DeleteTopicsRequest::KEY => Self::DeleteTopics(envelope.open()?, envelope.version),
            CreateAclsRequest::KEY => Self::CreateAcls(envelope.open()?),
            DeleteAclsRequest::KEY => Self::DeleteAcls(envelope.open()?),
            AlterClientQuotasRequest::KEY => Self::AlterQuotas(envelope.open()?),
            UpdateFeaturesRequest::KEY => Self::UpdateFeatures(envelope.open()?),
            CreatePartitionsRequest::KEY => Self::CreatePartitions(envelope.open()?),
            AlterConfigsRequest::KEY => Self::AlterConfigs(envelope.open()?),
            IncrementalAlterConfigsRequest::KEY => Self::IncrementalAlterConfigs(envelope.open()?),
            ElectLeadersRequest::KEY => Self::ElectLeaders(envelope.open()?),
            AlterPartitionReassignmentsRequest::KEY => Self::Reassign(envelope.open()?),
            ReleasePartitionsRequest::KEY => Self::ReleasePartitions(envelope.open()?),
            AlterUserScramCredentialsRequest::KEY => Self::AlterScram(envelope.open()?),
            SetStandingRequest::KEY => Self::SetStanding(envelope.open()?),
            UnregisterBrokerRequest::KEY => Self::UnregisterBroker(envelope.open()?),
            _ => return Err(envelope.unknown()),
        })
    }
}

impl Wire for AdminResponse {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.write(&match self {
            Self::CreateTopics(it) => Envelope::response::<CreateTopicsRequest>(it),
            Self::DeleteTopics(it) => Envelope::response::<DeleteTopicsRequest>(it),
            Self::CreatePartitions(it) => Envelope::response::<CreatePartitionsRequest>(it),
            Self::AlterConfigs(it) => Envelope::response::<AlterConfigsRequest>(it),
            Self::IncrementalAlterConfigs(it) => {
                Envelope::response::<IncrementalAlterConfigsRequest>(it)
            }
            Self::AlterQuotas(it) => Envelope::response::<AlterClientQuotasRequest>(it),
            Self::ElectLeaders(it) => Envelope::response::<ElectLeadersRequest>(it),
            // Its newest version has no room for the results that the older ones carry.
            Self::UpdateFeatures(it) => Envelope::new::<UpdateFeaturesRequest>(it, 1),
            Self::Reassign(it) => Envelope::response::<AlterPartitionReassignmentsRequest>(it),
            Self::ReleasePartitions(it) => Envelope::response::<ReleasePartitionsRequest>(it),
            Self::AlterScram(it) => Envelope::response::<AlterUserScramCredentialsRequest>(it),
            Self::SetStanding(it) => Envelope::response::<SetStandingRequest>(it),
            Self::UnregisterBroker(it) => Envelope::response::<UnregisterBrokerRequest>(it),
            Self::CreateAcls(it) => Envelope::response::<CreateAclsRequest>(it),
            Self::DeleteAcls(it) => Envelope::response::<DeleteAclsRequest>(it),
        });
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let envelope: Envelope = reader.read()?;
        Ok(match ApiKey(envelope.key) {
            CreateTopicsRequest::KEY => Self::CreateTopics(envelope.open()?),
            DeleteTopicsRequest::KEY => Self::DeleteTopics(envelope.open()?),
            CreateAclsRequest::KEY => Self::CreateAcls(envelope.open()?),
            DeleteAclsRequest::KEY => Self::DeleteAcls(envelope.open()?),
            AlterClientQuotasRequest::KEY => Self::AlterQuotas(envelope.open()?),
            UpdateFeaturesRequest::KEY => Self::UpdateFeatures(envelope.open()?),
            CreatePartitionsRequest::KEY => Self::CreatePartitions(envelope.open()?),
            AlterConfigsRequest::KEY => Self::AlterConfigs(envelope.open()?),
            IncrementalAlterConfigsRequest::KEY => Self::IncrementalAlterConfigs(envelope.open()?),
            ElectLeadersRequest::KEY => Self::ElectLeaders(envelope.open()?),
            AlterPartitionReassignmentsRequest::KEY => Self::Reassign(envelope.open()?),
            ReleasePartitionsRequest::KEY => Self::ReleasePartitions(envelope.open()?),
            AlterUserScramCredentialsRequest::KEY => Self::AlterScram(envelope.open()?),
            SetStandingRequest::KEY => Self::SetStanding(envelope.open()?),
            UnregisterBrokerRequest::KEY => Self::UnregisterBroker(envelope.open()?),
            _ => return Err(envelope.unknown()),
        })
    }
}

protocol::message! {
    /// One of Kafka's messages at a version that has all of its fields, whatever the version of
    /// the format around it.
    struct Envelope {
        key: i16,
        version: i16,
        body: Bytes,
    }
}

impl Envelope {
    fn new<R: Request>(body: &impl Wire, version: i16) -> Self {
        Self { key: R::KEY.0, version, body: protocol::encode(body, version) }
    }

    fn request<R: Request>(request: &R) -> Self {
        Self::new::<R>(request, *R::VERSIONS.end())
    }

    fn response<R: Request>(response: &R::Response) -> Self {
        Self::new::<R>(response, *R::VERSIONS.end())
    }

    fn open<T: Wire>(&self) -> Result<T, DecodeError> {
        protocol::decode(self.body.clone(), self.version)
    }

    fn unknown(&self) -> DecodeError {
        DecodeError::UnknownVariant { of: "an admin message's API", variant: self.key.into() }
    }
}
