//! Why a run failed.

use std::io;

use protocol::{ApiKey, DecodeError, ErrorCode, Offset};

use crate::PATIENCE;
use crate::workload::Workload;

/// A failed run. Its text is one line that includes the cause.
#[derive(Debug, thiserror::Error)]
#[error("{activity}: {failure}")]
pub struct Error {
    activity: String,
    failure: Failure,
}

impl Error {
    pub(crate) fn during(workload: &Workload, failure: Failure) -> Self {
        Self { activity: format!("workload {}", workload.name), failure }
    }

    pub(crate) fn counting_brokers(failure: Failure) -> Self {
        Self { activity: "counting the brokers".into(), failure }
    }

    pub(crate) fn printing(cause: io::Error) -> Self {
        Self { activity: "printing the report".into(), failure: Failure::Host(cause) }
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
    #[error("partition {partition} acknowledged {acknowledged} records, but {what} {found}")]
    WrongCount { partition: usize, acknowledged: i64, what: &'static str, found: i64 },
    #[error("a Produce request got no answer in {PATIENCE:?}")]
    Stalled,
    #[error("cannot read the CPU time of process {pid}: {cause}")]
    CpuTime { pid: u32, cause: io::Error },
    #[error("{0}")]
    Host(io::Error),
}

impl Failure {
    pub(crate) fn network(address: &str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Network { address: address.into(), cause }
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
