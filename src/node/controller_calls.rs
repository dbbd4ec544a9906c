//! What a shard asks of the controller, by way of the control thread.

use std::sync::atomic::Ordering;
use std::time::Duration;

use protocol::balance::Balance;
use protocol::{BrokerId, ErrorCode};

use super::Errand;
use super::message::ControlMessage;
use super::shard::Shard;
use crate::controller::{AdminRequest, AdminResponse, Payer};
use crate::host::Host;
use crate::quorum::{QuorumDescription, Refusal, VoterChange};

impl<H: Host> Shard<H> {
    /// Has the controller decide, and waits until this broker shows the outcome.
    pub(crate) async fn administer(
        &self,
        request: AdminRequest,
        payer: Option<Payer>,
    ) -> Option<AdminResponse> {
        self.mailboxes.ask_control(|reply| ControlMessage::Admin((request, payer), reply)).await
    }

    pub(crate) async fn ask_balancer(&self, errand: Errand) -> Option<Balance> {
        self.mailboxes.ask_control(|reply| ControlMessage::Balance(errand, reply)).await
    }

    pub(crate) async fn describe_quorum(&self) -> Option<QuorumDescription> {
        self.mailboxes.ask_control(ControlMessage::DescribeQuorum).await
    }

    pub(crate) async fn change_voters(
        &self,
        change: VoterChange,
        patience: Duration,
    ) -> Result<(), Refusal> {
        let message = |reply| ControlMessage::ChangeVoters(change, patience, reply);
        self.mailboxes.ask_control(message).await.unwrap_or_else(|| {
            Err(Refusal::new(
                ErrorCode::REQUEST_TIMED_OUT,
                "No active controller answered in time.",
            ))
        })
    }

    /// The one that ZooKeeper names, or `NONE`.
    pub(crate) fn elected_controller(&self) -> BrokerId {
        BrokerId(self.mailboxes.elected.load(Ordering::Relaxed))
    }
}
