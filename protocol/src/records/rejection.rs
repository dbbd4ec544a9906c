//! Why a batch was refused, in the terms of a Produce response.

use std::fmt;

use crate::ErrorCode;

/// What is wrong with a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub code: ErrorCode,
    pub message: Option<String>,
    /// The first records at fault, by their index in the batch.
    pub record_errors: Vec<(i32, String)>,
}

impl Rejection {
    #[cold]
    pub(super) fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: Some(message.into()), record_errors: Vec::new() }
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::INVALID_RECORD, message)
    }

    /// Producers retry this one, so it is only for what damage on the way could explain.
    pub(super) fn corrupt(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::CORRUPT_MESSAGE, message)
    }

    /// Kafka has no code of its own for a codec's failure.
    pub(super) fn undecodable(cause: impl fmt::Display) -> Self {
        let message = format!("The records cannot be decompressed: {cause}.");
        Self::new(ErrorCode::UNKNOWN_SERVER_ERROR, message)
    }

    pub(super) fn too_large(max_message_bytes: usize) -> Self {
        let message = format!("The batch is larger than max.message.bytes ({max_message_bytes}).");
        Self::new(ErrorCode::MESSAGE_TOO_LARGE, message)
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.message {
            Some(message) => f.write_str(message),
            None => write!(f, "{:?}", self.code),
        }
    }
}

impl std::error::Error for Rejection {}

/// Bytes that are not the records which their batch announces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Malformed {
    Fields,
    TooFewRecords,
    TooManyRecords,
    RecordTooLarge,
}

impl From<Malformed> for Rejection {
    fn from(malformed: Malformed) -> Self {
        Self::invalid(match malformed {
            Malformed::Fields => "A record's fields do not add up to its length.",
            Malformed::TooFewRecords => "The batch ends before its last record does.",
            Malformed::TooManyRecords => "The batch goes on after its last record.",
            Malformed::RecordTooLarge => "A record is larger than max.decompressed.message.bytes.",
        })
    }
}
