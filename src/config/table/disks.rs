//! The settings for full and failing disks.

use crate::config::setting::Effect::Honoured;
use crate::config::setting::{Section, long};

pub(super) const SECTIONS: &[Section] = &[
    Section { title: "Full and failing disks", effect: Honoured, help: "", rows: &[
        long("shard.disk.reserve.bytes").or("-1").between(-1, 1 << 50).unlisted()
            .help("A log directory takes no new records while its filesystem has less than this free. With -1, a tenth of the filesystem, and at most 1 GiB."),
        long("log.dir.failure.timeout.ms").or("30000").at_least(1)
            .help("A broker stops if it cannot tell the controller within this time that a log directory has failed. A stop waits this long for a disk that has no room."),
        long("shard.scrub.bytes.per.second").or("4194304").at_least(0).unlisted()
            .help("How fast the broker reads its logs back to look for damage, over all shards. With 0, it does not."),
        long("shard.scrub.interval.ms").or("86400000").at_least(10).unlisted()
            .help("The rest between two such passes. The first begins after this time or ten minutes, whichever is less."),
    ]},
];
