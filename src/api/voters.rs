//! AddRaftVoter, RemoveRaftVoter and UnregisterController.

use std::time::Duration;

use protocol::messages::add_raft_voter::{AddRaftVoterRequest, AddRaftVoterResponse};
use protocol::messages::remove_raft_voter::{RemoveRaftVoterRequest, RemoveRaftVoterResponse};
use protocol::messages::unregister_controller::{
    UnregisterControllerRequest, UnregisterControllerResponse,
};
use protocol::{BrokerId, ErrorCode, Str, Uuid};

use super::Context;
use crate::config::quoted;
use crate::host::Host;
use crate::quorum::{Identity, Refusal, VoterChange};

/// The listeners only have to be there: a controller has told the quorum itself where it is.
pub(super) async fn add_raft_voter<H: Host>(
    context: &Context<'_, H>,
    request: AddRaftVoterRequest,
) -> AddRaftVoterResponse {
    let outcome = async {
        let voter =
            voter(context, &request.cluster_id, request.voter_id, request.voter_directory_id)?;
        if request.listeners.is_empty() {
            return Err(Refusal::new(ErrorCode::INVALID_REQUEST, "The new voter has no listener."));
        }
        let patience = Duration::from_millis(request.timeout_ms.try_into().unwrap_or(0));
        context.shard.change_voters(VoterChange::Add(voter), patience).await
    };
    let (error_code, error_message) = status(outcome.await);
    AddRaftVoterResponse { error_code, error_message, throttle_time_ms: 0 }
}

pub(super) async fn remove_raft_voter<H: Host>(
    context: &Context<'_, H>,
    request: RemoveRaftVoterRequest,
) -> RemoveRaftVoterResponse {
    let outcome = async {
        let voter =
            voter(context, &request.cluster_id, request.voter_id, request.voter_directory_id)?;
        context.shard.change_voters(VoterChange::Remove(voter), Duration::MAX).await
    };
    let (error_code, error_message) = status(outcome.await);
    RemoveRaftVoterResponse { error_code, error_message, throttle_time_ms: 0 }
}

pub(super) async fn unregister_controller<H: Host>(
    context: &Context<'_, H>,
    request: UnregisterControllerRequest,
) -> UnregisterControllerResponse {
    let change = VoterChange::Unregister(request.controller_id);
    let (error_code, error_message) =
        status(context.shard.change_voters(change, Duration::MAX).await);
    UnregisterControllerResponse { error_code, error_message, throttle_time_ms: 0 }
}

fn voter<H: Host>(
    context: &Context<'_, H>,
    cluster_id: &Option<Str>,
    node_id: BrokerId,
    directory_id: Uuid,
) -> Result<Identity, Refusal> {
    if let Some(id) = cluster_id.as_ref().filter(|&id| Some(id) != context.image().cluster_id()) {
        let message = format!("This is not the cluster {}.", quoted(id));
        return Err(Refusal::new(ErrorCode::INCONSISTENT_CLUSTER_ID, message));
    }
    if node_id.0 < 0 || directory_id == Uuid::ZERO {
        let message = "A voter is named by its node id and its directory id.";
        return Err(Refusal::new(ErrorCode::INVALID_REQUEST, message));
    }
    Ok(Identity { node_id, directory_id })
}

fn status(outcome: Result<(), Refusal>) -> (ErrorCode, Option<Str>) {
    outcome
        .map_or_else(|refusal| (refusal.code, Some(refusal.message)), |()| (ErrorCode::NONE, None))
}
