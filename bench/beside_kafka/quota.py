"""What a client with a quota gets, and what its pressing against it does to another."""

import os
import struct
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

from . import live, wire
from .cluster import Cluster
from .live import Window
from .output import Failure, Kind, Table, number
from .rig import Rig

LIMIT = 5_000_000
TOLERANCE = 0.1
CLIENT_ID = TOPIC = "limited"
ALTER_CLIENT_QUOTAS = 49
# They are dealt to the two shards in turn. Each has a partition to itself.
CONNECTIONS = 4
BATCH_BYTES = 64 * 1024
IN_FLIGHT = 5
LIVE_RATE = 6000
ALONE_SECONDS = 5.0
# In these, the client spends what it has saved up while idle.
WARM_UP_SECONDS = 4.0
SECONDS = 12.0

# Yields the size of each thing that it has moved.
Work = Callable[[wire.Connection, int], Iterator[int]]


def study(rig: Rig) -> Table:
    cluster = Cluster(rig, Kind.SHARDLOG, 1, rig.cores[-2:])
    port = cluster.brokers[0].port
    with cluster.running(), live.running(port, 2, LIVE_RATE) as journeys:
        with closing(wire.Connection(port)) as admin:
            admin.create_topic(TOPIC, CONNECTIONS, {})
            admin.read_when_served(TOPIC, CONNECTIONS)
            start = time.monotonic() + 1
            time.sleep(1 + ALONE_SECONDS)
            alone = Window(start, time.monotonic())
            set_quotas(admin)
        pressed = {"Producing": press(port, produce), "Consuming": press(port, consume)}

    def other(window: Window) -> list[str]:
        read = sum(window.start <= journey.read < window.end for journey in journeys)
        met = live.meeting(journeys, [window])
        return [
            number(read * 1024 / (window.end - window.start) / 1e6),
            *(number(live.end_to_end_ms(met, quantile)) for quantile in (0.5, 0.99)),
        ]

    rows = [["Absent", "", *other(alone)]]
    for title, (rate, window) in pressed.items():
        if abs(rate / LIMIT - 1) > TOLERANCE:
            raise Failure(f"{title.lower()}, the client got {rate:,.0f} bytes a second")
        rows.append([title, number(rate / 1e6), *other(window)])
    header = ["The limited client", "Its MB/s", "The other's MB/s"]
    header += ["The other's end to end, median, ms", "p99, ms"]
    note = (
        f"One client id has quotas of {LIMIT / 1e6:g} MB/s. It goes flat out on {CONNECTIONS}"
        " connections over two shards, and ignores the throttle times that it is told. Each"
        f" row is {SECONDS:g} s, after it has spent its savings. Another client writes and"
        f" reads {LIVE_RATE:,} records of 1 KiB a second."
    )
    return Table(header, rows, [note])


def set_quotas(admin: wire.Connection) -> None:
    body = struct.pack(">i", 1) + wire.one("client-id") + wire.string(CLIENT_ID)
    body += struct.pack(">i", 2)
    for key in ("producer_byte_rate", "consumer_byte_rate"):
        body += wire.string(key) + struct.pack(">d?", LIMIT, False)
    admin.send(ALTER_CLIENT_QUOTAS, 0, body + b"\0")
    wire.check("setting the quotas", admin.receive().skip(8).take(">h")[0])


def press(port: int, work: Work) -> tuple[float, Window]:
    """The bytes per second of all the connections, and when that was measured."""
    start = time.monotonic() + WARM_UP_SECONDS
    window = Window(start, start + SECONDS)

    def run(connection: wire.Connection, partition: int) -> list[tuple[float, int]]:
        moved = []
        with closing(connection):
            for size in work(connection, partition):
                if (now := time.monotonic()) >= window.end:
                    break
                if now >= window.start and size:
                    moved.append((now, size))
        return moved

    connections = [wire.Connection(port, CLIENT_ID) for _ in range(CONNECTIONS)]
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        results = pool.map(run, connections, range(CONNECTIONS))
        moved = sorted(event for events in results for event in events)
    if len(moved) < 2:
        raise Failure("the limited client got nothing")
    # From one arrival to another, so that the size of a reply does not blur the rate.
    total = sum(size for (_, size), _ in pairwise(moved))
    return total / (moved[-1][0] - moved[0][0]), window


def produce(connection: wire.Connection, partition: int) -> Iterator[int]:
    batches = {partition: wire.Batches(os.urandom(BATCH_BYTES)).numbered(0)}
    for _ in range(IN_FLIGHT - 1):
        connection.send_produce(TOPIC, batches)
    while True:
        connection.send_produce(TOPIC, batches)
        connection.receive_produce()
        yield len(batches[partition])


def consume(connection: wire.Connection, partition: int) -> Iterator[int]:
    """Reads the start of its partition again and again, so that it never runs out."""
    while True:
        connection.send_fetch(TOPIC, {partition: 0}, wait_ms=0)
        size = 0
        for _, code, records in connection.receive_fetch():
            wire.check("fetching", code)
            size += len(records)
        yield size
