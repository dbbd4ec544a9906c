//! Plays the same scenarios to Kafka and to shardlog, and compares what they answer.
//!
//! A scenario is a function that talks to one [`Side`]. It does not say what the answers should be:
//! each goes into that side's transcript, and the two transcripts must be equal. Only a deliberate
//! difference names its answers, with [`Side::differs`]; `docs/compatibility.md` gives its reason.
//!
//! `SCENARIO=fetch` plays only the scenarios whose names contain that text. Commas part several.

mod acls;
mod bad_batches;
mod batches;
mod classic_groups;
mod cluster;
mod committed_offsets;
mod compaction;
mod configs;
mod connection;
mod consumer_groups;
mod fetch;
mod idempotence;
mod isolation;
mod log_dirs;
mod logins;
mod members;
mod metadata;
mod normal;
mod offsets;
mod operations;
mod pending_offsets;
mod produce;
mod quotas;
mod reassignments;
mod requests;
mod restart;
mod sessions;
mod side;
mod topics;
mod transactions;
mod transactor;
mod transcript;

use std::{env, thread};

use harness::{Broker, Kafka, Settings};

use crate::side::{Server, Side};
use crate::transcript::Transcript;

const SETTINGS: Settings = &[
    ("node.id", "1"),
    ("broker.rack", "north"),
    ("num.partitions", "2"),
    ("log.cleaner.backoff.ms", "100"),
    ("log.dirs", "data"),
    ("group.consumer.assignment.interval.ms", "0"),
    ("group.consumer.max.size", "3"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.max.size", "3"),
    ("group.min.session.timeout.ms", "100"),
    ("offsets.topic.num.partitions", "2"),
    ("offsets.topic.replication.factor", "1"),
    ("share.coordinator.state.topic.min.isr", "1"),
    ("share.coordinator.state.topic.replication.factor", "1"),
    ("transaction.abort.timed.out.transaction.cleanup.interval.ms", "200"),
    ("transaction.state.log.min.isr", "1"),
    ("transaction.state.log.num.partitions", "2"),
    ("transaction.state.log.replication.factor", "1"),
    // The records' timestamps are fixed, and so lie in the past.
    ("log.retention.ms", "-1"),
];

type Scenario = (&'static str, fn(&mut Side));

macro_rules! scenarios {
    ($($module:ident: $($function:ident),*;)*) => {
        /// In the order of play. They share the brokers, so each names its own topics.
        const SCENARIOS: &[Scenario] = &[$($(
            (concat!(stringify!($module), "::", stringify!($function)), $module::$function),
        )*)*];
    };
}

scenarios! {
    configs: bootstrap;
    connection: api_versions, closes, headers, order;
    metadata: lookups, auto_creation, pages;
    cluster: describe_cluster, describe_quorum, elect_leaders, log_dirs;
    topics: create, delete, grow, recreate, bounds;
    configs: describe, list, topic_values, edit_topics, replace, edit_brokers, refusals;
    configs: group_values, edit_groups;
    produce: routing, acks, codecs, timestamps, topic_rules;
    bad_batches: malformed, stricter, ceilings;
    idempotence: producer_ids, sequences, transactions;
    fetch: positions, limits, long_polls, followers;
    sessions: life, changes, fairness;
    offsets: list_offsets, epoch_ends, delete_records;
    transactions: coordinators, init, add, end, fencing, timeouts, listing;
    pending_offsets: outcomes, refusals;
    isolation: writes, reads, markers, producers, before_restart;
    compaction: records, transactions;
    classic_groups: versions, phases, refusals, votes, static_members, timeouts;
    consumer_groups: hand_over, refusals, static_members, changing_topics, revocation_timeout;
    consumer_groups: migration, static_migration;
    committed_offsets: commits, deletion, before_restart;
    restart: epochs_and_producers;
    committed_offsets: after_restart;
    isolation: after_restart;
    transactions: deletion;
    acls: disabled;
    logins: disabled;
    quotas: refusals, filters, throttling;
    operations: features, voters, live_settings, loggers;
}

#[test]
fn shardlog_answers_as_kafka_does() {
    let kafka = thread::spawn(|| play(Server::Kafka(Kafka::start(SETTINGS))));
    let shardlog = play(Server::Shardlog(Broker::start(env!("CARGO_BIN_EXE_shardlog"), SETTINGS)));
    let kafka = kafka.join().expect("Kafka did not start");
    transcript::compare(&kafka, &shardlog);
}

fn play(server: Server) -> Transcript {
    let wanted = env::var("SCENARIO").unwrap_or_default();
    let mut side = Side::new(server);
    // The first makes the two sides' settings equal.
    side.play(SCENARIOS[0]);
    let is_wanted = |name: &str| wanted.split(',').any(|text| name.contains(text));
    let chosen: Vec<_> = SCENARIOS[1..].iter().filter(|(name, _)| is_wanted(name)).collect();
    assert!(!chosen.is_empty(), "no scenario's name contains {wanted:?}");
    chosen.into_iter().for_each(|&scenario| side.play(scenario));
    side.into_transcript()
}
