//! Record batches in Kafka's format 2: the bytes that producers send, segments hold and consumers get.
//!
//! A batch is a fixed [`BatchHeader`] and then its records, compressed as a whole or not at all.
//! What may take long ([`Admission`], [`TimestampSearch`], [`KeyWalk`], [`Sieve`]) is done in steps,
//! so that the caller can yield between them.

mod admission;
mod batch;
mod builder;
mod checksum;
mod compression;
mod header;
mod keys;
mod marker;
mod record;
mod rejection;
mod rules;
mod search;
mod sieve;
mod varint;
mod walk;

pub use admission::{Admission, Progress};
pub use batch::Batch;
pub use builder::BatchBuilder;
pub use checksum::{Checksum, crc32c};
pub use compression::Compression;
pub use header::{BatchHeader, TimestampType};
pub use keys::{KeyWalk, Keyed};
pub use marker::{Marker, Outcome};
pub use record::Record;
pub use rejection::Rejection;
pub use rules::Rules;
pub use search::{Search, TimestampSearch};
pub use sieve::{Selection, Sieve, Sifted};

/// The timestamp of a record or batch that has none.
pub const NO_TIMESTAMP: i64 = -1;
