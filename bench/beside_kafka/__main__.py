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

from . import failover, speed
from .output import Failure, Kind, say
from .rig import ROOT, Rig, build_shardlog

WORKLOADS = ["idle", *speed.LONE_WORKLOADS, "replicated", "failover"]


def main() -> None:
    args = parse_args()
    binary = args.binary.resolve(strict=True) if args.binary else build_shardlog()
    args.data_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix="beside-kafka-", dir=args.data_dir.resolve()
    ) as scratch:
        rig = Rig.claim(binary, Path(scratch))
        print(rig.describe(), flush=True)
        # Each part has brokers of its own, so one that fails does not cost the others.
        failed = [name for name, part in plan(rig, args) if not attempt(name, part)]
    if failed:
        raise Failure(f"failed: {'; '.join(failed)}")


def plan(rig: Rig, args: argparse.Namespace) -> list[tuple[str, Callable[[], None]]]:
    kinds = [Kind[args.only.upper()]] if args.only else list(Kind)
    method = speed.Method(args.seconds, args.rounds, args.warm_up_rounds_max)
    lone = [workload for workload in speed.LONE_WORKLOADS if workload in args.workloads]
    idle_seconds = args.idle_seconds if "idle" in args.workloads else None

    parts: list[tuple[str, Callable[[], None]]] = []
    if lone or idle_seconds:
        run_lone = partial(speed.run_lone, rig, kinds, method, lone, idle_seconds)
        parts.append(("lone brokers", run_lone))
    if "replicated" in args.workloads:
        parts.append(("replicated", partial(speed.run_replicated, rig, kinds, method)))
    if "failover" in args.workloads:
        parts += [
            (f"failover of {k.value}", partial(failover.run, rig, k)) for k in kinds
        ]
    return parts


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
        nargs="+",
        choices=WORKLOADS,
        default=WORKLOADS,
        help="what to measure",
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
    add("--warm-up-rounds-max", type=count, default=24, help="when to give up")
    add("--data-dir", type=Path, default=ROOT / "target", help="must be on a real disk")
    return parser.parse_args()


if __name__ == "__main__":
    # Exit by an exception, so that the brokers are stopped and their data is removed.
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        main()
    except (Failure, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"beside-kafka: {error}")
