"""What a second shard costs, when every connection writes to the partitions of both."""

import os
import statistics
from collections.abc import Sequence
from pathlib import Path

from .cluster import Cluster
from .output import Kind, Table, number, say
from .rig import Rig, on_cores
from .workloads import Figures

RECORDS_PER_REQUEST = {"small": 1, "keyed": 50}
# The fixed rate, as a share of what the slowest did flat out.
PACE = 0.5
ROWS = {
    "rate": "records per second",
    "cpu": "CPU for a record, µs",
    "wake_ups": "wake-ups for a request",
    "writes": "write calls for a request",
    "segments": "TCP segments for a request",
}


def study(rig: Rig, round_seconds: float, rounds: int) -> Table:
    one = Cluster(rig, Kind.SHARDLOG, 1, rig.cores[-1:], variant="with one shard")
    two = Cluster(rig, Kind.SHARDLOG, 1, rig.cores[-2:], variant="with two shards")
    # The same cores, sharing the work in the same way, and no request that crosses between them.
    apart = Cluster(rig, Kind.SHARDLOG, 2, rig.cores[-2:], variant="as two brokers")
    for broker, core in zip(apart.brokers, apart.cores, strict=True):
        broker.launcher = on_cores([core])
    rows = []
    with one.running(), apart.running(), two.running():
        for workload in RECORDS_PER_REQUEST:
            loads = [Load(cluster, workload) for cluster in (one, apart, two)]
            flat_out = in_turns(loads, 0, round_seconds, rounds)
            rate = int(min(figures["rate"] for figures in flat_out) * PACE)
            paced = in_turns(loads, rate, round_seconds, rounds)
            for pace, measured in (("flat out", flat_out), ("at one rate", paced)):
                for name, title in ROWS.items():
                    values = [figures[name] for figures in measured]
                    cells = [f"{v:.3f}" if v < 1 else number(v) for v in values]
                    cells += [
                        number(values[-1] / value) if name == "cpu" else ""
                        for value in values[:-1]
                    ]
                    rows.append([f"`{workload}`, {pace}: {title}", *cells])
    notes = [
        (
            f"The median of {rounds} rounds of {round_seconds:g} s, in turns. A wake-up is a voluntary"
            " context switch of a shard's thread. A shard wakes another by a write call."
        )
    ]
    if len(rig.cores) == 2:
        notes.append(
            "The load generator may use either core. So it competes with two shards but not"
            " with one, and records per second say nothing of how shards scale. Two brokers of"
            " one shard each meet the same competition, and differ only in having no hops."
        )
    header = ["Figure", "One shard", "Two brokers", "Two shards"]
    return Table([*header, "Over one shard", "Over two brokers"], rows, notes)


def in_turns(
    loads: Sequence["Load"], rate: int, seconds: float, rounds: int
) -> list[Figures]:
    """The medians of each load."""
    turns = [[load.run_round(rate, seconds) for load in loads] for _ in range(rounds)]
    return [
        {name: statistics.median(figures[name] for figures in own) for name in ROWS}
        for own in zip(*turns, strict=True)
    ]


class Load:
    """A workload on a broker."""

    def __init__(self, cluster: Cluster, workload: str) -> None:
        self.cluster, self.workload = cluster, workload
        self.bench(0, 0.5)
        # What making, checking and deleting the topic adds to a round's counts.
        _, self.overhead = self.bench(100, 0.001)

    def run_round(self, rate: int, seconds: float) -> Figures:
        figures, counts = self.bench(rate, seconds)
        if "records_per_cpu_second" not in figures:
            raise self.cluster.failure("a round is too short to measure CPU time")
        records = figures["records_per_second"] * seconds
        requests = records / RECORDS_PER_REQUEST[self.workload]
        measured = {
            "rate": figures["records_per_second"],
            "cpu": 1e6 / figures["records_per_cpu_second"],
        } | {n: max(0, counts[n] - self.overhead[n]) / requests for n in counts}
        shown = ", ".join(f"{name} {number(value)}" for name, value in measured.items())
        say(f"{self.workload}, {self.cluster.name}: {shown}")
        return measured

    def bench(self, rate: int, seconds: float) -> tuple[Figures, dict[str, int]]:
        cores = self.cluster.rig.cores
        before = self.count()
        flags = [self.workload, f"--rate={rate}"]
        figures = self.cluster.bench_once(flags, seconds, cores[:-2] or cores)
        counts = {name: count - before[name] for name, count in self.count().items()}
        self.cluster.await_deletions()
        os.sync()
        return figures, counts

    def count(self) -> dict[str, int]:
        def total(file: str, field: str) -> int:
            return sum(b.sum_over_shards(file, field) for b in self.cluster.brokers)

        return {
            "wake_ups": total("status", "voluntary_ctxt_switches"),
            "writes": total("io", "syscw"),
            "segments": tcp_segments_sent(),
        }


def tcp_segments_sent() -> int:
    """By the whole host, so in both directions."""
    lines = Path("/proc/net/snmp").read_text().splitlines()
    names, values = (line.split() for line in lines if line.startswith("Tcp:"))
    return int(values[names.index("OutSegs")])
