//! Why a request failed, and whether it may succeed later.

use std::io;

use protocol::{ApiKey, DecodeError, ErrorCode};

use crate::LoginError;

/// Its text is one line, in which whatever came from outside is escaped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot talk to {address:?}: {cause}")]
    Network { address: String, cause: io::Error },
    #[error("cannot log in to {address:?}: {cause}")]
    Login { address: String, cause: LoginError },
    #[error("the broker serves no version of {0} that is known here")]
    NoCommonVersion(ApiKey),
    #[error("the answer to {0} cannot be decoded: {1}")]
    Undecodable(ApiKey, DecodeError),
    #[error("the answer to {0} does not match the request")]
    Mismatched(ApiKey),
    #[error("{api} was answered with {code}{}", quoted(.message))]
    Refused { api: ApiKey, code: ErrorCode, message: Option<String> },
    #[error("there is no topic {0:?}")]
    NoTopic(String),
    /// What the request is for has no broker at present.
    #[error("{0}")]
    NoRoute(String),
}

impl Error {
    pub fn network(address: &str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Network { address: address.into(), cause }
    }

    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether a change of leader, or a broker's return, would mend it.
    pub fn is_passing(&self) -> bool {
        match *self {
            Self::Network { .. } | Self::NoRoute(_) => true,
            // A broker that was named as a leader or a coordinator may not know the topic yet.
            Self::Refused { api, code: ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, .. } => matches!(
                api,
                ApiKey::PRODUCE | ApiKey::FETCH | ApiKey::LIST_OFFSETS | ApiKey::OFFSET_COMMIT
            ),
            Self::Refused { code, .. } => matches!(
                code,
                ErrorCode::LEADER_NOT_AVAILABLE
                    | ErrorCode::NOT_LEADER_OR_FOLLOWER
                    | ErrorCode::REPLICA_NOT_AVAILABLE
                    | ErrorCode::FENCED_LEADER_EPOCH
                    | ErrorCode::UNKNOWN_LEADER_EPOCH
                    | ErrorCode::OFFSET_NOT_AVAILABLE
                    | ErrorCode::REQUEST_TIMED_OUT
                    | ErrorCode::NETWORK_EXCEPTION
                    | ErrorCode::NOT_ENOUGH_REPLICAS
                    | ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND
                    | ErrorCode::KAFKA_STORAGE_ERROR
                    | ErrorCode::NOT_CONTROLLER
                    | ErrorCode::THROTTLING_QUOTA_EXCEEDED
                    | ErrorCode::COORDINATOR_NOT_AVAILABLE
                    | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS
                    | ErrorCode::NOT_COORDINATOR
                    | ErrorCode::UNSTABLE_OFFSET_COMMIT
            ),
            _ => false,
        }
    }
}

/// Fails if an answer, or a part of one, carries an error.
pub fn check(api: ApiKey, code: ErrorCode, message: Option<&str>) -> Result<(), Error> {
    if code.is_error() {
        return Err(Error::Refused { api, code, message: message.map(Into::into) });
    }
    Ok(())
}

/// The one entry of an answer to a request about one thing.
pub fn only<T>(api: ApiKey, entries: Vec<T>) -> Result<T, Error> {
    <[T; 1]>::try_from(entries).map(|[entry]| entry).map_err(|_| Error::Mismatched(api))
}

fn quoted(message: &Option<String>) -> String {
    let message = message.as_ref().filter(|message| !message.is_empty());
    message.map(|message| format!(": {message:?}")).unwrap_or_default()
}
