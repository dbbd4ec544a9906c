"""The workloads of `shardlog bench` that are compared, and the figures shown of each."""

from collections.abc import Mapping
from dataclasses import dataclass

# A round's figures by their names in the JSON, and its latencies as in "produce.p99".
Figures = Mapping[str, float]


@dataclass(frozen=True)
class Workload:
    name: str
    # Titles by figure. The first is the headline.
    rows: Mapping[str, str]
    brokers: int = 1
    flags: tuple[str, ...] = ()
    # Its topic is slow to make and to delete, so all its rounds share one, and come last.
    is_heavy: bool = False
    uses_tls: bool = False
    # Its rate, if a bare echo at that rate is to take turns with the brokers.
    echoes_per_second: int = 0

    @property
    def headline(self) -> str:
        return next(iter(self.rows))

    def merit(self, figures: Figures) -> float:
        """More is better. It decides between Kafka's thread counts."""
        if self.headline.endswith("_second"):
            return figures[self.headline]
        if self.is_heavy:
            return 1 / sum(figures.get(name, 0) for name in self.rows)
        return 1 / figures[self.headline]


PER_CPU_SECOND = {"records_per_cpu_second": "records per CPU-second"}
PER_SECOND = {"records_per_second": "records per second"}
PRODUCE_P99 = {"produce.p99": "produce p99, ms"}
END_TO_END_P99 = {"end_to_end.p99": "end-to-end p99, ms"}

SPEED = [
    Workload("small", PER_CPU_SECOND | PER_SECOND | PRODUCE_P99),
    Workload("keyed", PER_CPU_SECOND | PER_SECOND | END_TO_END_P99),
    Workload("bulk", PER_CPU_SECOND | END_TO_END_P99),
    Workload("fanout", PER_CPU_SECOND | END_TO_END_P99),
    Workload("replicated", PER_CPU_SECOND | PER_SECOND | PRODUCE_P99, brokers=3),
    Workload("durable", PER_SECOND | PRODUCE_P99),
    Workload(
        "latency",
        END_TO_END_P99 | {"end_to_end.p50": "end-to-end median, ms"},
        echoes_per_second=5000,
    ),
]

TLS = [
    Workload("small", PER_CPU_SECOND | PRODUCE_P99, uses_tls=True),
    Workload("bulk", PER_CPU_SECOND | PER_SECOND | END_TO_END_P99, uses_tls=True),
]

# Measurements with a module and a table of their own.
STUDIES = ["partitions", "stock", "shards", "disturbance", "moves", "growth", "memory"]
STUDIES += ["quota", "scrape", "instructions"]

HEARTBEAT_MS = 500

# Both brokers get these. At their defaults, the timers would be nearly all that is measured.
FEATURE_SETTINGS = f"""\
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
add.partitions.to.txn.retry.backoff.ms=2
log.cleaner.backoff.ms=500
group.initial.rebalance.delay.ms={HEARTBEAT_MS}
group.consumer.heartbeat.interval.ms={HEARTBEAT_MS}
group.consumer.min.heartbeat.interval.ms={HEARTBEAT_MS}
group.consumer.assignment.interval.ms=0
"""

FEATURES = [
    Workload(
        "commits",
        {
            "commits_per_cpu_second": "offset commits per CPU-second",
            "offset_commit.p99": "p99, ms",
        },
    ),
    Workload(
        "transactions",
        {
            "transactions_per_second": "committed per second",
            "transactions_per_cpu_second": "committed per CPU-second",
            "commit.p99": "commit p99, ms",
            "transaction.p99": "whole transaction p99, ms",
        },
    ),
    Workload(
        "compaction",
        {
            "produce_while_compacting.p99": "produce p99 while compacting, ms",
            "produce.p99": "usual produce p99, ms",
            "compaction_p99_ratio": "the first over the second",
            "compaction_seconds": "time spent compacting, s",
        },
    ),
    Workload(
        "settle",
        {
            f"{protocol}_{step}_ms": f"{protocol_title}, {step_title}, ms"
            for protocol, protocol_title in (
                ("classic", "classic"),
                ("consumer", "KIP-848"),
            )
            for step, step_title in (
                ("form", "to form"),
                ("join", "after a join"),
                ("leave", "after a leave"),
                ("cpu", "CPU for all three"),
            )
        },
        flags=(f"--heartbeat-ms={HEARTBEAT_MS}",),
        is_heavy=True,
    ),
]
