//! The settings for metrics, health and log lines.

use crate::config::setting::Effect::Honoured;
use crate::config::setting::{Section, boolean, int, string};
use crate::config::value::Check::OneOfAnyCase;

pub(super) const SECTIONS: &[Section] = &[
    Section { title: "Monitoring", effect: Honoured, help: "", rows: &[
        string("status.listener").or("127.0.0.1:9644").unlisted()
            .help("Where to serve metrics, health and the status page, as `host:port`. An empty host is every interface. With `off` or no value, nothing is served or timed."),
        boolean("status.partition.metrics.enable").or("false").unlisted()
            .help("Whether the metrics have series for each partition."),
        int("status.slow.ms").or("500").between(1, 1_800_000).unlisted()
            .help("A request that takes longer is logged, and so is a shard that stalls for longer."),
        string("shard.log.format").or("text").check(OneOfAnyCase(&["text", "json"])).unlisted()
            .help("Whether a log line is text or a JSON object."),
    ]},
];
