//! An operator who keeps taking votes away from the controllers, and giving them back.

use std::time::Duration;

use protocol::messages::add_raft_voter::{AddRaftVoterRequest, Listener};
use protocol::messages::describe_quorum::{
    DescribeQuorumRequest, ReplicaState, RequestPartitionData, RequestTopicData,
};
use protocol::messages::remove_raft_voter::RemoveRaftVoterRequest;
use protocol::messages::unregister_controller::UnregisterControllerRequest;
use protocol::{ErrorCode, Uuid};

use super::client::Client;
use crate::host::Clock;

/// It ends only once all have their votes again.
pub(super) async fn change_voters(client: &mut Client) {
    loop {
        client.host.sleep(Duration::from_millis(client.rng.u64(..1000))).await;
        let Some((voters, observers)) = describe(client).await else { continue };
        if client.is_ending() && voters.len() == client.shared.shape.voters.len() {
            return;
        }
        let observer = client.rng.choice(observers);
        let code = match (client.rng.u8(..5), observer) {
            (0, Some(observer)) if !client.is_ending() => {
                let request = UnregisterControllerRequest { controller_id: observer.replica_id };
                client.call_any(&request).await.map(|response| response.error_code)
            }
            (draw, Some(observer)) if draw > 1 || client.is_ending() => add(client, observer).await,
            _ if client.is_ending() => None,
            _ => remove(client, voters).await,
        };
        // A request may be repeated, and the description may be out of date.
        let expected = [
            ErrorCode::NONE,
            ErrorCode::REQUEST_TIMED_OUT,
            ErrorCode::INVALID_REQUEST,
            ErrorCode::DUPLICATE_VOTER,
            ErrorCode::VOTER_NOT_FOUND,
            ErrorCode::CONTROLLER_ID_NOT_REGISTERED,
        ];
        assert!(
            code.is_none_or(|code| expected.contains(&code)),
            "a change of voters gave {code:?}"
        );
    }
}

/// The voters, and the controllers that are none.
async fn describe(client: &mut Client) -> Option<(Vec<ReplicaState>, Vec<ReplicaState>)> {
    let partitions = vec![RequestPartitionData::default()];
    let topics = vec![RequestTopicData { topic_name: "__cluster_metadata".into(), partitions }];
    let mut log =
        client.call_any(&DescribeQuorumRequest { topics }).await?.topics.pop()?.partitions.pop()?;
    log.observers.retain(|observer| observer.replica_directory_id != Uuid::ZERO);
    Some((log.current_voters, log.observers))
}

async fn add(client: &mut Client, observer: ReplicaState) -> Option<ErrorCode> {
    let request = AddRaftVoterRequest {
        cluster_id: None,
        timeout_ms: 500,
        voter_id: observer.replica_id,
        voter_directory_id: observer.replica_directory_id,
        listeners: vec![Listener::default()],
        ack_when_committed: true,
    };
    Some(client.call_any(&request).await?.error_code)
}

async fn remove(client: &mut Client, voters: Vec<ReplicaState>) -> Option<ErrorCode> {
    let ReplicaState { replica_id, replica_directory_id, .. } = client.rng.choice(voters)?;
    let request = RemoveRaftVoterRequest {
        cluster_id: None,
        voter_id: replica_id,
        voter_directory_id: replica_directory_id,
    };
    Some(client.call_any(&request).await?.error_code)
}
