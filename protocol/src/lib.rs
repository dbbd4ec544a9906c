//! Kafka's wire format: messages, record batches and error codes. This crate does no I/O.

#[cfg(any(test, feature = "arbitrary"))]
#[doc(hidden)]
pub mod arbitrary;
pub mod balance;
mod codes;
mod frame;
mod ids;
pub mod layout;
pub mod messages;
pub mod progress;
mod record_key;
pub mod records;
#[cfg(test)]
mod tests;
mod wire;

pub use codes::{ApiKey, ErrorCode};
pub use frame::{
    Request, RequestHeader, client_id, decode_request, decode_response, decode_weighed,
    encode_request, encode_response,
};
pub use ids::{
    BrokerEpoch, BrokerId, LeaderEpoch, Offset, ParseUuidError, PartitionIndex, ProducerEpoch,
    ProducerId, TopicId, Uuid,
};
pub use record_key::{RecordKey, decode_versioned, encode_versioned, leading_number};
pub use wire::{
    DecodeError, Inflexible, Output, Reader, Records, TaggedStruct, Wire, Writer, decode, encode,
};

/// A string in a message. It owns its text, so keeping a name never keeps a request's buffer.
pub type Str = smol_str::SmolStr;
