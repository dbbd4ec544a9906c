//! The settings of compaction.

use super::{LONG_MAX};
use crate::config::setting::Effect::Ignored;
use crate::config::setting::{Section, boolean, double, int, long};
use crate::config::value::Check::{Fraction};

pub(super) const SECTIONS: &[Section] = &[
    Section { title: "Compaction", effect: Ignored, help: "logs are not compacted yet", rows: &[
        long("log.cleaner.backoff.ms").or("15000").at_least(0).dynamic(),
        long("log.cleaner.dedupe.buffer.size").or("134217728").dynamic(),
        long("log.cleaner.delete.retention.ms").or("86400000").at_least(0).dynamic(),
        boolean("log.cleaner.enable").or("true"),
        double("log.cleaner.io.buffer.load.factor").or("0.9").dynamic(),
        int("log.cleaner.io.buffer.size").or("524288").at_least(0).dynamic(),
        double("log.cleaner.io.max.bytes.per.second").or("1.7976931348623157E308").dynamic(),
        long("log.cleaner.max.compaction.lag.ms").or(LONG_MAX).at_least(1).dynamic(),
        double("log.cleaner.min.cleanable.ratio").or("0.5").check(Fraction(1.0)).dynamic(),
        long("log.cleaner.min.compaction.lag.ms").or("0").at_least(0).dynamic(),
        int("log.cleaner.threads").or("1").at_least(0).dynamic(),
    ]},
];
