"""Steady traffic whose every record is timed, so that any stretch of it can be looked at alone."""

import contextlib
import gc
import math
import multiprocessing
import os
import select
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection as Pipe
from typing import NamedTuple

from . import wire
from .output import Failure

TOPIC = "live"
# Beyond this, requests wait in the client, where they are timed all the same.
IN_FLIGHT_MAX = 64
PATIENCE_SECONDS = 60


class Journey(NamedTuple):
    """The moments in a record's life, by `time.monotonic`."""

    due: float
    acknowledged: float
    read: float


class Window(NamedTuple):
    start: float
    end: float


@contextlib.contextmanager
def running(port: int, partitions: int, rate: int) -> Iterator[list[Journey]]:
    """Runs in a process of its own. The list is filled, in order, when the block ends."""
    with contextlib.closing(wire.Connection(port)) as admin:
        admin.create_topic(TOPIC, partitions, {})
        admin.read_when_served(TOPIC, partitions)
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(
        target=lambda: theirs.send(Traffic(port, partitions, rate).run(theirs))
    )
    process.start()
    theirs.close()
    journeys: list[Journey] = []
    try:
        yield journeys
        ours.send("stop")
        journeys += ours.recv()
    except (EOFError, BrokenPipeError):
        raise Failure("the live traffic failed; see above") from None
    finally:
        process.kill()
        process.join()


def meeting(journeys: Sequence[Journey], windows: Sequence[Window]) -> list[Journey]:
    """Those that were under way at some moment of a window. Both are in order."""
    met, ahead = [], list(reversed(windows))
    for journey in journeys:
        while ahead and ahead[-1].end <= journey.due:
            ahead.pop()
        if ahead and ahead[-1].start < max(journey.acknowledged, journey.read):
            met.append(journey)
    return met


def produce_ms(journeys: Sequence[Journey], quantile: float) -> float:
    return at(quantile, [j.acknowledged - j.due for j in journeys]) * 1000


def end_to_end_ms(journeys: Sequence[Journey], quantile: float) -> float:
    return at(quantile, [j.read - j.due for j in journeys]) * 1000


def at(quantile: float, values: list[float]) -> float:
    if not values:
        raise Failure("a window holds no record: make the measurement longer")
    return sorted(values)[math.ceil(quantile * len(values)) - 1]


class Traffic:
    """A producer that sends records of 1 KiB to each partition in turn, and a consumer."""

    def __init__(self, port: int, partitions: int, rate: int) -> None:
        self.producer, self.consumer = wire.Connection(port), wire.Connection(port)
        self.batch = wire.Batches(os.urandom(1016)).numbered(0)
        self.partitions, self.rate = partitions, rate
        self.positions = dict.fromkeys(range(partitions), 0)
        self.start = time.monotonic()
        self.sent = 0
        # By the record's number.
        self.acknowledged: list[float] = []
        self.read: dict[int, float] = {}

    def run(self, stop: Pipe) -> list[Journey]:
        gc.disable()
        self.fetch()
        while not stop.poll():
            for _ in range(100):
                self.serve(self.send_due())
        while min(len(self.acknowledged), len(self.read)) < self.sent:
            if time.monotonic() > self.due(self.sent) + PATIENCE_SECONDS:
                raise Failure("a record was never acknowledged, or never read")
            self.serve(1)
        return [
            Journey(self.due(n), self.acknowledged[n], self.read[n])
            for n in range(self.sent)
        ]

    def due(self, number: int) -> float:
        return self.start + number / self.rate

    def send_due(self) -> float:
        """Returns the seconds until the next is."""
        while self.sent - len(self.acknowledged) < IN_FLIGHT_MAX:
            if (left := self.due(self.sent) - time.monotonic()) > 0:
                return left
            self.producer.send_produce(TOPIC, {self.sent % self.partitions: self.batch})
            self.sent += 1
        return 0.1

    def serve(self, wait_seconds: float) -> None:
        ready = select.select([self.producer, self.consumer], [], [], wait_seconds)[0]
        if self.producer in ready:
            offset, partition = divmod(len(self.acknowledged), self.partitions)
            if self.producer.receive_produce() != {partition: offset}:
                raise Failure(f"partition {partition} did not give offset {offset}")
            self.acknowledged.append(time.monotonic())
        if self.consumer in ready:
            for partition, code, records in self.consumer.receive_fetch():
                wire.check("tailing", code)
                for offset, batch in wire.split_batches(records):
                    self.take(partition, offset, batch)
            self.fetch()

    def take(self, partition: int, offset: int, batch: memoryview) -> None:
        is_next = offset == self.positions[partition]
        if not (is_next and wire.is_same_batch(batch, self.batch)):
            raise Failure(f"partition {partition} has a wrong record at {offset}")
        self.positions[partition] += 1
        self.read[offset * self.partitions + partition] = time.monotonic()

    def fetch(self) -> None:
        self.consumer.send_fetch(TOPIC, self.positions, wait_ms=500)
