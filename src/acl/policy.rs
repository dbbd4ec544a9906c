//! What the ACLs and the authorizer's settings let a caller do.

use std::collections::BTreeSet;
use std::net::IpAddr;

use protocol::Str;
use security::Principal;

use super::binding::{CLUSTER, Permission, ResourceType};
use super::{Acl, Acls, Operation, Operations, hosts};

const EVERYONE: &str = "User:*";

/// The authorizer's settings.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Policy {
    pub super_users: BTreeSet<Str>,
    /// Whether anyone may do anything to a resource on which no ACL bears.
    pub is_open_by_default: bool,
}

/// Who asks, and from where.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Subject {
    pub principal: Principal,
    pub address: IpAddr,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Resource<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
}

impl Policy {
    pub fn is_super_user(&self, principal: &Principal) -> bool {
        self.super_users.contains(principal.as_str())
    }

    pub fn permitted(&self, acls: &Acls, subject: &Subject, resource: Resource<'_>) -> Operations {
        if self.is_super_user(&subject.principal)
            || self.is_open_by_default && !acls.mention(resource)
        {
            return Operations::ALL;
        }
        let (mut allowed, mut denied) = (Operations::NONE, Operations::NONE);
        let own = subject.names().flat_map(|name| acls.covering(name, resource));
        for acl in own.filter(|acl| hosts::covers(&acl.host, subject.address)) {
            match acl.permission {
                Permission::Allow => allowed.0 |= acl.operation.implied().0,
                Permission::Deny => denied.0 |= acl.operation.named().0,
            }
        }
        Operations(allowed.0 & !denied.0)
    }

    /// Whether there is, or could be, a topic that the subject may write to.
    pub fn may_write_some_topic(&self, acls: &Acls, subject: &Subject) -> bool {
        let may_write = |name: &str| {
            self.permitted(acls, subject, Resource::Topic(name)).contains(Operation::Write)
        };
        let is_grant = |acl: &&Acl| {
            (acl.resource_type, acl.permission) == (ResourceType::Topic, Permission::Allow)
                && acl.operation.implied().contains(Operation::Write)
        };
        // A name that ends in NUL stands for those under a prefix that no narrower ACL picks out.
        let is_effective =
            |acl: &Acl| may_write(&acl.name) || may_write(&format!("{}\0", acl.name));
        may_write("\0")
            || subject
                .names()
                .flat_map(|name| acls.of(Some(name)))
                .filter(is_grant)
                .any(is_effective)
    }
}

impl Subject {
    /// The principals whose ACLs apply.
    fn names(&self) -> impl Iterator<Item = &str> {
        [self.principal.as_str(), EVERYONE].into_iter()
    }
}

impl<'a> Resource<'a> {
    pub fn parts(self) -> (ResourceType, &'a str) {
        match self {
            Self::Cluster => (ResourceType::Cluster, CLUSTER),
            Self::Topic(name) => (ResourceType::Topic, name),
            Self::Group(id) => (ResourceType::Group, id),
            Self::TransactionalId(id) => (ResourceType::TransactionalId, id),
        }
    }
}
