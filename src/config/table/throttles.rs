//! The limits on replicas that are catching up.

use crate::config::setting::Effect::Honoured;
use crate::config::setting::{Section, long};

pub(super) const SECTIONS: &[Section] = &[
    Section { title: "Catching up", effect: Honoured, help: "", rows: &[
        long("leader.replication.throttled.rate").at_least(0).dynamic().unlisted()
            .help("The bytes per second that this broker sends, of the replicas in `leader.replication.throttled.replicas`, to followers that are out of sync."),
        long("follower.replication.throttled.rate").at_least(0).dynamic().unlisted()
            .help("The bytes per second that this broker fetches for those of `follower.replication.throttled.replicas` that are out of sync."),
        long("shard.balancer.bytes.per.second").or("52428800").at_least(1).dynamic().unlisted()
            .help("The bytes per second at which this broker copies the replicas that the balancer gives it, beyond what is being produced to them."),
    ]},
];
