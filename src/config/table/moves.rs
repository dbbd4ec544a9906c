//! The settings of moving partitions between shards and between directories.

use crate::config::setting::Effect::Honoured;
use crate::config::setting::{Section, boolean, int, list, long};
use crate::config::value::Check::NoWildcard;

pub(super) const SECTIONS: &[Section] = &[
    Section { title: "Moves", effect: Honoured, help: "", rows: &[
        list("cordoned.log.dirs").or("").check(NoWildcard).dynamic()
            .help("Entries of `log.dirs` that get no new replicas, as long as another directory can take them."),
        long("replica.alter.log.dirs.io.max.bytes.per.second").at_least(0).dynamic().unlisted()
            .help("How fast a broker copies replicas from one of its directories to another. Unset is no limit."),
        boolean("shard.balance.enable").or("true").unlisted()
            .help("Whether partitions move by themselves from a shard that stays much hotter than another."),
        int("shard.balance.busy.percent").or("40").between(0, 100).unlisted()
            .help("The share of the time that a shard must be running to count as hot."),
    ]},
];
