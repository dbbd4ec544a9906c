//! The questions that a guard may ask about its caller.

use std::rc::Rc;

use protocol::{ErrorCode, RequestHeader, TopicId};

use crate::acl::{Decisions, Operation, Operations, Policy, Resource, Subject};
use crate::api::Context;
use crate::config::Settings;
use crate::host::Host;
use crate::metadata::Image;
use crate::node::View;

/// A caller whom the ACLs restrict, by the metadata as it was when this was made.
pub(in crate::api) struct Access<'a> {
    policy: &'a Policy,
    decisions: &'a Decisions,
    view: Rc<View>,
    auditor: &'a dyn Auditor,
    pub(super) settings: &'a Settings,
    pub(super) version: i16,
}

/// Keeps the guards from being compiled for each `Host`.
trait Auditor {
    fn deny(&self, operation: Operation, resource: Resource<'_>);
}

impl<H: Host> Context<'_, H> {
    /// Nothing is logged.
    pub(in crate::api) fn may_act_as_broker(&self) -> bool {
        self.access().is_none_or(|access| access.has(Operation::ClusterAction, Resource::Cluster))
    }

    /// None if the caller may do anything.
    #[inline]
    pub(in crate::api) fn access(&self) -> Option<Access<'_>> {
        let (settings, decisions) = (&*self.shard.settings, &self.caller.decisions);
        let policy = settings.authorizer.as_ref()?;
        (!policy.is_super_user(&self.caller.principal)).then(|| {
            let (view, version) = (self.shard.view(), self.version);
            Access { policy, decisions, view, auditor: self, settings, version }
        })
    }
}

impl<H: Host> Auditor for Context<'_, H> {
    fn deny(&self, operation: Operation, resource: Resource<'_>) {
        let request = RequestHeader::peek(self.frame).ok().and_then(|it| it.api_key.name());
        let (subject, now) = (&self.caller.decisions.subject, self.shard.host.now());
        self.api.audit.deny(subject, operation, resource, request.unwrap_or_default(), now);
    }
}

impl Access<'_> {
    /// For what the caller has asked for by name. A denial goes to the audit log.
    pub(super) fn check(
        &self,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), ErrorCode> {
        if self.decisions.permitted(self.policy, self.image().acls(), resource).contains(operation)
        {
            return Ok(());
        }
        self.auditor.deny(operation, resource);
        Err(match resource {
            Resource::Cluster => ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
            Resource::Topic(_) => ErrorCode::TOPIC_AUTHORIZATION_FAILED,
            Resource::Group(_) => ErrorCode::GROUP_AUTHORIZATION_FAILED,
            Resource::TransactionalId(_) => ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
        })
    }

    /// For a topic that is named by its id, if there is one. An id that is unknown here is refused
    /// here, since whoever came to it later might know it.
    pub(super) fn check_topic(
        &self,
        operation: Operation,
        name: &str,
        id: Option<TopicId>,
    ) -> Result<(), ErrorCode> {
        let name = match id {
            Some(id) => &self.image().topic_by_id(id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?.name,
            None => name,
        };
        self.check(operation, Resource::Topic(name))
    }

    /// For listings, and for the first of two permissions that would do. Nothing is logged.
    pub(super) fn has(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.permitted(resource).contains(operation)
    }

    /// Whether the caller may know of this topic.
    pub(super) fn sees(&self, topic: &str) -> bool {
        self.has(Operation::Describe, Resource::Topic(topic))
    }

    /// Leaves of a reply's authorized operations those that are, if they were asked for.
    pub(super) fn narrow(&self, operations: &mut i32, resource: Resource<'_>) {
        if *operations != i32::MIN {
            *operations &= self.permitted(resource).0;
        }
    }

    pub(super) fn may_write_some_topic(&self) -> bool {
        self.policy.may_write_some_topic(self.image().acls(), self.subject())
    }

    pub(in crate::api) fn subject(&self) -> &Subject {
        &self.decisions.subject
    }

    pub(super) fn image(&self) -> &Image {
        &self.view.image
    }

    /// It is not remembered, so that a listing does not push out what the connection works with.
    fn permitted(&self, resource: Resource<'_>) -> Operations {
        self.policy.permitted(self.image().acls(), self.subject(), resource)
    }
}
