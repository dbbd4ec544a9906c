//! The settings of transactions.

use crate::config::setting::Effect::Ignored;
use crate::config::setting::{Section, boolean, int, short};

pub(super) const SECTIONS: &[Section] = &[
    Section { title: "Transactions", effect: Ignored, help: "transactions are not built yet", rows: &[
        int("add.partitions.to.txn.retry.backoff.max.ms").or("100").at_least(0),
        int("add.partitions.to.txn.retry.backoff.ms").or("20").at_least(1),
        int("transaction.abort.timed.out.transaction.cleanup.interval.ms").or("10000").at_least(1),
        int("transaction.max.timeout.ms").or("900000").at_least(1),
        boolean("transaction.partition.verification.enable").or("true").dynamic(),
        int("transaction.remove.expired.transaction.cleanup.interval.ms").or("3600000").at_least(1),
        int("transaction.state.log.load.buffer.size").or("5242880").at_least(1),
        int("transaction.state.log.min.isr").or("2").at_least(1),
        int("transaction.state.log.num.partitions").or("50").at_least(1),
        short("transaction.state.log.replication.factor").or("3").at_least(1),
        int("transaction.state.log.segment.bytes").or("104857600").at_least(1),
        boolean("transaction.two.phase.commit.enable").or("false"),
        int("transactional.id.expiration.ms").or("604800000").at_least(1),
    ]},
];
