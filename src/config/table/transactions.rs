//! The settings of transactions.

use crate::config::setting::Effect::{Honoured, Ignored, Refused};
use crate::config::setting::{Section, boolean, int, short};

pub(super) const SECTIONS: &[Section] = &[
    Section { title: "Transactions", effect: Honoured, help: "", rows: &[
        int("transaction.max.timeout.ms").or("900000").at_least(1)
            .help("The longest transaction timeout that a producer may ask for."),
        boolean("transaction.partition.verification.enable").or("true").dynamic()
            .help("Whether a leader checks that a producer of the original protocol has added the partition to its transaction."),
        int("transactional.id.expiration.ms").or("604800000").at_least(1)
            .help("How long a transactional id with no open transaction is remembered."),
        int("transaction.remove.expired.transaction.cleanup.interval.ms").or("3600000").at_least(1)
            .help("How often expired transactional ids are looked for."),
        int("transaction.coordinator.partition.ids.max").or("20000").at_least(1).unlisted()
            .help("The most transactional ids in one partition of `__transaction_state`. A new one past it is refused."),
        int("transaction.partitions.max").or("20000").at_least(1).unlisted()
            .help("The most partitions in one transaction."),
        int("shard.producer.ids.max").or("500000").at_least(1).unlisted()
            .help("The producers that the partitions of one shard may remember together. Past it, a batch from a new producer is refused."),
        int("transaction.state.log.num.partitions").or("50").at_least(1)
            .help("The partitions that `__transaction_state` is created with."),
        short("transaction.state.log.replication.factor").or("3").at_least(1)
            .help("The replication factor that `__transaction_state` is created with. If it is not set, a lone broker uses 1."),
        int("transaction.state.log.min.isr").or("2").at_least(1)
            .help("The `min.insync.replicas` that `__transaction_state` is created with. If it is not set, a lone broker uses 1."),
        int("transaction.state.log.segment.bytes").or("104857600").at_least(1)
            .help("The `segment.bytes` that `__transaction_state` is created with, but at least 1 MiB."),
    ]},
    Section { title: "Transactions: refused", effect: Refused, help: "", rows: &[
        boolean("transaction.two.phase.commit.enable").or("false")
            .help("two-phase commit is not built yet"),
    ]},
    Section { title: "Kafka's transaction coordinator", effect: Ignored, help: "it tunes a part of Kafka's coordinator that works differently here", rows: &[
        int("add.partitions.to.txn.retry.backoff.max.ms").or("100").at_least(0),
        int("add.partitions.to.txn.retry.backoff.ms").or("20").at_least(1),
        int("transaction.abort.timed.out.transaction.cleanup.interval.ms").or("10000").at_least(1),
        int("transaction.state.log.load.buffer.size").or("5242880").at_least(1),
    ]},
];
