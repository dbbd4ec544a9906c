"""What many partitions cost one broker, and whether that grows faster than their count."""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import closing

from . import wire
from .cluster import Broker, Cluster
from .output import Failure, Kind, Table, number, say
from .rig import Rig

OPEN_FILES_MAX = 20_000
TOPIC_PARTITIONS = 1000
# Its default: the other measurements shorten it.
SETTINGS = "log.retention.check.interval.ms=300000\n"
# The share of a core under which the work that a fill left behind counts as done.
QUIET_CORES = 0.05
# The least is long enough for the journal to be emptied, and idle files to be closed.
SETTLE_SECONDS_MIN, SETTLE_SECONDS_MAX = 16, 120

# Each figure's title, and what its share for one partition is shown in.
ROWS = {
    "create": ("Create them, s", "µs", 1e6),
    "fill": ("Write a record to each, s", "µs", 1e6),
    "settle": ("CPU from then until it is quiet, s", "µs", 1e6),
    "cpu": ("Idle CPU, % of a core", "ns a second", 1e7),
    "rss": ("Idle resident memory, MB", "kB", 1e3),
    "restart": ("From `kill -9` until all are served, s", "µs", 1e6),
    "rss_after": ("Resident memory then, MB", "kB", 1e3),
}


def study(rig: Rig, counts: Sequence[int], idle_seconds: float) -> Table:
    measured = {count: measure(rig, count, idle_seconds) for count in counts}
    header = ["Figure"]
    for count in measured:
        header += [f"{count:,} partitions", "For each"]
    rows = []
    for name, (title, unit, scale) in ROWS.items():
        rows.append([title])
        for count, figures in measured.items():
            each = figures[name] / count * scale
            rows[-1] += [number(figures[name]), f"{number(each)} {unit}"]
    notes = [
        (
            f"One broker on one core, with at most {OPEN_FILES_MAX:,} open files. Topics have"
            f" {TOPIC_PARTITIONS:,} partitions, and records 1 KiB. It idled for {idle_seconds:g} s."
        ),
        (
            "Each partition got a second record just before the kill. It counts as served once"
            " a fetch has returned both, byte for byte."
        ),
    ]
    return Table(header, rows, notes)


def measure(rig: Rig, count: int, idle_seconds: float) -> dict[str, float]:
    topics = Topics(count)
    cluster = Cluster(rig, Kind.SHARDLOG, 1, [rig.broker_core], SETTINGS)
    cluster.launcher += ["prlimit", f"--nofile={OPEN_FILES_MAX}"]
    broker, figures = cluster.brokers[0], dict[str, float]()

    def note(name: str, value: float) -> None:
        figures[name] = value
        say(f"partitions, {count:,}: {ROWS[name][0]}: {number(value)}")

    os.sync()
    with cluster.running():
        start = time.monotonic()
        topics.create(broker)
        note("create", time.monotonic() - start)
        note("fill", topics.append(broker))
        note("settle", settle(broker))
        note("cpu", busy_cores(broker, idle_seconds) * 100)
        note("rss", broker.rss_mb())

        topics.append(broker)
        start = time.monotonic()
        cluster.stop(broker, signal.SIGKILL)
        cluster.start([broker])
        found = topics.read(broker)
        note("restart", time.monotonic() - start)
        note("rss_after", broker.rss_mb())
        topics.check(found)
    return figures


def settle(broker: Broker) -> float:
    """Waits for a quiet second, and returns the CPU time until then."""
    before = broker.cpu_seconds()
    time.sleep(SETTLE_SECONDS_MIN)
    for _ in range(SETTLE_SECONDS_MAX - SETTLE_SECONDS_MIN):
        if busy_cores(broker, 1) < QUIET_CORES:
            break
    return broker.cpu_seconds() - before


def busy_cores(broker: Broker, seconds: float) -> float:
    before = broker.cpu_seconds()
    time.sleep(seconds)
    return (broker.cpu_seconds() - before) / seconds


class Topics:
    """The partitions, and what has been written to them. No two records are alike."""

    def __init__(self, count: int) -> None:
        self.batches = wire.Batches(os.urandom(1016))
        self.records_each = 0
        # The numbers of each topic's partitions, among those of all topics.
        self.numbers = {
            f"from-{first}": range(first, min(count, first + TOPIC_PARTITIONS))
            for first in range(0, count, TOPIC_PARTITIONS)
        }

    def batch(self, topic: str, partition: int, offset: int) -> bytes:
        return self.batches.numbered(self.numbers[topic][partition] << 8 | offset)

    def create(self, broker: Broker) -> None:
        with closing(wire.Connection(broker.port)) as connection:
            for topic, numbers in self.numbers.items():
                connection.create_topic(topic, len(numbers), {})
        self.read(broker)

    def append(self, broker: Broker) -> float:
        """Returns the seconds spent waiting for the broker."""
        seconds, offset = 0.0, self.records_each
        with closing(wire.Connection(broker.port)) as connection:
            for topic, numbers in self.numbers.items():
                batches = {p: self.batch(topic, p, offset) for p in range(len(numbers))}
                start = time.monotonic()
                connection.send_produce(topic, batches)
                offsets = connection.receive_produce()
                seconds += time.monotonic() - start
                if offsets != dict.fromkeys(batches, offset):
                    raise Failure(f"a record of {topic} did not get offset {offset}")
        self.records_each += 1
        return seconds

    def read(self, broker: Broker) -> dict[str, dict[int, bytes]]:
        with closing(wire.Connection(broker.port)) as connection:
            return {
                topic: connection.read_when_served(
                    topic, len(numbers), self.records_each > 0
                )
                for topic, numbers in self.numbers.items()
            }

    def check(self, found: dict[str, dict[int, bytes]]) -> None:
        for topic, partitions in found.items():
            for partition, records in partitions.items():
                intact = [
                    offset
                    for offset, batch in wire.split_batches(memoryview(records))
                    if wire.is_same_batch(batch, self.batch(topic, partition, offset))
                ]
                if intact != list(range(self.records_each)):
                    raise Failure(f"{topic}-{partition} kept only offsets {intact}")
