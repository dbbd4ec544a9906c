//! The limits on clients: their connections, and how quotas are measured.

use super::{INT_MAX, LONG_MAX};
use crate::config::setting::Effect::Honoured;
use crate::config::setting::{Section, int, long, string};

pub(super) const SECTIONS: &[Section] = &[
    Section { title: "Quotas and connections", effect: Honoured, help: "", rows: &[
        int("max.connections").or(INT_MAX).at_least(0).dynamic().per_listener()
            .help("The most client connections that are open at once. Others wait for a place."),
        int("max.connection.creation.rate").or(INT_MAX).at_least(0).dynamic().per_listener()
            .help("The most client connections that are accepted in a second. Others wait."),
        int("max.connections.per.ip").or(INT_MAX).at_least(0).dynamic()
            .help("The most connections from one address. Others are closed at once. 0 admits only the addresses that have an override."),
        string("max.connections.per.ip.overrides").or("").dynamic()
            .help("The limits of single addresses, as `address:count,address:count`. A host name works only at start."),
        int("quota.window.num").or("11").at_least(1)
            .help("An idle client saves up its quota for one window less than this, and for at least one."),
        int("quota.window.size.seconds").or("1").at_least(1)
            .help("The length of such a window. It is also the longest wait for request time or for a connection."),
        int("controller.quota.window.num").or("11").at_least(1)
            .help("For how many windows an idle client saves up its `controller_mutation_rate`."),
        int("controller.quota.window.size.seconds").or("1").at_least(1)
            .help("The length of such a window."),
        long("quota.producer.default").or(LONG_MAX).at_least(1).unlisted()
            .help("Kafka 2's `producer_byte_rate` for each client id that has no other."),
        long("quota.consumer.default").or(LONG_MAX).at_least(1).unlisted()
            .help("Kafka 2's `consumer_byte_rate` for each client id that has no other."),
    ]},
];
