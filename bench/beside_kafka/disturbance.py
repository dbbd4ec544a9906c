"""Live traffic's latency beside a reader of a cold backlog, and beside retention."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from . import live, stalls, wire
from .cluster import Broker, Cluster
from .live import Window
from .output import Failure, Kind, Table, number, say
from .rig import Rig

LIVE_PARTITIONS = 8
LIVE_RATE = 2000
PARTITIONS = 16
BATCH_BYTES = 127 * 1024
SEGMENT_MIB = 4
USUAL_SECONDS = 3.0
LOOK_SECONDS = 0.002
# So long without a change in the directories means that a deletion has ended.
QUIET_SECONDS = 0.3
SETTINGS = "log.retention.check.interval.ms=500\n"
TITLES = ["Nothing", "A reader drains a cold backlog", "Retention deletes segments"]


def study(rig: Rig, backlog_mib: int, rounds: int) -> Table:
    cluster = Cluster(rig, Kind.SHARDLOG, 1, [rig.broker_core], SETTINGS)
    broker = cluster.brokers[0]
    with (
        cluster.running(),
        stalls.watching([rig.load_core, rig.broker_core]) as stalled,
        live.running(broker.port, LIVE_PARTITIONS, LIVE_RATE) as journeys,
        closing(wire.Connection(broker.port)) as connection,
    ):
        backlogs = [
            Backlog(broker, connection, f"backlog{n}", backlog_mib)
            for n in range(rounds)
        ]
        with ThreadPoolExecutor(1, initializer=give_way) as thread:
            windows = list(thread.map(Backlog.run_round, backlogs))

    rows, usual = [], list[float]()
    for title, own in zip(TITLES, zip(*windows, strict=True), strict=True):
        met = live.meeting(journeys, own)
        held_up = set(live.meeting(met, stalled))
        others = [journey for journey in met if journey not in held_up]
        p99s = [live.end_to_end_ms(some, 0.99) for some in (met, others)]
        usual = usual or p99s
        rows.append([title, f"{len(met):,}", f"{len(held_up) / len(met):.1%}"])
        for p99, usual_p99 in zip(p99s, usual, strict=True):
            rows[-1] += [number(p99), number(p99 / usual_p99)]

    drained = sum(backlog.drained_bytes for backlog in backlogs)
    speed = drained / 1e6 / sum(drain.end - drain.start for _, drain, _ in windows)
    from_disk = min(1, sum(backlog.disk_bytes for backlog in backlogs) / drained)
    segments = sum(backlog.deleted_segments for backlog in backlogs)
    header = ["Beside the live traffic", "Records timed", "Of which met a stall"]
    header += ["End-to-end p99, ms", "Over usual", "Of the others, ms", "Over usual"]
    notes = [
        (
            f"One broker on one core. The live traffic is {LIVE_RATE:,} records of 1 KiB a second,"
            " and only those that were under way during a disturbance count for it."
        ),
        (
            "A stall is a millisecond or more for which the host did not run the broker's or the"
            " load's core, as a real-time process on each of them saw it."
        ),
        (
            f"Over {rounds} rounds, the reader took {drained / 1e9:.1f} GB at {speed:,.0f} MB/s,"
            f" {from_disk:.0%} of it from the disk, and retention deleted {segments:,} segments"
            f" of {SEGMENT_MIB} MiB."
        ),
    ]
    return Table(header, rows, notes)


def give_way() -> None:
    """The calling thread shares a core with the live traffic's clock, and must not hold it up."""
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


class Backlog:
    """A topic that is filled, drained and then given up to retention."""

    def __init__(
        self, broker: Broker, connection: wire.Connection, topic: str, mib: int
    ) -> None:
        self.broker, self.connection, self.topic = broker, connection, topic
        self.records_each = mib * wire.MIB // PARTITIONS // BATCH_BYTES
        self.directories = [
            broker.directory / f"data/{topic}-{p}" for p in range(PARTITIONS)
        ]
        self.drained_bytes = self.disk_bytes = self.deleted_segments = 0

    def run_round(self) -> tuple[Window, Window, Window]:
        """Returns a window for each of `TITLES`."""
        say(f"disturbance: a round on {self.topic}")
        self.fill()
        self.evict()
        time.sleep(1)
        start = time.monotonic()
        time.sleep(USUAL_SECONDS)
        return Window(start, time.monotonic()), self.drain(), self.expire()

    def fill(self) -> None:
        configs = {"segment.bytes": SEGMENT_MIB * wire.MIB}
        self.connection.create_topic(self.topic, PARTITIONS, configs)
        self.connection.read_when_served(self.topic, PARTITIONS)
        batch = wire.Batches(os.urandom(BATCH_BYTES)).numbered(0)
        batches = dict.fromkeys(range(PARTITIONS), batch)
        for _ in range(self.records_each):
            self.connection.send_produce(self.topic, batches)
            self.connection.receive_produce()

    def evict(self) -> None:
        os.sync()
        for segment in self.segments():
            with segment.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def drain(self) -> Window:
        positions = dict.fromkeys(range(PARTITIONS), 0)
        disk_bytes, start = self.broker.disk_read_bytes(), time.monotonic()
        while behind := {
            p: at for p, at in positions.items() if at < self.records_each
        }:
            self.connection.send_fetch(self.topic, behind, wait_ms=500)
            for partition, code, records in self.connection.receive_fetch():
                wire.check("draining", code)
                for offset, batch in wire.split_batches(records):
                    if offset != positions[partition]:
                        raise Failure(f"{self.topic}-{partition} jumped to {offset}")
                    positions[partition] += 1
                    self.drained_bytes += len(batch)
            if time.monotonic() > start + wire.TIMEOUT_MS / 1000:
                raise Failure("gave up draining the backlog")
        window = Window(start, time.monotonic())
        self.disk_bytes = self.broker.disk_read_bytes() - disk_bytes
        return window

    def expire(self) -> Window:
        """From the last look before a directory changes, to the last that finds a change."""

        def look() -> list[int]:
            return [directory.stat().st_mtime_ns for directory in self.directories]

        before, seen = len(self.segments()), look()
        if before <= PARTITIONS:
            raise Failure("the backlog is too small to leave retention any segments")
        self.connection.configure_topic(self.topic, "retention.bytes", 1)
        released = looked = time.monotonic()
        window = None
        while looked < released + live.PATIENCE_SECONDS:
            time.sleep(LOOK_SECONDS)
            earlier, looked = looked, time.monotonic()
            if (found := look()) != seen:
                seen = found
                window = Window(window.start if window else earlier, time.monotonic())
            elif window and looked > window.end + QUIET_SECONDS:
                if (left := len(self.segments())) <= PARTITIONS:
                    self.deleted_segments = before - left
                    return window
                if left == before:
                    window = None
        raise Failure("gave up waiting for retention")

    def segments(self) -> list[Path]:
        return [file for d in self.directories for file in d.glob("*.log")]
