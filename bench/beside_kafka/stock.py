"""Both brokers under Kafka's own `producer-perf-test` and `consumer-perf-test`."""

import json
import os
import random
import re
import statistics
import subprocess
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from . import wire
from .cluster import Cluster
from .output import COMPARISON_HEADER, Kind, Table, comparison, number, say
from .rig import KAFKA
from .speed import Runner, is_warm
from .workloads import Figures

CODECS = ["none", "lz4", "zstd"]
PARTITIONS = 16
PAYLOADS = 10_000
WARM_UP_ROUND_SECONDS = 2.0
WARM_UP_SECONDS_MAX = 30.0
TOOL_SECONDS_MAX = 600
SETTINGS = "offsets.topic.replication.factor=1\ngroup.initial.rebalance.delay.ms=0\n"
PRODUCER_SUMMARY = re.compile(
    r"([\d.]+) records/sec.* (\d+) ms 50th, \d+ ms 95th, (\d+) ms 99th"
)
ROWS = {
    "cpu": "records per CPU-second of the broker",
    "rate": "records per second",
    "p50": "median, ms",
    "p99": "p99, ms",
}


def study(runner: Runner, records: int, rounds: int) -> Table:
    payloads = runner.rig.scratch / "payloads"
    record_bytes = write_payloads(payloads)
    measured: dict[str, dict[Cluster, list[Figures]]] = {}

    def keep(title: str, cluster: Cluster, figures: Figures) -> None:
        measured.setdefault(title, {}).setdefault(cluster, []).append(figures)
        shown = ", ".join(f"{name} {number(value)}" for name, value in figures.items())
        say(f"{title}, {cluster.name}: {shown}")

    with runner.clusters(1, SETTINGS) as clusters:
        for cluster in clusters:
            warm_up(cluster, record_bytes, runner.method.warm_up_seconds_max)
        for codec in CODECS * rounds:
            for cluster in clusters:
                tools = Tools(cluster, records)
                title = "Producer" if codec == "none" else f"Producer with {codec}"
                keep(title, cluster, tools.produce(payloads, codec))
                if codec == "none":
                    keep("Consumer", cluster, tools.consume())
                tools.delete_topic()

    rows = []
    for title, by_cluster in measured.items():
        best = {
            kind: max(
                (medians(own) for c, own in by_cluster.items() if c.kind is kind),
                key=lambda figures: figures["cpu"],
            )
            for kind in runner.method.kinds
        }
        for name, figure in ROWS.items():
            if known := {kind: f[name] for kind, f in best.items() if name in f}:
                rows.append(comparison(f"{title}: {figure}", known))
    note = (
        f"{records:,} JSON records of about {record_bytes} bytes on {PARTITIONS} partitions, flat out,"
        " with the clients' default settings. The tool has one core, which limits its rate, and"
        " it counts whole milliseconds. The producer's rate and latency leave out the first half."
    )
    return Table(COMPARISON_HEADER, rows, [note])


def medians(rounds: Sequence[Figures]) -> Figures:
    return {name: statistics.median(r[name] for r in rounds) for name in rounds[0]}


def write_payloads(file: Path) -> int:
    """Events that compress as such do. Returns their mean size."""
    chance = random.Random(0)
    events = [
        {
            "id": f"{chance.getrandbits(64):016x}",
            "time": 1_700_000_000_000 + chance.randrange(10**7),
            "customer": f"customer-{chance.randrange(10**5)}",
            "action": chance.choice(["viewed", "added", "removed", "bought"]),
            "page": f"/shop/aisle/{chance.randrange(50)}/item/{chance.randrange(10**4)}",
            "device": chance.choice(["phone", "tablet", "desktop"]),
            "cents": chance.randrange(10**5),
        }
        for _ in range(PAYLOADS)
    ]
    return file.write_text("\n".join(map(json.dumps, events))) // PAYLOADS


def warm_up(cluster: Cluster, record_bytes: int, seconds_max: float) -> None:
    """With batches like the tool's, but from a generator that can keep a broker busy."""
    say(f"stock: warming {cluster.name}")
    # The first group makes the topic of offsets, which the consumer should not pay for.
    cluster.bench_once(["commits"], 0.2)
    shape = [f"--record-bytes={record_bytes}", "--batch-records=80", "--values=text"]
    shape += ["--idempotent", "--partitions-per-request=2", "--rate=1000000"]
    deadline = time.monotonic() + min(seconds_max, WARM_UP_SECONDS_MAX)
    seconds = WARM_UP_ROUND_SECONDS if cluster.kind is Kind.KAFKA else 0.2
    while True:
        warm = [
            is_warm(
                cluster, cluster.bench_once([*shape, f"--compression={c}"], seconds)
            )
            for c in CODECS
        ]
        if all(warm) or time.monotonic() > deadline:
            return cluster.await_deletions()


class Tools:
    """The two tools, on a fresh topic."""

    def __init__(self, cluster: Cluster, records: int) -> None:
        self.cluster, self.records = cluster, records
        self.broker = cluster.brokers[0]
        self.topic = f"shardlog-bench-stock-{random.getrandbits(32):08x}"
        with closing(wire.Connection(self.broker.port)) as admin:
            admin.create_topic(self.topic, PARTITIONS, {})
            admin.read_when_served(self.topic, PARTITIONS)

    def produce(self, payloads: Path, codec: str) -> Figures:
        flags = ["--throughput", "-1", "--payload-file", str(payloads)]
        flags += ["--warmup-records", str(self.records // 2)]
        flags += ["--command-property", f"compression.type={codec}"]
        output, per_cpu_second = self.run("producer-perf-test", flags)
        summaries = PRODUCER_SUMMARY.findall(output)
        if not summaries or f"{self.records} records sent" not in output:
            raise self.cluster.failure(f"not all records were sent:\n{output}")
        rate, p50, p99 = map(float, summaries[-1])
        return {"cpu": per_cpu_second, "rate": rate, "p50": p50, "p99": p99}

    def consume(self) -> Figures:
        output, per_cpu_second = self.run("consumer-perf-test", [])
        lines = [line.split(", ") for line in output.splitlines() if ", " in line]
        summary = dict(zip(*lines[-2:], strict=False)) if len(lines) >= 2 else {}
        if summary.get("data.consumed.in.nMsg") != str(self.records):
            raise self.cluster.failure(f"not all records were read:\n{output}")
        return {"cpu": per_cpu_second, "rate": float(summary["fetch.nMsg.sec"])}

    def delete_topic(self) -> None:
        with closing(wire.Connection(self.broker.port)) as admin:
            admin.delete_topic(self.topic)
        self.cluster.await_deletions()

    def run(self, tool: str, flags: list[str]) -> tuple[str, float]:
        """Returns its output, and the records for each CPU-second of the broker."""
        command = [str(KAFKA), tool, "--bootstrap-server", self.cluster.addresses]
        command += ["--topic", self.topic, "--num-records", str(self.records), *flags]
        os.sync()
        before = self.broker.charged_cpu_seconds()
        ended = subprocess.run(
            ["timeout", str(TOOL_SECONDS_MAX), *command],
            env=self.cluster.rig.environment(),
            capture_output=True,
            text=True,
            check=False,
        )
        self.cluster.check_running()
        seconds = self.broker.charged_cpu_seconds() - before
        if ended.returncode != 0:
            raise self.cluster.failure(f"{tool}: {ended.stdout}{ended.stderr}")
        if seconds <= 0:
            raise self.cluster.failure("too few records to measure CPU time")
        return ended.stdout, self.records / seconds
