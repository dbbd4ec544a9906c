"""Producers' latency while three brokers grow to four by themselves."""

import gc
import os
import re
import select
import time
from collections import deque
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from . import live, wire
from .cluster import Broker, Cluster, free_ports
from .live import Window
from .output import Failure, Kind, Table, number
from .rig import Rig

TOPIC = "growing"
PARTITIONS = 24
FACTOR = 3
COPIES = PARTITIONS * FACTOR // 4
LIVE_RATE = 1000
BATCH_BYTES = 127 * 1024
USUAL_SECONDS = 5.0
LOOK_SECONDS = 0.1
IN_FLIGHT_MAX = 64
SETTINGS = """\
min.insync.replicas=2
shard.balancer.interval.ms=1000
shard.balancer.disk.percent=100
"""


def study(rig: Rig, partition_mib: int) -> Table:
    cluster = Cluster(rig, Kind.SHARDLOG, 3, [rig.broker_core], SETTINGS)
    with cluster.running(), closing(Producer(cluster)) as producer:
        producer.fill(partition_mib)
        os.sync()
        gc.disable()
        producer.run_for(1)
        before = producer.run_for(USUAL_SECONDS)

        newcomer = add_broker(cluster)
        producer.connect(newcomer)
        deadline = time.monotonic() + live.PATIENCE_SECONDS
        start = joined = time.monotonic()
        while (counts := count_replicas(cluster)) != [COPIES] * 4:
            if time.monotonic() > deadline:
                raise cluster.failure(f"gave up with {counts} replicas")
            start = start if counts[-1] else time.monotonic()
            producer.run_for(LOOK_SECONDS)
        during = Window(start, time.monotonic())
        producer.run_for(1)
        after = producer.run_for(USUAL_SECONDS)
        gc.enable()

    rows, usual_p99 = [], 0.0
    windows = {"Three brokers": before, "Growing": during, "Four brokers": after}
    for title, (start, end) in windows.items():
        met = [ms for due, ms in producer.latencies_ms if start <= due < end]
        median, p99, longest = (live.at(q, met) for q in (0.5, 0.99, 1.0))
        usual_p99 = usual_p99 or p99
        figures = (median, p99, p99 / usual_p99, longest)
        rows.append([title, number(end - start), f"{len(met):,}"])
        rows[-1] += map(number, figures)
    header = ["The cluster", "For, s", "Records timed", "Median, ms", "p99, ms"]
    note = (
        f"All brokers share one core. {LIVE_RATE:,} records of 1 KiB a second go with acks=all to"
        f" {PARTITIONS} partitions of {partition_mib} MiB, each with {FACTOR} replicas. The fourth"
        f" broker began its {COPIES} copies {number(during.start - joined)} s after it had started,"
        " with the balancer's interval at 1 s."
    )
    return Table([*header, "Over usual", "Longest, ms"], rows, [note])


def add_broker(cluster: Cluster) -> Broker:
    """One that does not vote."""
    model = cluster.brokers[0].directory
    broker = Broker(4, next(free_ports()), model.with_name("4"))
    own = "process.roles=broker\nnode.id=4\n"
    own += f"listeners=PLAINTEXT://127.0.0.1:{broker.port}\n"
    properties = (model / "server.properties").read_text()
    shared = re.sub(r"(?m)^(process\.roles|node\.id|listeners)=.*\n", "", properties)
    broker.directory.mkdir()
    (broker.directory / "server.properties").write_text(own + shared)
    cluster.brokers.append(broker)
    cluster.start([broker])
    return broker


def count_replicas(cluster: Cluster) -> list[int]:
    def count(data: Path) -> int:
        return sum(bool(re.fullmatch(rf"{TOPIC}-\d+", n)) for n in os.listdir(data))

    return [count(broker.directory / "data") for broker in cluster.brokers]


class Sent(NamedTuple):
    partition: int
    batch: bytes
    due: float


class Producer:
    """A batch that a broker turns away goes to the next, and its clock keeps running."""

    def __init__(self, cluster: Cluster) -> None:
        self.links: list[tuple[wire.Connection, deque[Sent]]] = []
        for broker in cluster.brokers:
            self.connect(broker)
        # By partition, a place in `links`.
        self.leaders = [0] * PARTITIONS
        self.batch = wire.Batches(os.urandom(1016)).numbered(0)
        self.count = 0
        # Each with when its batch was due.
        self.latencies_ms: list[tuple[float, float]] = []

    def connect(self, broker: Broker) -> None:
        self.links.append((wire.Connection(broker.port), deque()))

    def close(self) -> None:
        for connection, _ in self.links:
            connection.close()

    def fill(self, partition_mib: int) -> None:
        self.links[0][0].create_topic(TOPIC, PARTITIONS, {}, factor=FACTOR)
        batch = wire.Batches(os.urandom(BATCH_BYTES)).numbered(0)
        for _ in range(partition_mib * wire.MIB // BATCH_BYTES):
            for partition in range(PARTITIONS):
                self.send(Sent(partition, batch, time.monotonic()))
            while self.in_flight():
                self.serve(1)

    def run_for(self, seconds: float) -> Window:
        start, sent = time.monotonic(), 0
        while sent < seconds * LIVE_RATE:
            due = start + sent / LIVE_RATE
            if self.in_flight() >= IN_FLIGHT_MAX:
                self.serve(1)
            elif (left := due - time.monotonic()) > 0:
                self.serve(left)
            else:
                self.send(Sent(self.count % PARTITIONS, self.batch, due))
                sent, self.count = sent + 1, self.count + 1
        while self.in_flight():
            self.serve(1)
        return Window(start, time.monotonic())

    def in_flight(self) -> int:
        return sum(len(waiting) for _, waiting in self.links)

    def send(self, sent: Sent) -> None:
        if time.monotonic() > sent.due + live.PATIENCE_SECONDS:
            raise Failure(f"no broker takes records for partition {sent.partition}")
        connection, waiting = self.links[self.leaders[sent.partition]]
        connection.send_produce(TOPIC, {sent.partition: sent.batch})
        waiting.append(sent)

    def serve(self, wait_seconds: float) -> None:
        ready = select.select([link[0] for link in self.links], [], [], wait_seconds)[0]
        for place, (connection, waiting) in enumerate(self.links):
            if connection not in ready:
                continue
            _, _, code = connection.receive().after_topic().take(">iih")
            sent = waiting.popleft()
            if code in wire.NOT_YET_SERVED:
                if self.leaders[sent.partition] == place:
                    self.leaders[sent.partition] = (place + 1) % len(self.links)
                self.send(sent)
            else:
                wire.check("producing", code)
                latency_ms = (time.monotonic() - sent.due) * 1000
                self.latencies_ms.append((sent.due, latency_ms))
