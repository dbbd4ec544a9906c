//! Why a run failed.

use std::io;

use protocol::{ApiKey, ErrorCode, Offset};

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
    #[error(transparent)]
    Client(#[from] client::Error),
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
        move |cause| client::Error::network(address)(cause).into()
    }

    pub(crate) fn mismatched(api: ApiKey) -> Self {
        client::Error::Mismatched(api).into()
    }

    pub(crate) fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Client(error) => error.code(),
            Self::PartitionRefused { code, .. } => Some(*code),
            _ => None,
        }
    }
}

/// Fails if an answer as a whole carries an error.
pub(crate) fn check(api: ApiKey, code: ErrorCode, message: Option<&str>) -> Result<(), Failure> {
    Ok(client::check(api, code, message)?)
}

/// Fails if one partition of an answer carries an error.
pub(crate) fn check_partition(
    api: ApiKey,
    partition: usize,
    code: ErrorCode,
) -> Result<(), Failure> {
    if code.is_error() { Err(Failure::PartitionRefused { api, partition, code }) } else { Ok(()) }
}
