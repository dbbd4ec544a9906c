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

/// Takes the variants that travel at their newest version, both ways. Two do not.
macro_rules! envelopes {
    ($($variant:ident: $request:ident,)*) => {
        impl Wire for AdminRequest {
            fn write(&self, writer: &mut Writer<'_>) {
                writer.write(&match self {
                    $(Self::$variant(it) => Envelope::request(it),)*
                    // Its newest version has no room for the names that the older ones carry.
                    Self::DeleteTopics(it, version) => {
                        Envelope::new::<DeleteTopicsRequest>(it, *version)
                    }
                    Self::UpdateFeatures(it) => Envelope::request(it),
                });
            }

            fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
                let it: Envelope = reader.read()?;
                Ok(match ApiKey(it.key) {
                    $($request::KEY => Self::$variant(it.open()?),)*
                    DeleteTopicsRequest::KEY => Self::DeleteTopics(it.open()?, it.version),
                    UpdateFeaturesRequest::KEY => Self::UpdateFeatures(it.open()?),
                    _ => return Err(it.unknown()),
                })
            }
        }

        impl Wire for AdminResponse {
            fn write(&self, writer: &mut Writer<'_>) {
                writer.write(&match self {
                    $(Self::$variant(it) => Envelope::response::<$request>(it),)*
                    Self::DeleteTopics(it) => Envelope::response::<DeleteTopicsRequest>(it),
                    // Its newest version has no room for the results that the older ones carry.
                    Self::UpdateFeatures(it) => Envelope::new::<UpdateFeaturesRequest>(it, 1),
                });
            }

            fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
                let it: Envelope = reader.read()?;
                Ok(match ApiKey(it.key) {
                    $($request::KEY => Self::$variant(it.open()?),)*
                    DeleteTopicsRequest::KEY => Self::DeleteTopics(it.open()?),
                    UpdateFeaturesRequest::KEY => Self::UpdateFeatures(it.open()?),
                    _ => return Err(it.unknown()),
                })
            }
        }
    };
}

envelopes! {
    AlterConfigs: AlterConfigsRequest,
    AlterQuotas: AlterClientQuotasRequest,
    AlterScram: AlterUserScramCredentialsRequest,
    CreateAcls: CreateAclsRequest,
    CreatePartitions: CreatePartitionsRequest,
    CreateTopics: CreateTopicsRequest,
    DeleteAcls: DeleteAclsRequest,
    ElectLeaders: ElectLeadersRequest,
    IncrementalAlterConfigs: IncrementalAlterConfigsRequest,
    Reassign: AlterPartitionReassignmentsRequest,
    ReleasePartitions: ReleasePartitionsRequest,
    SetStanding: SetStandingRequest,
    UnregisterBroker: UnregisterBrokerRequest,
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
