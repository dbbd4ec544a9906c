"""How long records are held up when each of three brokers in turn is stopped."""

import contextlib
import select
import signal
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .cluster import Broker, Cluster, tail
from .output import Kind, print_table, say
from .rig import Rig, on_cores

PARTITIONS = 6
# Each is a request of its own, and three cold JVMs must keep up with ease.
RECORDS_PER_SECOND = 200
UNDISTURBED_SECONDS = 2
# The only change to how either fails over: leadership returns without a wait of minutes.
SETTINGS = "leader.imbalance.check.interval.seconds=1\n"


def run(rig: Rig, kind: Kind) -> None:
    cluster = Cluster(rig, kind, 3, rig.cores, SETTINGS)
    with cluster.running(), Client.running(cluster) as client:
        say(f"failover: warming the producer on {cluster.name}")
        client.ask("start")
        client.ask("longest-delay")
        time.sleep(UNDISTURBED_SECONDS)
        undisturbed_ms = client.ask("longest-delay")
        rows = [
            row
            for how in (signal.SIGKILL, signal.SIGTERM)
            for row in stop_each(cluster, client, how)
        ]
        records = client.ask("verify")
    print_table(
        [f"`failover` of {cluster.name}", "Longest delay, ms", "While it returns, ms"],
        rows,
        [
            (
                f"Kafka's Java producer at {RECORDS_PER_SECOND:,} records per second over"
                f" {PARTITIONS} partitions. Undisturbed, the longest delay was {undisturbed_ms:,} ms."
            ),
            f"All {records:,} records were read back, once each and in order.",
        ],
    )


def stop_each(
    cluster: Cluster, client: "Client", how: signal.Signals
) -> Iterator[list[str]]:
    """Yields a row for each broker. The controller goes last, or its successor might be next."""
    waiting: dict[int, Broker] = {broker.node_id: broker for broker in cluster.brokers}
    while waiting:
        controller = client.ask("controller")
        broker = waiting.pop(min(waiting, key=lambda node_id: node_id == controller))
        role = " (the controller)" if broker.node_id == controller else ""
        event = f"{how.name} to broker {broker.node_id}{role}"

        cluster.stop(broker, how)
        stopping_ms = client.ask("longest-delay")
        say(f"failover: {cluster.name}, {event}: {stopping_ms:,} ms")

        cluster.start([broker])
        client.ask("await-whole")
        returning_ms = client.ask("longest-delay")
        say(f"failover: {cluster.name}, while it returns: {returning_ms:,} ms")
        yield [event, f"{stopping_ms:,}", f"{returning_ms:,}"]


@dataclass(frozen=True)
class Client:
    """FailoverClient.java, which says what it can be asked."""

    cluster: Cluster
    process: subprocess.Popen[bytes]
    log: Path

    @staticmethod
    @contextlib.contextmanager
    def running(cluster: Cluster) -> Iterator["Client"]:
        rig = cluster.rig
        # The quick compiler and the simple collector leave the cores to the brokers.
        command = [
            *on_cores(rig.cores),
            "java",
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
        ]
        command += ["-Dorg.slf4j.simpleLogger.showDateTime=true"]
        command += ["-Xmn32m", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        command += [
            "-cp",
            rig.kafka_classpath,
            str(Path(__file__).with_name("FailoverClient.java")),
        ]
        command += [cluster.addresses, str(PARTITIONS), str(RECORDS_PER_SECOND)]
        log = Path(cluster.directory.name, "client")
        with (
            log.open("wb") as errors,
            subprocess.Popen(
                command,
                bufsize=0,
                env=rig.environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            ) as process,
        ):
            try:
                yield Client(cluster, process, log)
            finally:
                process.kill()

    def ask(self, command: str) -> int:
        commands, answers = self.process.stdin, self.process.stdout
        assert commands and answers
        # If it has exited, the missing answer says so.
        with contextlib.suppress(BrokenPipeError):
            commands.write(f"{command}\n".encode())
        self.cluster.wait_until(
            f"let the client finish `{command}`",
            lambda: bool(select.select([answers], [], [], 0.5)[0]),
        )
        answer = answers.readline().decode().strip()
        if not answer.isdigit():
            raise self.cluster.failure(
                f"`{command}`: {answer or 'the client exited'}\n--- client\n{tail(self.log)}"
            )
        return int(answer)
