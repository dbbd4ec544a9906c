"""Whether a broker's resident memory stays flat under a long, mixed load."""

import itertools
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from .cluster import Broker, Cluster
from .output import Kind, Table, number, say
from .rig import Rig
from .workloads import FEATURE_SETTINGS, HEARTBEAT_MS

PERIODS = 5
SAMPLES = 600
RATE = 10_000
# One topic lasts throughout, in about 1 GB of disk at most.
STEADY = [
    *(
        "--partitions=100",
        "--producers=16",
        "--partitions-per-request=4",
        "--keys=1000",
    ),
    *("--idempotent", f"--rate={RATE}", "--consumers=2", "--fetch-min-bytes=65536"),
    *("--topic-config=segment.bytes=4194304", "--topic-config=retention.bytes=4194304"),
]
# Each brings topics, groups and connections of its own, which then go.
BURSTS = [
    ["small"],
    ["commits"],
    ["transactions"],
    ["bulk", "--compression=zstd", "--values=text"],
    ["settle", "--members=20", "--partitions=100", f"--heartbeat-ms={HEARTBEAT_MS}"],
    ["durable"],
]
BURST_SECONDS = 1.0
PAUSE_SECONDS = 2.0


def study(rig: Rig, seconds: float) -> Table:
    cluster = Cluster(rig, Kind.SHARDLOG, 1, [rig.broker_core], FEATURE_SETTINGS)
    with ThreadPoolExecutor(1) as thread, cluster.running():
        say(f"memory: {seconds:g} s of load")
        command = cluster.bench_command(STEADY, seconds)
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as steady:
            sampling = thread.submit(sample, cluster.brokers[0], seconds)
            try:
                for burst in itertools.cycle(BURSTS):
                    if sampling.done() or steady.poll():
                        break
                    cluster.bench_once(burst, BURST_SECONDS)
                    time.sleep(PAUSE_SECONDS)
                errors = steady.communicate()[1]
            finally:
                steady.kill()
        if steady.returncode != 0:
            raise cluster.failure(errors.strip())
        samples = sampling.result()

    rows = []
    for period in range(PERIODS):
        own = samples[period * SAMPLES // PERIODS : (period + 1) * SAMPLES // PERIODS]
        start, end = (seconds * n / PERIODS for n in (period, period + 1))
        figures = (min(own), statistics.median(own), max(own))
        rows.append([f"{start:g} to {end:g}", *map(number, figures)])
    note = (
        f"One shard. Idempotent producers write {RATE:,} records of 1 KiB a second to 100 partitions,"
        " which two consumers tail and retention trims. Every few seconds comes a burst of"
        f" one of {', '.join(f'`{burst[0]}`' for burst in BURSTS)}."
    )
    return Table(["Seconds", "Least resident, MB", "Median", "Most"], rows, [note])


def sample(broker: Broker, seconds: float) -> list[float]:
    start, samples = time.monotonic(), []
    for count in range(1, SAMPLES + 1):
        time.sleep(max(0, start + seconds * count / SAMPLES - time.monotonic()))
        samples.append(broker.rss_mb())
    return samples
