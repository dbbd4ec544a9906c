//! The settings of topics, and of subscriptions to client metrics.

use super::{CLEANUP_POLICIES, COMPRESSION_TYPES, LONG_MAX, TIMESTAMP_TYPES};
use crate::config::setting::Effect::{Honoured, Ignored, Refused};
use crate::config::setting::{Section, boolean, double, int, list, long, string};
use crate::config::value::Check::{Fraction, MinusOneOrBetween, ThrottledReplicas};

pub(super) const TOPIC: &[Section] = &[
    Section { title: "Topic settings", effect: Honoured, help: "", rows: &[
        list("cleanup.policy").or("delete").one_of(CLEANUP_POLICIES).inherits(&["log.cleanup.policy"])
            .help("With `delete`, retention removes old segments. With `compact`, every record needs a key, and only the latest of each key is kept. Empty keeps everything."),
        string("compression.type").or("producer").one_of(COMPRESSION_TYPES).inherits(&["compression.type"])
            .help("The codec in which batches are stored. `producer` keeps each as it came; any other value recompresses those that differ."),
        int("compression.gzip.level").or("-1").check(MinusOneOrBetween(1, 9))
            .inherits(&["compression.gzip.level"])
            .help("The level at which the broker compresses with gzip; -1 is the codec's default."),
        int("compression.zstd.level").or("3").between(-131_072, 22).inherits(&["compression.zstd.level"])
            .help("The level at which the broker compresses with zstd."),
        long("delete.retention.ms").or("86400000").at_least(0)
            .inherits(&["log.cleaner.delete.retention.ms"])
            .help("How long a tombstone stays after it is first cleaned, and a transaction's marker after its records have gone. Either also stays until every replica has it."),
        long("flush.messages").or(LONG_MAX).at_least(1).inherits(&["log.flush.interval.messages"])
            .help("Sync a partition to disk once this many records are unsynced. At 1, every write is synced before it is acknowledged."),
        long("flush.ms").or(LONG_MAX).at_least(0)
            .inherits(&["log.flush.interval.ms", "log.flush.scheduler.interval.ms"])
            .help("Sync a partition to disk once a record has been unsynced for this long."),
        list("follower.replication.throttled.replicas").or("").check(ThrottledReplicas)
            .help("The replicas that catch up at no more than their broker's `follower.replication.throttled.rate`."),
        int("index.interval.bytes").or("4096").at_least(0).inherits(&["log.index.interval.bytes"])
            .help("The bytes of batches between two entries of a segment's index."),
        list("leader.replication.throttled.replicas").or("").check(ThrottledReplicas)
            .help("The replicas that, as leaders, let others catch up at no more than their broker's `leader.replication.throttled.rate`."),
        long("max.compaction.lag.ms").or(LONG_MAX).at_least(1)
            .inherits(&["log.cleaner.max.compaction.lag.ms"])
            .help("The age of a record at which its segment is closed and cleaned, however little of the log is dirty."),
        int("max.decompressed.message.bytes").or("2147483639").between(1, 2_147_483_639)
            .inherits(&["max.decompressed.message.bytes"])
            .help("The largest record, once decompressed, in a batch that arrives compressed."),
        int("max.message.bytes").or("1048588").at_least(0).inherits(&["message.max.bytes"])
            .help("The largest batch that is accepted, measured as compressed."),
        long("message.timestamp.after.max.ms").or("3600000").at_least(0)
            .inherits(&["log.message.timestamp.after.max.ms"])
            .help("How far a record's create time may lie ahead of the broker's clock."),
        long("message.timestamp.before.max.ms").or(LONG_MAX).at_least(0)
            .inherits(&["log.message.timestamp.before.max.ms"])
            .help("How far a record's create time may lie behind the broker's clock."),
        string("message.timestamp.type").or("CreateTime").one_of(TIMESTAMP_TYPES)
            .inherits(&["log.message.timestamp.type"])
            .help("Whether records keep the producer's timestamp or get the broker's."),
        double("min.cleanable.dirty.ratio").or("0.5").check(Fraction(1.0))
            .inherits(&["log.cleaner.min.cleanable.ratio"])
            .help("A compacted log is cleaned once more than this share of it has never been."),
        long("min.compaction.lag.ms").or("0").at_least(0).inherits(&["log.cleaner.min.compaction.lag.ms"])
            .help("A segment is not cleaned until its newest record is this old."),
        int("min.insync.replicas").or("1").at_least(1).inherits(&["min.insync.replicas"])
            .help("The fewest in-sync replicas with which a write with `acks=all` is accepted and new records become readable; at most the number of replicas."),
        long("retention.bytes").or("-1").inherits(&["log.retention.bytes"])
            .help("Delete a partition's oldest segment while the rest still hold this many bytes; negative for no limit."),
        long("retention.ms").or("604800000").at_least(-1)
            .inherits(&["log.retention.ms", "log.retention.minutes", "log.retention.hours"])
            .help("Delete a segment once its newest record is this old; -1 for no limit."),
        int("segment.bytes").or("1073741824").at_least(1_048_576).inherits(&["log.segment.bytes"])
            .help("The size at which a partition starts a new segment."),
        int("segment.index.bytes").or("10485760").at_least(4).inherits(&["log.index.size.max.bytes"])
            .help("The size of an index at which a partition starts a new segment."),
        long("segment.jitter.ms").or("0").at_least(0)
            .inherits(&["log.roll.jitter.ms", "log.roll.jitter.hours"])
            .help("Up to this much is taken off `segment.ms` at random, so that partitions do not all roll at once."),
        long("segment.ms").or("604800000").at_least(1).inherits(&["log.roll.ms", "log.roll.hours"])
            .help("The age at which a partition starts a new segment."),
        boolean("unclean.leader.election.enable").or("false").inherits(&["unclean.leader.election.enable"])
            .help("Whether a replica that may lack acknowledged records takes over when no other is running. Those records are then lost."),
        int("internal.segment.bytes").at_least(1).unlisted()
            .help("Replaces `segment.bytes`, without its lower bound. For tests."),
    ]},
    Section { title: "Refused topic settings", effect: Refused, help: "", rows: &[
        boolean("remote.storage.enable").or("false")
            .help("remote storage is not built yet"),
    ]},
    Section { title: "Topic settings without effect", effect: Ignored, help: "", rows: &[
        int("compression.lz4.level").or("9").between(1, 17).inherits(&["compression.lz4.level"])
            .help("the broker has one level of lz4"),
        boolean("errors.deadletterqueue.group.enable").or("false")
            .help("share groups are not built yet"),
        long("file.delete.delay.ms").or("60000").at_least(0).inherits(&["log.segment.delete.delay.ms"])
            .help("a deleted segment stays readable for as long as a fetch holds it"),
        long("local.retention.bytes").or("-2").at_least(-2).inherits(&["log.local.retention.bytes"])
            .help("remote storage is not built yet"),
        long("local.retention.ms").or("-2").at_least(-2).inherits(&["log.local.retention.ms"])
            .help("remote storage is not built yet"),
        boolean("preallocate").or("false").inherits(&["log.preallocate"])
            .help("segments grow as they are written"),
        long("remote.copy.lag.bytes").or("-1").at_least(-1).inherits(&["log.remote.copy.lag.bytes"])
            .help("remote storage is not built yet"),
        long("remote.copy.lag.ms").or("0").at_least(-1).inherits(&["log.remote.copy.lag.ms"])
            .help("remote storage is not built yet"),
        boolean("remote.log.copy.disable").or("false")
            .help("remote storage is not built yet"),
        boolean("remote.log.delete.on.disable").or("false")
            .help("remote storage is not built yet"),
    ]},
];

pub(super) const CLIENT_METRICS: &[Section] = &[
    Section { title: "Client metrics", effect: Ignored, help: "client metrics are not built yet", rows: &[
        int("interval.ms").or("300000"),
        list("match").or(""),
        list("metrics").or(""),
    ]},
];
