"""What brokers cost on one core: idle, and under the workloads of `shardlog bench`."""

import contextlib
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import echo
from .certificate import Certificate
from .cluster import Cluster
from .output import (
    COMPARISON_HEADER,
    Failure,
    Kind,
    comparison,
    number,
    print_table,
    say,
)
from .results import Results, add_note, figures_of
from .rig import Rig
from .workloads import Figures, Workload

KAFKA_THREADS = {
    "default": ("with default threads", ""),
    "single": (
        "with one thread of each kind",
        "num.network.threads=1\nnum.io.threads=1\ngroup.coordinator.threads=1\n",
    ),
}
WARM_UP_ROUND_SECONDS = 4.0
# Of a heavy workload, which cannot be stopped to see how warm it is.
HEAVY_WARM_UP_SECONDS = 25.0
# The share of a core under which a JVM's compiler counts as quiet.
QUIET_COMPILER = 0.05
IDLE_SETTLE_SECONDS = 5.0


@dataclass(frozen=True)
class Method:
    kinds: Sequence[Kind]
    kafka_threads: Sequence[str]
    round_seconds: float
    rounds: int
    warm_up_seconds_max: float


@dataclass(frozen=True)
class Runner:
    rig: Rig
    results: Results
    method: Method

    def compare_all(self, workloads: Sequence[Workload], settings: str) -> None:
        """They must need the same brokers, which stay warm from one to the next."""
        failed = []
        certificate = Certificate.make(self.rig) if workloads[0].uses_tls else None
        with self.clusters(workloads[0].brokers, settings, certificate) as clusters:
            for workload in workloads:
                start = time.monotonic()
                self.results.path(workload).unlink(missing_ok=True)
                try:
                    self.compare(clusters, workload)
                except Failure as failure:
                    say(f"{workload.name} FAILED: {failure}")
                    failed.append(workload.name)
                    for cluster in clusters:
                        cluster.check_running()
                say(f"{workload.name}: took {time.monotonic() - start:.0f} s")
        if failed:
            raise Failure(f"see {', '.join(failed)} above")

    def compare_idle(self, seconds: float) -> None:
        with self.clusters(1, "") as clusters:
            say("watching the brokers idle")
            time.sleep(IDLE_SETTLE_SECONDS)
            before = {c: c.brokers[0].cpu_seconds() for c in clusters}
            time.sleep(seconds)
            for cluster in clusters:
                cluster.check_running()

            def cpu_percent(c: Cluster) -> float:
                return (c.brokers[0].cpu_seconds() - before[c]) / seconds * 100

            def row(title: str, figure: Callable[[Cluster], float]) -> list[str]:
                least = {
                    kind: min(figure(c) for c in clusters if c.kind is kind)
                    for kind in self.method.kinds
                }
                return comparison(title, least)

            rows = [
                row("Start to first Metadata answer, ms", lambda c: c.start_ms),
                row("Idle RSS, MB", lambda c: c.brokers[0].rss_mb()),
                row("Idle CPU, % of a core", cpu_percent),
            ]
        note = f"One broker on one core, idle for {seconds:g} s."
        print_table(COMPARISON_HEADER, rows, [note])

    @contextlib.contextmanager
    def clusters(
        self, size: int, settings: str, certificate: Certificate | None = None
    ) -> Iterator[list[Cluster]]:
        cores = [self.rig.broker_core]
        with contextlib.ExitStack() as stack:
            clusters = []
            for kind in self.method.kinds:
                variants = [("", "")]
                if kind is Kind.KAFKA and size == 1:
                    variants = [KAFKA_THREADS[t] for t in self.method.kafka_threads]
                for name, own in variants:
                    cluster = Cluster(
                        self.rig, kind, size, cores, settings + own, name, certificate
                    )
                    clusters.append(stack.enter_context(cluster.running()))
            yield clusters

    def compare(self, clusters: Sequence[Cluster], workload: Workload) -> None:
        if workload.is_heavy:
            files, notes = self.measure_each(clusters, workload), list[str]()
        else:
            files, notes = self.measure_in_turns(clusters, workload)
        report = json.loads(self.results.combine(files, "--json"))
        runs = {run["label"]: run for run in report["runs"]}
        report["runs"] = []
        for kind in self.method.kinds:
            best = max(
                (cluster for cluster in clusters if cluster.kind is kind),
                key=lambda cluster: workload.merit(figures_of(runs[cluster.name])),
            )
            run = runs[best.name] | {"label": kind.value}
            for note in notes:
                add_note(run, note)
            if best.name != kind.value:
                add_note(run, f"It ran{best.name.removeprefix(kind.value)}.")
            if not is_warm(best, figures_of(run)):
                share = figures_of(run)["compiler_cores"]
                add_note(run, f"Its compilers still took {share:.0%} of a core.")
            report["runs"].append(run)
        self.results.path(workload).write_text(json.dumps(report))
        rows, notes = self.results.rows(workload), self.results.notes(workload)
        print_table(COMPARISON_HEADER, rows, notes)

    def measure_in_turns(
        self, clusters: Sequence[Cluster], workload: Workload
    ) -> tuple[list[Path], list[str]]:
        """Returns the rounds' files, and notes that hold for every broker."""
        for cluster in clusters:
            self.warm_up(cluster, workload)
        files, echoes_ms, seconds = [], [], self.method.round_seconds
        for _ in range(self.method.rounds):
            for cluster in clusters:
                files.append(self.run_round(cluster, workload, seconds, "round"))
            if rate := workload.echoes_per_second:
                echoes_ms.append(echo.p99_ms(self.rig.broker_core, rate, seconds))
        if not echoes_ms:
            return files, []
        p99 = number(statistics.median(echoes_ms))
        return files, [f"A bare echo that took turns with them had a p99 of {p99} ms."]

    def measure_each(
        self, clusters: Sequence[Cluster], workload: Workload
    ) -> list[Path]:
        """Ends each cluster when it is done, or its clearing up would weigh on the next."""
        files = []
        for cluster in clusters:
            seconds = HEAVY_WARM_UP_SECONDS if cluster.kind is Kind.KAFKA else 1
            seconds = min(seconds, self.method.warm_up_seconds_max)
            flags = [f"--rounds={self.method.rounds}", f"--warm-up-seconds={seconds}"]
            files.append(self.run_bench(cluster, workload, flags, "all rounds"))
            cluster.kill()
        return files

    def warm_up(self, cluster: Cluster, workload: Workload) -> None:
        """Until the compilers are quiet. With none, that takes one round."""
        seconds = min(WARM_UP_ROUND_SECONDS, self.method.round_seconds)
        deadline = time.monotonic() + self.method.warm_up_seconds_max
        while True:
            file = self.run_round(cluster, workload, seconds, "warming")
            if is_warm(cluster, read_figures(file)) or time.monotonic() > deadline:
                return

    def run_round(
        self, cluster: Cluster, workload: Workload, seconds: float, purpose: str
    ) -> Path:
        flags = ["--rounds=1", f"--seconds={seconds}", "--warm-up-seconds=0"]
        file = self.run_bench(cluster, workload, flags, purpose)
        # Otherwise the deletion would run into the next round.
        cluster.await_deletions()
        return file

    def run_bench(
        self, cluster: Cluster, workload: Workload, flags: list[str], purpose: str
    ) -> Path:
        """Returns the file that holds its JSON."""
        scratch = self.rig.scratch
        command = [str(self.rig.binary), "bench", workload.name, "--json"]
        command += [*workload.flags, *flags, f"--label={cluster.name}"]
        command += [f"--data-dir={scratch}", f"--ceilings={scratch / 'ceilings'}"]
        command += [f"--bootstrap-server={cluster.addresses}"]
        command += [f"--broker-pid={broker.process.pid}" for broker in cluster.brokers]
        if cluster.certificate:
            command += [f"--command-config={cluster.certificate.client_properties}"]
        with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as output:
            bench = subprocess.run(
                command, stdout=output, stderr=subprocess.PIPE, text=True, check=False
            )
        cluster.check_running()
        if bench.returncode != 0:
            raise cluster.failure(bench.stderr.strip())

        figures = read_figures(Path(output.name))
        if workload.headline not in figures:
            raise cluster.failure("a round is too short to measure CPU time")
        title, compilers = (
            workload.rows[workload.headline],
            figures.get("compiler_cores"),
        )
        say(
            f"{workload.name}, {purpose}, {cluster.name}:"
            f" {title}: {number(figures[workload.headline])}"
            + ("" if compilers is None else f"; compilers at {compilers:.0%} of a core")
        )
        return Path(output.name)


def read_figures(file: Path) -> Figures:
    return figures_of(json.loads(file.read_text())["runs"][0])


def is_warm(cluster: Cluster, figures: Figures) -> bool:
    return figures.get("compiler_cores", 0) < QUIET_COMPILER * len(cluster.brokers)
