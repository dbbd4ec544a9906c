//! What the ACLs let another node do here.

use futures_lite::future::pending;

use super::service::Service;
use crate::acl::{Operation, Policy, Resource, Subject};
use crate::host::Host;
use crate::peer::Purpose;
use crate::quorum::Quorum;

impl<H: Host, Q: Quorum> Service<H, Q> {
    /// Controllers must be super users, since they elect a leader before any ACL is known. A broker
    /// may have ClusterAction instead, which counts once this node has metadata to go by.
    pub(super) fn admits(&self, purpose: Purpose, caller: &Subject) -> bool {
        let Some(policy) = self.restricting(caller) else { return true };
        match purpose {
            Purpose::Quorum => {
                self.deny(caller, "a controller's traffic, which only super.users may send");
                false
            }
            Purpose::Controller | Purpose::Probe => self.judge(policy, caller) == Some(true),
        }
    }

    /// Ends when the ACLs no longer admit a broker.
    pub(super) async fn until_refused(&self, caller: &Subject) {
        let Some(policy) = self.restricting(caller) else { return pending().await };
        while self.judge(policy, caller) != Some(false) {
            self.quorum.changed().await;
        }
    }

    fn restricting(&self, caller: &Subject) -> Option<&Policy> {
        self.settings.authorizer.as_ref().filter(|it| !it.is_super_user(&caller.principal))
    }

    /// None while this node's metadata may be far behind. It then decides nothing for a broker.
    fn judge(&self, policy: &Policy, caller: &Subject) -> Option<bool> {
        let view = self.quorum.view();
        if !view.is_active && (view.leader.is_none() || view.image.cluster_id().is_none()) {
            return None;
        }
        let permitted = policy.permitted(view.image.acls(), caller, Resource::Cluster);
        let is_admitted = permitted.contains(Operation::ClusterAction);
        if !is_admitted {
            self.deny(caller, "a broker's calls to the controller");
        }
        Some(is_admitted)
    }

    fn deny(&self, caller: &Subject, occasion: &str) {
        let now = self.host.now();
        self.audit.deny(caller, Operation::ClusterAction, Resource::Cluster, occasion, now);
    }
}
