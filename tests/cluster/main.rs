//! Clusters of real processes under faults. A test that takes a `store` runs on both stores of
//! metadata; `quorum` and `zookeeper` have what is particular to each.

mod acls;
mod admin;
mod balancing;
#[cfg(feature = "stock-clients")]
mod browser;
mod commands;
mod compaction;
mod controllers;
mod coordinators;
#[cfg(feature = "stock-clients")]
mod deploy;
mod dev;
mod disks;
mod elections;
mod failover;
mod in_sync;
mod load;
mod log_start;
mod logins;
mod membership;
mod metrics;
#[cfg(feature = "stock-clients")]
mod page;
mod placement;
#[cfg(feature = "stock-clients")]
mod prometheus;
mod quorum;
mod reassignments;
mod records;
mod secured;
mod systemd;
mod throttles;
mod topics;
#[cfg(feature = "stock-clients")]
mod zookeeper;

use harness::{Cluster, Metadata, Settings};

const BINARY: &str = env!("CARGO_BIN_EXE_shardlog");

/// Unless a test says otherwise, no timeout can take a broker out within the test's patience: what
/// it sees must have been noticed in some other way.
const NO_TIMEOUTS: Settings<'_> = &[
    ("broker.session.timeout.ms", "3600000"),
    ("replica.lag.time.max.ms", "3600000"),
    ("auto.leader.rebalance.enable", "false"),
    ("auto.create.topics.enable", "false"),
];

/// Three running brokers, one of which is the controller.
fn start_cluster(settings: Settings<'_>) -> Cluster {
    start_on(Metadata::OnBrokers, settings)
}

/// Three running brokers, whose metadata can change however many of them are down.
fn start_cluster_with_controller(settings: Settings<'_>) -> Cluster {
    start_on(Metadata::OnControllers(1), settings)
}

fn start_on(store: Metadata, settings: Settings<'_>) -> Cluster {
    started(prepare(3, store, settings))
}

fn prepare(brokers: i32, metadata: Metadata, settings: Settings<'_>) -> Cluster {
    Cluster::new(BINARY, brokers, metadata, &[NO_TIMEOUTS, settings].concat())
}

fn started(mut cluster: Cluster) -> Cluster {
    cluster.start_all();
    cluster
}
