//! One ACL: who may, or may not, do what to which resources, and from where.

use protocol::messages::create_acls::AclCreation;
use protocol::{DecodeError, Reader, Str, Wire, Writer};

use super::{Operation, hosts};

/// The only name of the resource type `Cluster`.
pub(super) const CLUSTER: &str = "kafka-cluster";

/// It has no id: two that are equal are one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Acl {
    pub resource_type: ResourceType,
    pub pattern_type: PatternType,
    pub name: Str,
    pub principal: Str,
    pub host: Str,
    pub operation: Operation,
    pub permission: Permission,
}

super::coded! {
    /// No request that the broker serves asks about tokens or users, but their ACLs are kept.
    enum ResourceType as "an ACL's resource type" {
        Topic = 2,
        Group = 3,
        Cluster = 4,
        TransactionalId = 5,
        DelegationToken = 6,
        User = 7,
    }

    /// The literal name `*` stands for every name.
    enum PatternType as "an ACL's pattern type" {
        Literal = 3,
        Prefixed = 4,
    }

    enum Permission as "an ACL's permission type" {
        Deny = 2,
        Allow = 3,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Invalid {
    #[error("{1} cannot be {0}")]
    Code(&'static str, i8),
    #[error("the resource's name is empty")]
    EmptyName,
    #[error("the cluster's name must be {CLUSTER}")]
    ClusterName,
    #[error("the principal must be a type, a colon and a name, like User:alice")]
    Principal,
    #[error("the host must be *, an address, or a range like 10.0.0.0/8")]
    Host,
}

impl TryFrom<&AclCreation> for Acl {
    type Error = Invalid;

    fn try_from(wanted: &AclCreation) -> Result<Self, Invalid> {
        let acl = Self {
            resource_type: wanted.resource_type.try_into()?,
            pattern_type: wanted.resource_pattern_type.try_into()?,
            name: wanted.resource_name.clone(),
            principal: wanted.principal.clone(),
            host: wanted.host.clone(),
            operation: wanted.operation.try_into()?,
            permission: wanted.permission_type.try_into()?,
        };
        if acl.name.is_empty() {
            Err(Invalid::EmptyName)
        } else if acl.resource_type == ResourceType::Cluster && acl.name != CLUSTER {
            Err(Invalid::ClusterName)
        } else if !acl.principal.contains(':') {
            Err(Invalid::Principal)
        } else if !hosts::is_valid(&acl.host) {
            Err(Invalid::Host)
        } else {
            Ok(acl)
        }
    }
}

impl Wire for Acl {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.write(&self.resource_type);
        writer.write(&self.pattern_type);
        writer.write(&self.name);
        writer.write(&self.principal);
        writer.write(&self.host);
        writer.write(&self.operation);
        writer.write(&self.permission);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self {
            resource_type: reader.read()?,
            pattern_type: reader.read()?,
            name: reader.read()?,
            principal: reader.read()?,
            host: reader.read()?,
            operation: reader.read()?,
            permission: reader.read()?,
        })
    }
}
