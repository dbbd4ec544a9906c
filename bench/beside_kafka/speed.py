"""What brokers cost on one core: idle, and under the workloads of `shardlog bench`."""

import contextlib
import json
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .cluster import Cluster
from .output import COMPARISON_HEADER, Kind, comparison, print_table, say
from .rig import Rig

LONE_WORKLOADS = ["small", "bulk"]
KAFKA_THREADS = {
    "with default threads": "",
    "with 1 network and 1 I/O thread": "num.network.threads=1\nnum.io.threads=1\n",
}
WARM_UP_ROUND_SECONDS = 4.0
# The share of a core under which a JVM's compiler counts as quiet.
QUIET_COMPILER = 0.05
# The share of a core above which the load generator may have been the limit.
BUSY_GENERATOR = 0.9
IDLE_SETTLE_SECONDS = 5.0


@dataclass(frozen=True)
class Method:
    round_seconds: float
    rounds: int
    warm_up_rounds_max: int


@dataclass(frozen=True)
class Round:
    records_per_cpu_second: float
    records_per_second: float
    p99_ms: float
    compiler_cores: float
    generator_cores: float
    kept_pace: bool


def run_lone(
    rig: Rig,
    kinds: Sequence[Kind],
    method: Method,
    workloads: Sequence[str],
    idle_seconds: float | None,
) -> None:
    with contextlib.ExitStack() as stack:
        clusters = []
        for kind in kinds:
            variants = KAFKA_THREADS if kind is Kind.KAFKA else {"": ""}
            for variant, settings in variants.items():
                cluster = Cluster(rig, kind, 1, [rig.broker_core], settings, variant)
                clusters.append(stack.enter_context(cluster.running()))
        if idle_seconds:
            compare_idle(clusters, idle_seconds)
        for workload in workloads:
            compare(clusters, workload, method)


def run_replicated(rig: Rig, kinds: Sequence[Kind], method: Method) -> None:
    with contextlib.ExitStack() as stack:
        clusters = [
            stack.enter_context(Cluster(rig, kind, 3, [rig.broker_core]).running())
            for kind in kinds
        ]
        compare(clusters, "replicated", method)


def compare_idle(clusters: Sequence[Cluster], seconds: float) -> None:
    say("watching the brokers idle")
    time.sleep(IDLE_SETTLE_SECONDS)
    before = {cluster: cluster.brokers[0].cpu_seconds() for cluster in clusters}
    time.sleep(seconds)
    for cluster in clusters:
        cluster.check_running()

    def cpu_percent(cluster: Cluster) -> float:
        return (cluster.brokers[0].cpu_seconds() - before[cluster]) / seconds * 100

    def least(figure: Callable[[Cluster], float]) -> dict[Kind, float]:
        kinds = {cluster.kind for cluster in clusters}
        return {k: min(figure(c) for c in clusters if c.kind is k) for k in kinds}

    rows = [
        comparison("Start to first Metadata answer, ms", least(lambda c: c.start_ms)),
        comparison("Idle RSS, MB", least(lambda c: c.brokers[0].rss_mb()), 1),
        comparison("Idle CPU, % of a core", least(cpu_percent), 1),
    ]
    print_table(
        COMPARISON_HEADER, rows, [f"One broker on one core, idle for {seconds:g} s."]
    )


def compare(clusters: Sequence[Cluster], workload: str, method: Method) -> None:
    notes = [
        (
            f"Medians of {method.rounds} rounds of {method.round_seconds:g} s,"
            " with the brokers on one core and the load on another."
        )
    ]
    for cluster in clusters:
        if not warm_up(cluster, workload, method.warm_up_rounds_max):
            notes.append(f"{cluster.name} was not yet warm.")

    rounds: dict[Cluster, list[Round]] = {cluster: [] for cluster in clusters}
    for number in range(1, method.rounds + 1):
        for cluster in clusters:
            result = run_round(cluster, workload, method.round_seconds)
            rounds[cluster].append(result)
            say(
                f"{workload}: round {number}, {cluster.name}:"
                f" {result.records_per_cpu_second:,.0f} records per CPU-second"
            )

    def median(cluster: Cluster, figure: Callable[[Round], float]) -> float:
        return statistics.median(map(figure, rounds[cluster]))

    ascending = sorted(
        clusters, key=lambda c: median(c, lambda r: r.records_per_cpu_second)
    )
    best = {cluster.kind: cluster for cluster in ascending}
    for kind, cluster in best.items():
        if cluster.name != kind.value:
            notes.append(f"The better one was {cluster.name}.")
        if not all(result.kept_pace for result in rounds[cluster]):
            notes.append(f"{cluster.name} fell behind the rate in some round.")
        if median(cluster, lambda r: r.generator_cores) > BUSY_GENERATOR:
            notes.append(
                f"The load generator may have been the limit for {cluster.name}."
            )

    def row(title: str, figure: Callable[[Round], float], digits: int = 0) -> list[str]:
        medians = {kind: median(cluster, figure) for kind, cluster in best.items()}
        return comparison(f"`{workload}`: {title}", medians, digits)

    rows = [
        row("records per CPU-second", lambda r: r.records_per_cpu_second),
        row("records per second", lambda r: r.records_per_second),
        row("produce p99, ms", lambda r: r.p99_ms, 2),
    ]
    print_table(COMPARISON_HEADER, rows, notes)


def warm_up(cluster: Cluster, workload: str, rounds_max: int) -> bool:
    """Returns whether the compilers fell quiet. With none, that takes one round."""
    for _ in range(rounds_max):
        cores = run_round(cluster, workload, WARM_UP_ROUND_SECONDS).compiler_cores
        say(f"{workload}: warming {cluster.name}; compilers at {cores:.0%} of a core")
        if cores < QUIET_COMPILER * len(cluster.brokers):
            return True
    return False


def run_round(cluster: Cluster, workload: str, seconds: float) -> Round:
    command = [str(cluster.rig.binary), "bench", workload, "--json", "--rounds=1"]
    command += [f"--seconds={seconds}", "--warm-up-seconds=0"]
    command += [f"--bootstrap-server={cluster.addresses}"]
    command += [f"--broker-pid={broker.process.pid}" for broker in cluster.brokers]
    bench = subprocess.run(command, capture_output=True, text=True, check=False)
    cluster.check_running()
    if bench.returncode != 0:
        raise cluster.failure(bench.stderr.strip())
    # Otherwise the deletion would run into the next round.
    cluster.wait_until(
        "delete the topic",
        lambda: (
            not any(
                any(b.directory.glob("data/shardlog-bench-*")) for b in cluster.brokers
            )
        ),
    )
    figures = json.loads(bench.stdout)["workloads"][0]["rounds"][0]
    if figures["records_per_cpu_second"] is None:
        raise cluster.failure(
            f"a round of {seconds} s is too short to measure CPU time"
        )
    return Round(
        records_per_cpu_second=figures["records_per_cpu_second"],
        records_per_second=figures["records_per_second"],
        p99_ms=figures["produce_latency_ms"]["p99"],
        compiler_cores=figures["compiler_cpu_seconds"] / figures["seconds"],
        generator_cores=figures["generator_cpu_seconds"] / figures["seconds"],
        kept_pace=figures["kept_pace"],
    )
