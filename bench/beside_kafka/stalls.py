"""The moments at which the host did not run a core at all, as a hypervisor may not."""

import contextlib
import multiprocessing
import os
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection as Pipe

from .live import Window

PAUSE_SECONDS = 0.001
# No process can keep a real-time one waiting for so long.
LATE_SECONDS = 0.001


@contextlib.contextmanager
def watching(cores: Sequence[int]) -> Iterator[list[Window]]:
    """The list is filled, in order, when the block ends. It stays empty without the right to
    real-time priority."""
    context = multiprocessing.get_context("fork")
    pipes = [multiprocessing.Pipe() for _ in cores]
    probes = [
        context.Process(target=probe, args=(core, theirs))
        for core, (_, theirs) in zip(cores, pipes, strict=True)
    ]
    stalls: list[Window] = []
    try:
        for process in probes:
            process.start()
        yield stalls
        for ours, _ in pipes:
            ours.send("stop")
            stalls += ours.recv()
        stalls.sort()
    finally:
        for process in probes:
            process.kill()
            process.join()


def probe(core: int, stop: Pipe) -> None:
    stalls = []
    os.sched_setaffinity(0, {core})
    with contextlib.suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        while not stop.poll():
            for _ in range(100):
                start = time.monotonic()
                time.sleep(PAUSE_SECONDS)
                if (end := time.monotonic()) > start + PAUSE_SECONDS + LATE_SECONDS:
                    # What has queued up meanwhile takes a while to drain.
                    stalls.append(Window(start, end + (end - start) / 4))
    stop.send(stalls)
    stop.poll(None)
