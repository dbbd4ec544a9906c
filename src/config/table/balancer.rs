//! The settings of the balancer.

use crate::config::setting::Effect::Honoured;
use crate::config::setting::{Section, int, long, string};

pub(super) const SECTIONS: &[Section] = &[
    Section { title: "The balancer", effect: Honoured, help: "", rows: &[
        string("shard.balancer.mode").or("on").one_of(&["on", "advise", "paused"]).dynamic().unlisted()
            .help("Whether the controller moves replicas and leaderships between brokers by itself. At run time, this and the next five count only as defaults of the whole cluster."),
        int("shard.balancer.grace.ms").or("900000").at_least(0).dynamic().unlisted()
            .help("How long a broker may be down before its replicas are rebuilt elsewhere."),
        int("shard.balancer.interval.ms").or("5000").between(100, 600_000).dynamic().unlisted()
            .help("How often brokers report their load. The balancer waits two of these after a broker has come or gone."),
        int("shard.balancer.copies.per.broker").or("4").between(1, 1000).dynamic().unlisted()
            .help("How many of the balancer's copies a broker receives at once, and how many it sends."),
        int("shard.balancer.disk.percent").or("85").between(10, 100).dynamic().unlisted()
            .help("Replicas leave a broker whose disks are fuller than this. One that is within 5 of it gets none."),
        long("shard.balancer.traffic.gap.bytes").or("1048576").at_least(1).dynamic().unlisted()
            .help("The least difference in bytes per second between two brokers that is worth evening out."),
    ]},
];
