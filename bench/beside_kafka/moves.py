"""By how much a partition's move between shards delays the records that meet it."""

import time
from contextlib import closing

from . import live, wire
from .cluster import Cluster
from .live import Window
from .output import Kind, Table, number
from .rig import Rig

LIVE_RATE = 5000
USUAL_SECONDS = 3.0
# So that each move finds the traffic at its usual pace.
PAUSE_SECONDS = 0.005
QUANTILES = {"median": 0.5, "p99": 0.99, "longest": 1.0}


def study(rig: Rig, count: int) -> Table:
    cluster = Cluster(rig, Kind.SHARDLOG, 1, rig.cores[-2:])
    port = cluster.brokers[0].port
    with (
        cluster.running(),
        live.running(port, 1, LIVE_RATE) as journeys,
        closing(wire.Connection(port)) as connection,
    ):

        def move(shard: int, pause_seconds: float) -> Window:
            time.sleep(pause_seconds)
            start = time.monotonic()
            connection.move_to_shard(live.TOPIC, 0, shard)
            return Window(start, time.monotonic())

        def stay_on(shard: int) -> Window:
            start = move(shard, 0).end + 0.5
            time.sleep(0.5 + USUAL_SECONDS / 2)
            return Window(start, time.monotonic())

        usual = [stay_on(0), stay_on(1)]
        moving = [move(n % 2, PAUSE_SECONDS) for n in range(count)]

    rows = []
    for title, windows in (("With no move", usual), ("Meeting a move", moving)):
        met = live.meeting(journeys, windows)
        rows.append([title, f"{len(met):,}"])
        rows[-1] += [number(live.produce_ms(met, q)) for q in QUANTILES.values()]
        rows[-1].append(number(live.end_to_end_ms(met, 0.99)))
    header = ["Records", "Count", *(f"Produce, {name}, ms" for name in QUANTILES)]
    lengths_ms = [(window.end - window.start) * 1000 for window in moving]
    note = (
        f"One partition takes {LIVE_RATE:,} records of 1 KiB a second, and moves {count:,} times"
        " between two shards. A record meets a move if it is under way between the order and"
        f" its answer, which were {number(live.at(0.5, lengths_ms))} ms apart at the median."
    )
    return Table([*header, "End to end, p99, ms"], rows, [note])
