//! Why an entry of an admin request fails, and the checks that all such requests share.

use std::collections::BTreeSet;

use protocol::{ErrorCode, Str};

/// The most topics, resources or new partitions in one request, as in Kafka.
const BATCH_MAX: usize = 10_000;

#[derive(Clone, Debug)]
pub(super) struct Refusal {
    pub code: ErrorCode,
    pub message: Option<Str>,
}

pub(super) type Outcome<T = ()> = Result<T, Refusal>;

impl Refusal {
    pub fn new(code: ErrorCode, message: impl Into<Str>) -> Self {
        Self { code, message: Some(message.into()) }
    }

    pub fn invalid_request(message: impl Into<Str>) -> Self {
        Self::new(ErrorCode::INVALID_REQUEST, message)
    }

    pub fn invalid_config(message: impl Into<Str>) -> Self {
        Self::new(ErrorCode::INVALID_CONFIG, message)
    }

    pub fn invalid_assignment(message: impl Into<Str>) -> Self {
        Self::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message)
    }

    pub fn unknown_partition() -> Self {
        Self::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, "There is no such partition.")
    }

    pub fn repeated_topic() -> Self {
        Self::invalid_request("The request names this topic more than once.")
    }
}

/// The error code and message of a reply's entry.
pub(super) fn status(outcome: Outcome) -> (ErrorCode, Option<Str>) {
    outcome.map_or_else(|refusal| (refusal.code, refusal.message), |()| (ErrorCode::NONE, None))
}

pub(super) fn check_batch(count: usize, what: &str) -> Outcome {
    if count > BATCH_MAX {
        let message = format!("One request may have at most {BATCH_MAX} {what}.");
        return Err(Refusal::new(ErrorCode::POLICY_VIOLATION, message));
    }
    Ok(())
}

/// The items that occur more than once.
pub(super) fn repeated<T: Ord + Clone>(items: impl IntoIterator<Item = T>) -> BTreeSet<T> {
    let mut seen = BTreeSet::new();
    items.into_iter().filter(|item| !seen.insert(item.clone())).collect()
}
