//! The settings of groups: the broker's, and those that one group may have.

use super::INT_MAX;
use crate::config::setting::Effect::{Honoured, Ignored};
use crate::config::setting::{Section, boolean, class, int, list, long, short, string};
use crate::config::value::Check::OneOfAnyCase;

pub(super) const SECTIONS: &[Section] = &[
    Section { title: "Groups", effect: Honoured, help: "", rows: &[
        list("group.coordinator.rebalance.protocols").or("classic,consumer,streams").one_of(&["consumer", "classic", "share", "streams"])
            .help("The protocols that groups may use. `classic` is required, `consumer` can be left out, and the others are not built yet."),
        long("group.coordinator.partition.memory.bytes").or("67108864").at_least(1).unlisted()
            .help("The memory for the groups and offsets of one partition of `__consumer_offsets`. What would need more is refused."),
        int("group.initial.rebalance.delay.ms").or("3000")
            .help("How long a new classic group waits for more members before its first rebalance."),
        int("group.min.session.timeout.ms").or("6000")
            .help("The shortest session timeout that a classic member may ask for."),
        int("group.max.session.timeout.ms").or("1800000")
            .help("The longest session timeout that a classic member may ask for."),
        int("group.max.size").or(INT_MAX).at_least(1)
            .help("The most members of a classic group."),
        int("group.consumer.max.size").or(INT_MAX).at_least(1)
            .help("The most members of a consumer group."),
        list("group.consumer.assignors").or("uniform,range")
            .help("The assignors that members may choose from: `uniform`, `range` or both. The first is the default."),
        string("group.consumer.migration.policy").or("bidirectional").check(OneOfAnyCase(&["disabled", "downgrade", "upgrade", "bidirectional"]))
            .help("Which way a group with members may change between the classic and the consumer protocol."),
        int("group.consumer.session.timeout.ms").or("45000").at_least(1)
            .help("How long a member of a consumer group may be silent before it is removed."),
        int("group.consumer.min.session.timeout.ms").or("45000").at_least(1)
            .help("The shortest session timeout that a consumer group may have."),
        int("group.consumer.max.session.timeout.ms").or("60000").at_least(1)
            .help("The longest session timeout that a consumer group may have."),
        int("group.consumer.heartbeat.interval.ms").or("5000").at_least(1)
            .help("How often the members of a consumer group are told to send a heartbeat."),
        int("group.consumer.min.heartbeat.interval.ms").or("5000").at_least(1)
            .help("The shortest heartbeat interval that a consumer group may have."),
        int("group.consumer.max.heartbeat.interval.ms").or("15000").at_least(1)
            .help("The longest heartbeat interval that a consumer group may have."),
        int("group.consumer.assignment.interval.ms").or("1000").at_least(0).dynamic()
            .help("The least time between two assignments of a consumer group."),
        int("group.consumer.min.assignment.interval.ms").or("0").at_least(0)
            .help("The shortest assignment interval that a consumer group may have."),
        int("group.consumer.max.assignment.interval.ms").or("15000").at_least(0)
            .help("The longest assignment interval that a consumer group may have."),
    ]},
    Section { title: "Committed offsets", effect: Honoured, help: "", rows: &[
        int("offset.metadata.max.bytes").or("4096")
            .help("The longest text that a consumer may store with an offset."),
        int("offsets.retention.minutes").or("10080").at_least(1)
            .help("How long offsets are kept once their group is empty, or no longer reads their topic."),
        long("offsets.retention.check.interval.ms").or("600000").at_least(1)
            .help("How often expired offsets and empty groups are looked for."),
        int("offsets.commit.timeout.ms").or("5000").at_least(1)
            .help("How long a coordinator's reply waits for its records to be replicated."),
        int("offsets.topic.num.partitions").or("50").at_least(1)
            .help("The partitions that `__consumer_offsets` is created with."),
        short("offsets.topic.replication.factor").or("3").at_least(1)
            .help("The replication factor that `__consumer_offsets` is created with. If it is not set, a lone broker uses 1."),
        int("offsets.topic.segment.bytes").or("104857600").at_least(1)
            .help("The `segment.bytes` that `__consumer_offsets` is created with, but at least 1 MiB."),
    ]},
    Section { title: "Kafka's group coordinator", effect: Ignored, help: "it tunes a part of Kafka's coordinator that works differently here", rows: &[
        boolean("group.consumer.assignor.offload.enable").or("true").dynamic().unlisted(),
        int("group.consumer.regex.refresh.interval.ms").or("600000").at_least(10_000).unlisted(),
        int("group.coordinator.append.linger.ms").or("-1").at_least(-1),
        int("group.coordinator.background.threads").or("2").at_least(1),
        int("group.coordinator.cached.buffer.max.bytes").or("1048588").at_least(524_288).dynamic(),
        int("group.coordinator.threads").or("4").at_least(1),
        int("offsets.load.buffer.size").or("5242880").at_least(1),
    ]},
    Section { title: "Compression of committed offsets", effect: Ignored, help: "the coordinator writes its records uncompressed", rows: &[
        int("offsets.topic.compression.codec").or("0"),
    ]},
    Section { title: "Streams groups", effect: Ignored, help: "streams groups are not built yet, so Kafka Streams uses classic groups", rows: &[
        long("group.streams.acceptable.recovery.lag").or("10000").at_least(0).unlisted(),
        int("group.streams.assignment.interval.ms").or("1000").at_least(0).dynamic(),
        boolean("group.streams.assignor.offload.enable").or("true").dynamic().unlisted(),
        list("group.streams.assignors").or("sticky"),
        int("group.streams.heartbeat.interval.ms").or("5000").at_least(1),
        int("group.streams.initial.rebalance.delay.ms").or("3000").at_least(0),
        int("group.streams.max.assignment.interval.ms").or("15000").at_least(0),
        int("group.streams.max.heartbeat.interval.ms").or("15000").at_least(1),
        int("group.streams.max.session.timeout.ms").or("60000").at_least(1),
        int("group.streams.max.size").or(INT_MAX).at_least(1),
        int("group.streams.max.standby.replicas").or("2").at_least(0),
        int("group.streams.max.warmup.replicas").or("20").at_least(0).unlisted(),
        int("group.streams.min.assignment.interval.ms").or("0").at_least(0),
        int("group.streams.min.heartbeat.interval.ms").or("5000").at_least(1),
        int("group.streams.min.session.timeout.ms").or("45000").at_least(1),
        int("group.streams.min.task.offset.interval.ms").or("15000").at_least(1).unlisted(),
        int("group.streams.num.standby.replicas").or("0").at_least(0),
        int("group.streams.num.warmup.replicas").or("2").at_least(0).unlisted(),
        list("group.streams.rack.aware.assignment.tags").or(""),
        int("group.streams.session.timeout.ms").or("45000").at_least(1),
        int("group.streams.task.offset.interval.ms").or("60000").at_least(1).unlisted(),
        class("group.streams.topology.description.plugin.class"),
    ]},
    Section { title: "Share groups", effect: Ignored, help: "share groups are not built yet", rows: &[
        boolean("errors.deadletterqueue.auto.create.topics.enable").or("false").dynamic(),
        string("errors.deadletterqueue.topic.name.prefix").or("dlq.").dynamic(),
        int("group.share.assignment.interval.ms").or("1000").at_least(0).dynamic(),
        boolean("group.share.assignor.offload.enable").or("true").dynamic().unlisted(),
        list("group.share.assignors").or("simple"),
        int("group.share.delivery.count.limit").or("5").between(2, 10),
        string("group.share.dlq.manager.class.name").or("org.apache.kafka.server.share.dlq.DefaultShareGroupDLQManager").unlisted(),
        int("group.share.heartbeat.interval.ms").or("5000").at_least(1),
        int("group.share.initialize.retry.interval.ms").or("30000").at_least(1).unlisted(),
        int("group.share.max.assignment.interval.ms").or("15000").at_least(0),
        int("group.share.max.delivery.count.limit").or("10").between(5, 25),
        int("group.share.max.heartbeat.interval.ms").or("15000").at_least(1),
        int("group.share.max.partition.max.record.locks").or("4000").between(2000, 10_000),
        int("group.share.max.record.lock.duration.ms").or("60000").between(30_000, 3_600_000),
        int("group.share.max.session.timeout.ms").or("60000").at_least(1),
        int("group.share.max.share.sessions").or("2000").at_least(1),
        int("group.share.max.size").or("200").between(1, 1000),
        int("group.share.min.assignment.interval.ms").or("0").at_least(0),
        int("group.share.min.delivery.count.limit").or("2").between(2, 5),
        int("group.share.min.heartbeat.interval.ms").or("5000").at_least(1),
        int("group.share.min.partition.max.record.locks").or("100").between(100, 2000),
        int("group.share.min.record.lock.duration.ms").or("15000").between(1000, 30_000),
        int("group.share.min.session.timeout.ms").or("45000").at_least(1),
        int("group.share.partition.max.record.locks").or("2000").between(100, 10_000),
        string("group.share.persister.class.name").or("org.apache.kafka.server.share.persister.DefaultStatePersister").unlisted(),
        int("group.share.record.lock.duration.ms").or("30000").between(1000, 3_600_000),
        int("group.share.session.timeout.ms").or("45000").at_least(1),
        int("share.coordinator.append.linger.ms").or("-1").at_least(-1),
        int("share.coordinator.cached.buffer.max.bytes").or("1048588").at_least(524_288).dynamic(),
        int("share.coordinator.cold.partition.snapshot.interval.ms").or("300000").at_least(1).unlisted(),
        int("share.coordinator.load.buffer.size").or("5242880").at_least(1),
        int("share.coordinator.snapshot.update.records.per.snapshot").or("500").between(0, 500),
        int("share.coordinator.state.topic.compression.codec").or("0"),
        short("share.coordinator.state.topic.min.isr").or("2").at_least(1),
        int("share.coordinator.state.topic.num.partitions").or("50").at_least(1),
        int("share.coordinator.state.topic.prune.interval.ms").or("300000").at_least(1).unlisted(),
        short("share.coordinator.state.topic.replication.factor").or("3").at_least(1),
        int("share.coordinator.state.topic.segment.bytes").or("104857600").at_least(1),
        int("share.coordinator.threads").or("1").at_least(1),
        int("share.coordinator.write.timeout.ms").or("5000").at_least(1),
        int("share.fetch.purgatory.purge.interval.requests").or("1000"),
    ]},
];

pub(super) const GROUP: &[Section] = &[
    Section { title: "Consumer groups", effect: Honoured, help: "", rows: &[
        int("consumer.session.timeout.ms").or("45000").at_least(1).inherits(&["group.consumer.session.timeout.ms"])
            .help("How long a member may be silent before it is removed."),
        int("consumer.heartbeat.interval.ms").or("5000").at_least(1).inherits(&["group.consumer.heartbeat.interval.ms"])
            .help("How often members are told to send a heartbeat."),
        int("consumer.assignment.interval.ms").or("1000").at_least(0).inherits(&["group.consumer.assignment.interval.ms"])
            .help("The least time between two assignments."),
    ]},
    Section { title: "Kafka's group coordinator", effect: Ignored, help: "the coordinator's shard computes assignments", rows: &[
        boolean("consumer.assignor.offload.enable").or("true").inherits(&["group.consumer.assignor.offload.enable"]).unlisted(),
    ]},
    Section { title: "Streams groups", effect: Ignored, help: "streams groups are not built yet", rows: &[
        long("streams.acceptable.recovery.lag").or("10000").at_least(0).inherits(&["group.streams.acceptable.recovery.lag"]).unlisted(),
        int("streams.assignment.interval.ms").or("1000").at_least(0).inherits(&["group.streams.assignment.interval.ms"]),
        string("streams.assignor.name").or("sticky").one_of(&["sticky"]).inherits(&["group.streams.assignors"]),
        boolean("streams.assignor.offload.enable").or("true").inherits(&["group.streams.assignor.offload.enable"]).unlisted(),
        int("streams.heartbeat.interval.ms").or("5000").at_least(1).inherits(&["group.streams.heartbeat.interval.ms"]),
        int("streams.initial.rebalance.delay.ms").or("3000").at_least(0).inherits(&["group.streams.initial.rebalance.delay.ms"]),
        int("streams.num.standby.replicas").or("0").at_least(0).inherits(&["group.streams.num.standby.replicas"]),
        int("streams.num.warmup.replicas").or("2").at_least(0).inherits(&["group.streams.num.warmup.replicas"]).unlisted(),
        list("streams.rack.aware.assignment.tags").or("").inherits(&["group.streams.rack.aware.assignment.tags"]),
        int("streams.session.timeout.ms").or("45000").at_least(1).inherits(&["group.streams.session.timeout.ms"]),
        int("streams.task.offset.interval.ms").or("60000").at_least(1).inherits(&["group.streams.task.offset.interval.ms"]).unlisted(),
    ]},
    Section { title: "Share groups", effect: Ignored, help: "share groups are not built yet", rows: &[
        boolean("errors.deadletterqueue.copy.record.enable").or("false"),
        string("errors.deadletterqueue.topic.name").or(""),
        int("share.assignment.interval.ms").or("1000").at_least(0).inherits(&["group.share.assignment.interval.ms"]),
        boolean("share.assignor.offload.enable").or("true").inherits(&["group.share.assignor.offload.enable"]).unlisted(),
        string("share.auto.offset.reset").or("latest"),
        int("share.delivery.count.limit").or("5").at_least(2).inherits(&["group.share.delivery.count.limit"]),
        int("share.heartbeat.interval.ms").or("5000").at_least(1).inherits(&["group.share.heartbeat.interval.ms"]),
        string("share.isolation.level").or("read_uncommitted").one_of(&["read_committed", "read_uncommitted"]),
        int("share.partition.max.record.locks").or("2000").at_least(100).inherits(&["group.share.partition.max.record.locks"]),
        int("share.record.lock.duration.ms").or("30000").at_least(1000).inherits(&["group.share.record.lock.duration.ms"]),
        boolean("share.renew.acknowledge.enable").or("true"),
        int("share.session.timeout.ms").or("45000").at_least(1).inherits(&["group.share.session.timeout.ms"]),
    ]},
];
