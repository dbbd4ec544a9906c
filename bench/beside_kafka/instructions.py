"""What ACLs and metrics add to a `small` request, in instructions, which noise does not change."""

import re
import shutil
import signal
import statistics
import subprocess
from contextlib import closing
from dataclasses import dataclass

from . import wire
from .cluster import Cluster
from .output import Failure, Kind, Table, number, say
from .rig import Rig

# Older ones stop every thread while one sleeps in its ring.
VALGRIND_MIN = (3, 27)
PARTITIONS = 100
WARM_UP_REQUESTS = 10_000
REQUESTS = 50_000
ACLS = 1000
TOPIC_PREFIX = "shardlog-bench-"
AUTHORIZER = """\
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
allow.everyone.if.no.acl.found=true
"""


def study(rig: Rig, rounds: int) -> Table:
    check_valgrind()
    variants = {
        "Neither": "status.listener=off\n",
        "Metrics": "status.listener=127.0.0.1:0\n",
        "ACLs": "status.listener=off\n" + AUTHORIZER,
    }
    counts = {name: count(rig, settings, rounds) for name, settings in variants.items()}
    rows = [
        [name, number(own), f"{own / counts['Neither'] - 1:.1%}"]
        for name, own in counts.items()
    ]
    note = (
        f"The whole process in user space, by callgrind: the median of {rounds} rounds of"
        f" {REQUESTS:,} requests. The user has no special rights, and one of {ACLS:,} ACLs"
        " lets it write."
    )
    return Table(["With", "Instructions for a request", "Added"], rows, [note])


def check_valgrind() -> None:
    version = shutil.which("valgrind") and subprocess.check_output(
        ["valgrind", "--version"], text=True
    )
    if tuple(map(int, re.findall(r"\d+", version or ""))) < VALGRIND_MIN:
        raise Failure(f"needs valgrind {'.'.join(map(str, VALGRIND_MIN))} or later")


def count(rig: Rig, settings: str, rounds: int) -> float:
    cluster = Cluster(rig, Kind.SHARDLOG, 1, [rig.broker_core], settings)
    cluster.launcher += ["valgrind", "--tool=callgrind", "--fair-sched=yes"]
    cluster.launcher += ["--callgrind-out-file=counts"]
    port = cluster.brokers[0].port
    with cluster.running(), closing(wire.Connection(port)) as connection:
        if AUTHORIZER in settings:
            others = [f"other-{n}-" for n in range(ACLS - 1)]
            connection.allow_everything("User:ANONYMOUS", [TOPIC_PREFIX, *others])
        command = cluster.bench_command(["small"], seconds=3600)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as bench:
            try:
                load = Load(cluster, connection, bench)
                load.run(WARM_UP_REQUESTS)
                return statistics.median(load.count(n + 1) for n in range(rounds))
            finally:
                bench.kill()


@dataclass(frozen=True)
class Load:
    """Stands still between runs, so that requests and instructions are counted together."""

    cluster: Cluster
    connection: wire.Connection
    bench: subprocess.Popen[bytes]

    def count(self, dump: int) -> float:
        self.tell_callgrind("zero")
        requests = self.run(REQUESTS)
        self.tell_callgrind("dump")
        counts = (self.cluster.brokers[0].directory / f"counts.{dump}").read_text()
        if not (total := re.search(r"^totals: (\d+)", counts, re.MULTILINE)):
            raise Failure("callgrind wrote no total")
        say(f"instructions: {int(total[1]) / requests:,.0f} for a request")
        return int(total[1]) / requests

    def run(self, requests: int) -> int:
        """Returns how many it came to."""
        before = self.written()
        self.bench.send_signal(signal.SIGCONT)
        self.cluster.wait_until(
            "take the load", lambda: self.written() >= before + requests, 0.5
        )
        self.bench.send_signal(signal.SIGSTOP)
        written = self.written()
        while written < (written := self.written()):
            pass
        return written - before

    def written(self) -> int:
        data = self.cluster.brokers[0].directory / "data"
        last = next(data.glob(f"{TOPIC_PREFIX}*-{PARTITIONS - 1}"), None)
        topic = last and last.name.rpartition("-")[0]
        return self.connection.count_records(topic, PARTITIONS) if topic else 0

    def tell_callgrind(self, command: str) -> None:
        process = f"--pid={self.cluster.brokers[0].process.pid}"
        subprocess.run(["vgdb", process, command], capture_output=True, check=True)
