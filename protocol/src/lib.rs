//! Kafka's wire format: messages, record batches and error codes. This crate does no I/O.

mod codes;
mod ids;
pub mod records;


pub use codes::{ApiKey, ErrorCode};
pub use ids::{
    BrokerEpoch, BrokerId, LeaderEpoch, Offset, ParseUuidError, PartitionIndex, ProducerEpoch,
    ProducerId, TopicId, Uuid,
};

/// A string in a message. It owns its text, so keeping a name never keeps a request's buffer.
pub type Str = smol_str::SmolStr;
