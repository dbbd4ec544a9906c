//! The settings of compaction.

use super::LONG_MAX;
use crate::config::setting::Effect::{Honoured, Ignored};
use crate::config::setting::{Section, boolean, double, int, long};
use crate::config::value::Check::{Fraction, Positive};

pub(super) const SECTIONS: &[Section] = &[
    Section { title: "Compaction", effect: Honoured, help: "", rows: &[
        long("log.cleaner.backoff.ms").or("15000").at_least(0).dynamic()
            .help("How long a shard waits when none of its logs is due for cleaning, and how often it syncs the compacted ones that have other replicas; at least 10 ms."),
        long("log.cleaner.dedupe.buffer.size").or("134217728").dynamic()
            .help("The most memory that cleaning takes for keys, over all shards; at least 64 KiB. A key takes about 25 bytes, and a log with more keys than fit is cleaned in several passes."),
        boolean("log.cleaner.enable").or("true")
            .help("Whether logs are compacted. Without it, the internal topics grow for ever."),
        double("log.cleaner.io.max.bytes.per.second").or("1.7976931348623157E308").check(Positive).dynamic()
            .help("How fast cleaning may read and write, over all shards."),
        long("log.cleaner.delete.retention.ms").or("86400000").at_least(0).dynamic()
            .help("The default of `delete.retention.ms`."),
        long("log.cleaner.max.compaction.lag.ms").or(LONG_MAX).at_least(1).dynamic()
            .help("The default of `max.compaction.lag.ms`."),
        double("log.cleaner.min.cleanable.ratio").or("0.5").check(Fraction(1.0)).dynamic()
            .help("The default of `min.cleanable.dirty.ratio`."),
        long("log.cleaner.min.compaction.lag.ms").or("0").at_least(0).dynamic()
            .help("The default of `min.compaction.lag.ms`."),
    ]},
    Section { title: "Compaction settings without effect", effect: Ignored, help: "", rows: &[
        double("log.cleaner.io.buffer.load.factor").or("0.9").dynamic()
            .help("the map of keys grows as it fills"),
        int("log.cleaner.io.buffer.size").or("524288").at_least(0).dynamic()
            .help("cleaning reads and writes in small pieces of a fixed size"),
        int("log.cleaner.threads").or("1").at_least(0).dynamic()
            .help("each shard cleans its own logs"),
    ]},
];
