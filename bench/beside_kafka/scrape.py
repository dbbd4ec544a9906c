"""How long a scrape of the metrics takes with many partitions and groups."""

import statistics
import struct
import time
from contextlib import closing
from http.client import HTTPConnection

from . import wire
from .cluster import Cluster, free_ports
from .output import Failure, Kind, Table, number
from .rig import Rig

PARTITIONS = 10_000
GROUPS = 100
# Each group has an offset in so many partitions, so that every partition has one.
GROUP_PARTITIONS = PARTITIONS // GROUPS
SCRAPES = 20
OFFSET_COMMIT, FIND_COORDINATOR = 8, 10
# Each case's title, the partitions of a topic, and whether each has series of its own.
CASES = (
    ("100 topics", 100, False),
    ("10,000 topics", 1, False),
    ("100 topics, with series for each partition", 100, True),
)
SETTINGS = """\
log.retention.check.interval.ms=300000
status.listener=127.0.0.1:{port}
status.partition.metrics.enable={each}
"""


def study(rig: Rig) -> Table:
    rows = [[title, *measure(rig, size, each)] for title, size, each in CASES]
    note = (
        f"One idle broker on one core, with {PARTITIONS:,} partitions and {GROUPS} groups"
        f" that have an offset in {GROUP_PARTITIONS} each. {SCRAPES} scrapes, from"
        " connecting until the last byte."
    )
    return Table(["Case", "Series", "MB", "Median, ms", "Slowest, ms"], rows, [note])


def measure(rig: Rig, topic_partitions: int, each: bool) -> list[str]:
    port = next(free_ports())
    settings = SETTINGS.format(port=port, each=each)
    cluster = Cluster(rig, Kind.SHARDLOG, 1, [rig.broker_core], settings)
    with cluster.running(), closing(wire.Connection(cluster.brokers[0].port)) as link:
        topics = [f"topic-{n}" for n in range(PARTITIONS // topic_partitions)]
        create(link, topics, topic_partitions)
        share = len(topics) // GROUPS
        for group in range(GROUPS):
            own = topics[group * share :][:share]
            commit(cluster, link, f"group-{group}", own, topic_partitions)
        times_ms = []
        for _ in range(SCRAPES):
            start = time.monotonic()
            text = scrape(port)
            times_ms.append((time.monotonic() - start) * 1000)
    if text.count(b"\nshardlog_group_lag_records{") != len(topics):
        raise Failure("a scrape lacks some lag")
    series = sum(not line.startswith(b"#") for line in text.splitlines())
    figures = len(text) / 1e6, statistics.median(times_ms), max(times_ms)
    return [f"{series:,}", *map(number, figures)]


def create(link: wire.Connection, topics: list[str], partitions: int) -> None:
    """In one request. The commits that follow fail unless all of them exist."""
    shape = struct.pack(">ihii", partitions, 1, 0, 0)
    body = struct.pack(">i", len(topics))
    body += b"".join(wire.string(topic) + shape for topic in topics)
    link.send(wire.CREATE_TOPICS, 2, body + struct.pack(">i?", wire.TIMEOUT_MS, False))
    wire.check("creating topics", link.receive().skip(4).after_topic().take(">h")[0])


def commit(
    cluster: Cluster, link: wire.Connection, group: str, topics: list[str], count: int
) -> None:
    offsets = struct.pack(">i", count)
    offsets += b"".join(struct.pack(">iqh", index, 0, 0) for index in range(count))
    body = wire.string(group) + struct.pack(">ihqi", -1, 0, -1, len(topics))
    body += b"".join(wire.string(topic) + offsets for topic in topics)

    def is_committed() -> bool:
        link.send(FIND_COORDINATOR, 0, wire.string(group))
        link.receive()
        link.send(OFFSET_COMMIT, 2, body)
        return link.receive().after_topic().take(">iih")[2] == 0

    cluster.wait_until("take a commit", is_committed)


def scrape(port: int) -> bytes:
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", "/metrics")
        return connection.getresponse().read()
