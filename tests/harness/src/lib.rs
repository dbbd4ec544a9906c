//! What the integration tests share: real brokers, a connection to them, and waits with deadlines.
//!
//! Whatever goes wrong here panics, which fails the test and prints the logs of its processes.

mod address;
mod authority;
mod broker;
mod client;
mod cluster;
mod command;
mod fixture;
mod http;
mod kafka;
mod login;
mod metrics;
mod process;
mod transport;
mod wait;
mod zookeeper;

pub use address::free_address;
pub use authority::{Authority, Certificate};
pub use broker::Broker;
pub use client::Client;
pub use cluster::{Cluster, Metadata, PartitionState};
pub use command::{Finished, Run};
pub use fixture::Fixture;
pub use http::http_get;
pub use kafka::Kafka;
pub use login::{Issuer, jaas, password, plain_users, scram_users};
pub use metrics::Metrics;
pub use process::Process;
pub use rustix::process::Signal;
pub use wait::{PATIENCE, eventually, eventually_some};
pub use zookeeper::{Chroot, Ensemble, Loss, NO_AUTH, Proxy};

/// Kafka's settings, as names and values.
pub type Settings<'a> = &'a [(&'a str, &'a str)];
