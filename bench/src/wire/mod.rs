//! What load needs beyond the shared client. It follows no change of leader: any error is final.

pub(crate) mod fetch;
mod link;
mod topic;

use std::thread;
use std::time::{Duration, Instant};

use protocol::{ErrorCode, PartitionIndex};

pub(crate) use self::link::{Link, Poller};
pub(crate) use self::topic::{Leader, Topic};
use crate::error::Failure;
use crate::{PATIENCE, interrupt};

pub(crate) const TIMEOUT_MS: i32 = PATIENCE.as_millis() as i32;
pub(crate) const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// Repeats a step of a round's preparation while a topic or a coordinator is still being set up.
pub(crate) fn once_ready<T>(mut step: impl FnMut() -> Result<T, Failure>) -> Result<T, Failure> {
    let start = Instant::now();
    loop {
        match step() {
            Err(failure) if is_passing(&failure) && start.elapsed() < PATIENCE => {
                interrupt::check()?;
                thread::sleep(RETRY_INTERVAL);
            }
            outcome => return outcome,
        }
    }
}

fn is_passing(failure: &Failure) -> bool {
    matches!(
        failure.code(),
        Some(
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                | ErrorCode::UNKNOWN_TOPIC_ID
                | ErrorCode::LEADER_NOT_AVAILABLE
                | ErrorCode::NOT_LEADER_OR_FOLLOWER
                | ErrorCode::OFFSET_NOT_AVAILABLE
                | ErrorCode::COORDINATOR_NOT_AVAILABLE
                | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS
                | ErrorCode::NOT_COORDINATOR
        )
    )
}

pub(crate) fn index_of(partition: usize) -> PartitionIndex {
    PartitionIndex(partition as i32)
}
