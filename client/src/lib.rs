//! The blocking Kafka client under shardlog's commands. It speaks only the wire protocol.

mod admin;
mod cluster;
mod connection;
mod error;
mod inbox;
mod leaders;
mod login;
pub mod properties;
mod protection;
mod retries;
mod settings;
mod stream;
mod visibility;

use std::time::SystemTime;

pub use cluster::{Cluster, Coordinated, Target};
pub use connection::{Connection, Endpoint, Versions, decode};
pub use error::{Error, check, only};
pub use inbox::Inbox;
pub use leaders::{Bound, Isolation, Partition};
pub use login::{Errand, Login, LoginError};
pub use protection::Protection;
pub use retries::Retries;
pub use settings::{Given, Settings};
pub use stream::Stream;
pub use visibility::Visibility;

/// For a record's timestamp.
pub fn wall_clock_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}
