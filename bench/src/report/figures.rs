//! The names of all that a round can measure, in the order of the tables' rows.

use serde::{Deserialize, Serialize};

macro_rules! titled {
    ($(#[$doc:meta])* $type:ident { $($name:ident $title:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub(crate) enum $type { $($name,)* }

        impl $type {
            pub(super) fn title(self) -> &'static str {
                match self { $(Self::$name => $title,)* }
            }
        }
    };
}

titled! {
    /// A number. Those from `Seconds` on say how it came about, and follow the latencies.
    Figure {
        RecordsPerSecond "records per second",
        MegabytesPerSecond "MB of values per second",
        RecordsPerCpuSecond "records per CPU-second",
        TargetRatePercent "% of the target rate",
        BacklogSeconds "backlog drained in, s",
        BacklogMegabytesPerSecond "backlog, MB of values per second",
        CommitsPerSecond "commits per second",
        CommitsPerCpuSecond "commits per CPU-second",
        TransactionsPerSecond "transactions per second",
        TransactionsPerCpuSecond "transactions per CPU-second",
        RetriesPerTransaction "retries per transaction",
        ClassicFormMs "classic: to form, ms",
        ClassicJoinMs "classic: after a join, ms",
        ClassicLeaveMs "classic: after a leave, ms",
        ClassicCpuMs "classic: brokers' CPU for all three, ms",
        ConsumerFormMs "KIP-848: to form, ms",
        ConsumerJoinMs "KIP-848: after a join, ms",
        ConsumerLeaveMs "KIP-848: after a leave, ms",
        ConsumerCpuMs "KIP-848: brokers' CPU for all three, ms",
        CompactionP99Ratio "p99 while compacting / usual p99",
        CompactionSeconds "compaction seen for, s",
        CompactionFreedMegabytes "compaction freed, MB",
        Seconds "length of a round, s",
        BrokerCores "brokers, cores",
        CompilerCores "JVM compilers, cores not charged",
        GeneratorCores "load generator, cores",
        BrokerBusyPercent "brokers, % busy",
        GeneratorBusyPercent "load generator, % busy",
        HostBusyPercent "all of the host's cores, % busy",
        DiskBusyPercent "disk, % busy",
        LinkBusyPercent "network interface, % busy",
        DiskPercent "% of the disk's ceiling",
        SyncPercent "% of the ceiling of syncs",
        LoopbackPercent "% of the loopback's ceiling",
        MemoryCopyPercent "% of the ceiling of memory copy",
    }
}

titled! {
    /// A distribution of times.
    Latency {
        Produce "produce",
        ProduceWhileCompacting "produce while compacting",
        EndToEnd "end-to-end",
        OffsetCommit "offset commit",
        Commit "commit",
        Transaction "whole transaction",
    }
}
