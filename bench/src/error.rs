//! Why a run failed.

use std::io;

use protocol::{ApiKey, DecodeError, ErrorCode, Offset};

use crate::PATIENCE;

/// A failed run. Its text is one line that includes the cause.
#[derive(Debug, thiserror::Error)]
#[error("{activity}: {failure}")]
pub struct Error {
    activity: String,
    failure: Failure,
}

impl Error {
    pub(crate) fn during<F: Into<Failure>>(activity: impl Into<String>) -> impl FnOnce(F) -> Self {
        move |failure| Self { activity: activity.into(), failure: failure.into() }
    }

    pub(crate) fn in_workload(name: &str) -> impl FnOnce(Failure) -> Self {
        Self::during(format!("workload {}", name.escape_debug()))
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("cannot talk to {address:?}: {cause}")]
    Network { address: String, cause: io::Error },
    #[error("the broker serves no version of {0} that is known here")]
    NoCommonVersion(ApiKey),
    #[error("the answer to {0} cannot be decoded: {1}")]
    Undecodable(ApiKey, DecodeError),
    #[error("the answer to {0} does not match the request")]
    Mismatched(ApiKey),
    #[error("{api} was answered with {code}{}", quoted(.message))]
    Refused { api: ApiKey, code: ErrorCode, message: Option<String> },
    #[error("{api} for partition {partition} was answered with {code}")]
    PartitionRefused { api: ApiKey, partition: usize, code: ErrorCode },
    #[error("partition {partition} gave offset {found} to a reader that expected {expected}")]
    WrongOffset { partition: usize, expected: Offset, found: Offset },
    #[error("partition {partition} gave a reader a damaged batch at offset {offset}")]
    DamagedBatch { partition: usize, offset: Offset },
    #[error("partition {partition} was given {written} records, but {what} {found}")]
    WrongCount { partition: usize, written: i64, what: &'static str, found: i64 },
    /// Any other broken promise, in words.
    #[error("{0}")]
    Wrong(String),
    #[error("waited {PATIENCE:?} in vain for {0}")]
    Stalled(&'static str),
    /// Something that the user asked for cannot be done.
    #[error("{0}")]
    Invalid(String),
    #[error("cannot read the CPU time of process {pid}: {cause}")]
    CpuTime { pid: u32, cause: io::Error },
    #[error("interrupted")]
    Interrupted,
    #[error("{0}")]
    Host(#[from] io::Error),
}

impl Failure {
    pub(crate) fn network(address: &str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Network { address: address.into(), cause }
    }

    pub(crate) fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused { code, .. } | Self::PartitionRefused { code, .. } => Some(*code),
            _ => None,
        }
    }
}

/// Fails if an answer as a whole carries an error.
pub(crate) fn check(api: ApiKey, code: ErrorCode, message: Option<&str>) -> Result<(), Failure> {
    if code.is_error() {
        return Err(Failure::Refused { api, code, message: message.map(Into::into) });
    }
    Ok(())
}

/// Fails if one partition of an answer carries an error.
pub(crate) fn check_partition(
    api: ApiKey,
    partition: usize,
    code: ErrorCode,
) -> Result<(), Failure> {
    if code.is_error() { Err(Failure::PartitionRefused { api, partition, code }) } else { Ok(()) }
}

fn quoted(message: &Option<String>) -> String {
    message.as_ref().map(|message| format!(": {message:?}")).unwrap_or_default()
}
