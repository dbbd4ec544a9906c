"""The command line, and the order of a run's parts."""

import argparse
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import beside_kafka

from . import (
    disturbance,
    failover,
    growth,
    instructions,
    memory,
    moves,
    partitions,
    publish,
    quota,
    scrape,
    shards,
    speed,
    stock,
)
from .output import Failure, Kind, Table, markdown, print_table, say
from .results import Results
from .rig import ROOT, Rig, build_shardlog
from .workloads import FEATURE_SETTINGS, FEATURES, SPEED, STUDIES, TLS

WORKLOADS = ["idle", *(workload.name for workload in SPEED + FEATURES), "failover"]
WORKLOADS += ["tls", *STUDIES]
SETS = {"speed": SPEED, "features": FEATURES}


def main() -> None:
    args = parse_args()
    if args.publish:
        publish.check_documents()
    binary = args.binary.resolve(strict=True) if args.binary else build_shardlog()
    results = Results(binary, args.results.resolve())
    for directory in (args.data_dir, results.directory):
        directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix="beside-kafka-", dir=args.data_dir.resolve()
    ) as scratch:
        rig = Rig.claim(binary, Path(scratch))
        print(rig.describe(), flush=True)
        # Each part has brokers of its own, so one that fails does not cost the others.
        parts = plan(rig, results, args)
        failed = [name for name, part in parts if not attempt(name, part)]
    publish.write_reports(results)
    if failed:
        raise Failure(f"failed: {'; '.join(failed)}")
    if args.publish:
        publish.update_documents(results)


def plan(
    rig: Rig, results: Results, args: argparse.Namespace
) -> list[tuple[str, Callable[[], None]]]:
    method = speed.Method(
        kinds=[Kind[args.only.upper()]] if args.only else list(Kind),
        kafka_threads=args.kafka_threads,
        round_seconds=args.seconds,
        rounds=args.rounds,
        warm_up_seconds_max=args.warm_up_seconds_max,
    )
    runner = speed.Runner(rig, results, method)
    names = set(args.workloads)
    names |= {w.name for name in names & SETS.keys() for w in SETS[name]}
    lone = [w for w in SPEED if w.name in names and w.brokers == 1]
    replicated = [w for w in SPEED if w.name in names and w.brokers > 1]
    features = [w for w in FEATURES if w.name in names]

    parts: list[tuple[str, Callable[[], None]]] = []
    if "idle" in names:
        parts.append(("idle", partial(runner.compare_idle, args.idle_seconds)))
    for workloads, settings in (
        (lone, ""),
        (replicated, ""),
        (TLS if "tls" in names else [], ""),
        (features, FEATURE_SETTINGS),
    ):
        if workloads:
            name = ", ".join(workload.name for workload in workloads)
            parts.append((name, partial(runner.compare_all, workloads, settings)))
    if "failover" in names:
        parts += [
            (f"failover of {kind.value}", partial(failover.run, rig, kind))
            for kind in method.kinds
        ]
    studies: dict[str, Callable[[], Table]] = {
        "partitions": partial(
            partitions.study, rig, args.partition_counts, args.idle_seconds
        ),
        "stock": partial(stock.study, runner, args.stock_records, args.stock_rounds),
        "shards": partial(shards.study, rig, args.shards_seconds, args.rounds),
        "disturbance": partial(disturbance.study, rig, args.backlog_mib, args.rounds),
        "moves": partial(moves.study, rig, args.moves),
        "growth": partial(growth.study, rig, args.growth_mib),
        "instructions": partial(instructions.study, rig, args.rounds),
        "quota": partial(quota.study, rig),
        "scrape": partial(scrape.study, rig),
        "memory": partial(memory.study, rig, args.memory_seconds),
    }
    return parts + [
        (name, partial(keep_table, studies[name], results.study_path(name)))
        for name in STUDIES
        if name in names
    ]


def keep_table(study: Callable[[], Table], file: Path) -> None:
    file.unlink(missing_ok=True)
    table = study()
    print_table(*table)
    file.write_text(markdown(*table))


def attempt(name: str, part: Callable[[], None]) -> bool:
    start = time.monotonic()
    try:
        part()
    except (Failure, OSError) as error:
        say(f"{name} FAILED: {error}")
        return False
    say(f"{name}: done in {time.monotonic() - start:.0f} s")
    return True


def parse_args() -> argparse.Namespace:
    def positive(text: str) -> float:
        if not float(text) > 0:
            raise argparse.ArgumentTypeError("must be more than 0")
        return float(text)

    def count(text: str) -> int:
        positive(text)
        return int(text)

    parser = argparse.ArgumentParser(
        prog="beside-kafka",
        description=beside_kafka.__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add(
        "--workloads",
        nargs="*",
        choices=[*WORKLOADS, *SETS],
        default=WORKLOADS,
        help="what to measure; with none, only the reports are written",
    )
    add("--only", choices=[kind.name.lower() for kind in Kind], help="skip the other")
    add("--binary", type=Path, help="a shardlog binary, instead of building one")
    add("--seconds", type=positive, default=5.0, help="the length of a round")
    add(
        "--rounds", type=count, default=3, help="rounds of each workload on each broker"
    )
    add(
        "--idle-seconds",
        type=positive,
        default=10.0,
        help="how long to watch idle brokers",
    )
    add(
        "--warm-up-seconds-max",
        type=positive,
        default=100.0,
        help="when to give up warming a Kafka for a workload",
    )
    add(
        "--kafka-threads",
        nargs="+",
        choices=list(speed.KAFKA_THREADS),
        default=list(speed.KAFKA_THREADS),
        help="the thread counts to try on a lone Kafka",
    )
    add(
        "--results",
        type=Path,
        default=ROOT / "target/beside-kafka",
        help="where each workload's latest result and the reports are kept",
    )
    add(
        "--publish",
        action="store_true",
        help="put the tables and the chart into README.md and docs/performance.md",
    )
    add("--data-dir", type=Path, default=ROOT / "target", help="must be on a real disk")

    add = parser.add_argument_group("the sizes of the studies").add_argument
    add(
        "--partition-counts",
        nargs="+",
        type=count,
        default=[10_000, 100_000],
        help="`partitions`: each gets a broker of its own",
    )
    for flag, kind, default, meaning in (
        ("--stock-records", count, 2_000_000, "`stock`: records in a run of a tool"),
        ("--stock-rounds", count, 1, "`stock`: runs of each tool on each broker"),
        ("--shards-seconds", positive, 2.0, "`shards`: the length of a round"),
        ("--backlog-mib", count, 2048, "`disturbance`: each round's backlog"),
        ("--moves", count, 1000, "`moves`: how many"),
        ("--growth-mib", count, 24, "`growth`: the size of each partition"),
        ("--memory-seconds", positive, 600.0, "`memory`: how long the load lasts"),
    ):
        add(flag, type=kind, default=default, help=meaning)
    return parser.parse_args()


if __name__ == "__main__":
    # Exit by an exception, so that the brokers are stopped and their data is removed.
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        main()
    except (Failure, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"beside-kafka: {error}")
