"""Brokers of either kind as real processes, with the same settings."""

import contextlib
import json
import os
import random
import re
import signal
import socket
import ssl
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from .certificate import Certificate
from .output import Failure, Kind, say
from .results import figures_of
from .rig import KAFKA, Rig, on_cores
from .workloads import Figures

# The last three settings let retention and topic deletion free the disk within a short run.
PROPERTIES = """\
process.roles=broker,controller
node.id={node_id}
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}
controller.listener.names=CONTROLLER
controller.quorum.voters={voters}
log.dirs=data
status.listener=127.0.0.1:0
log.retention.check.interval.ms=2000
log.segment.delete.delay.ms=500
log.initial.task.delay.ms=0
"""
# Below the ports that Linux gives to outgoing connections, one of which could otherwise
# take a stopped broker's.
PORTS = range(20_000, 32_000)
PATIENCE_SECONDS = 120
# The names of threads.
COMPILERS = r".*CompilerThre"
SHARDS = r"shard-\d"
LOG_TAIL_LINES = 15
LOG_LINE_CHARACTERS = 300


class Cluster:
    """One broker or more, each of them a controller too."""

    def __init__(
        self,
        rig: Rig,
        kind: Kind,
        size: int,
        cores: list[int],
        settings: str = "",
        variant: str = "",
        certificate: Certificate | None = None,
    ) -> None:
        self.rig = rig
        self.kind = kind
        self.name = f"{kind.value} {variant}".strip()
        self.cores = cores
        self.certificate = certificate
        settings += certificate.broker_settings if certificate else ""
        # What a broker's command line begins with.
        self.launcher = on_cores(cores)
        self.start_ms = 0.0
        self.directory = tempfile.TemporaryDirectory(dir=rig.scratch)
        self.brokers: list[Broker] = []

        ports = free_ports()
        controller_ports = {node_id: next(ports) for node_id in range(1, size + 1)}
        voters = ",".join(f"{n}@127.0.0.1:{p}" for n, p in controller_ports.items())
        for node_id, controller_port in controller_ports.items():
            broker = Broker(
                node_id, next(ports), Path(self.directory.name, str(node_id))
            )
            properties = PROPERTIES.format(
                node_id=node_id,
                port=broker.port,
                controller_port=controller_port,
                voters=voters,
            )
            broker.directory.mkdir()
            (broker.directory / "server.properties").write_text(properties + settings)
            self.brokers.append(broker)

    @contextlib.contextmanager
    def running(self) -> Iterator["Cluster"]:
        """Starts the brokers. At the end, kills them and removes their data."""
        say(f"starting {self.name} on {self.addresses}")
        try:
            self.start(self.brokers)
            yield self
        finally:
            self.kill()
            self.directory.cleanup()

    def kill(self) -> None:
        for broker in self.brokers:
            broker.kill()

    @property
    def addresses(self) -> str:
        return ",".join(f"127.0.0.1:{broker.port}" for broker in self.brokers)

    def start(self, brokers: list["Broker"]) -> None:
        """Starts these, and waits until every broker knows of all the others."""
        is_kafka = self.kind is Kind.KAFKA
        program = (
            [str(KAFKA), "server"] if is_kafka else [str(self.rig.binary), "start"]
        )
        environment = self.rig.environment()
        # A compiler thread made later would be on the brokers' core.
        environment["JDK_JAVA_OPTIONS"] = "-XX:-UseDynamicNumberOfCompilerThreads"
        launched = time.monotonic()
        for broker in brokers:
            broker.launch([*self.launcher, *broker.launcher, *program], environment)
        if is_kafka:
            # Formatting its directory is a program of its own, and is not counted.
            self.wait_until(
                "be formatted",
                lambda: all("kafka.Kafka" in b.read_proc("cmdline") for b in brokers),
            )
            launched = time.monotonic()

        def answers() -> bool:
            if is_kafka and self.rig.load_core not in self.cores:
                for broker in brokers:
                    broker.move_compiler_threads(self.rig.load_core)
            counts = (b.count_known_brokers(self.certificate) for b in self.brokers)
            return all(count == len(self.brokers) for count in counts)

        # Asking Kafka more often would take time from its compiler.
        self.wait_until("answer", answers, every_seconds=0.02 if is_kafka else 0.001)
        self.start_ms = (time.monotonic() - launched) * 1000

    def stop(self, broker: "Broker", how: signal.Signals) -> None:
        process = broker.process
        process.send_signal(how)
        try:
            status = process.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            raise self.failure(f"broker {broker.node_id} outlived {how.name}") from None
        # The last is how a JVM reports an orderly exit after a signal.
        if status not in (0, -how, 128 + how):
            raise self.failure(
                f"broker {broker.node_id} exited with {status} on {how.name}"
            )
        broker.forget_process()

    def bench_command(self, flags: Sequence[str], seconds: float) -> list[str]:
        """For one round of `shardlog bench`."""
        command = [str(self.rig.binary), "bench", *flags, "--json", "--no-ceilings"]
        command += ["--rounds=1", f"--seconds={seconds}", "--warm-up-seconds=0"]
        command += [f"--broker-pid={broker.process.pid}" for broker in self.brokers]
        return [*command, f"--bootstrap-server={self.addresses}"]

    def bench_once(
        self, flags: Sequence[str], seconds: float, cores: list[int] | None = None
    ) -> Figures:
        command = on_cores(cores or [self.rig.load_core])
        command += self.bench_command(flags, seconds)
        bench = subprocess.run(command, capture_output=True, text=True, check=False)
        self.check_running()
        if bench.returncode != 0:
            raise self.failure(bench.stderr.strip())
        return figures_of(json.loads(bench.stdout)["runs"][0])

    def await_deletions(self) -> None:
        directories = [broker.directory / "data" for broker in self.brokers]
        self.wait_until(
            "delete the topic",
            lambda: not any(any(d.glob("shardlog-bench-*")) for d in directories),
        )

    def wait_until(
        self, what: str, condition: Callable[[], bool], every_seconds: float = 0.02
    ) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            self.check_running()
            if time.monotonic() > deadline:
                raise self.failure(f"gave up waiting for it to {what}")
            time.sleep(every_seconds)

    def check_running(self) -> None:
        for broker in self.brokers:
            if broker.has_crashed():
                raise self.failure(
                    f"broker {broker.node_id} exited with {broker.process.returncode}"
                )

    def failure(self, message: str) -> Failure:
        """With the end of each broker's log, since those are about to be removed."""
        logs = (
            f"--- broker {b.node_id}\n{tail(b.directory / 'output')}"
            for b in self.brokers
        )
        return Failure("\n".join([f"{self.name}: {message}", *logs]))


class Broker:
    """A node's directory and port, and its process while it should have one."""

    def __init__(self, node_id: int, port: int, directory: Path) -> None:
        self.node_id = node_id
        self.port = port
        self.directory = directory
        # What its command line has after that of its cluster.
        self.launcher: list[str] = []
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def process(self) -> subprocess.Popen[bytes]:
        assert self._process, "the broker is stopped"
        return self._process

    def launch(self, command: list[str], environment: dict[str, str]) -> None:
        with (self.directory / "output").open("ab") as output:
            self._process = subprocess.Popen(
                [*command, "server.properties"],
                cwd=self.directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def kill(self) -> None:
        if self._process and self._process.poll() is None:
            # The whole group: Kafka may still be formatting, in a child.
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self.forget_process()

    def forget_process(self) -> None:
        self._process = None

    def has_crashed(self) -> bool:
        return self._process is not None and self._process.poll() is not None

    def read_proc(self, name: str) -> str:
        return Path(f"/proc/{self.process.pid}/{name}").read_text(errors="replace")

    def read_counter(self, file: str, name: str) -> int:
        found = re.search(rf"^{name}:\s*(\d+)", self.read_proc(file), re.MULTILINE)
        if not found:
            raise Failure(f"this kernel's /proc has no {name}")
        return int(found[1])

    def threads(self, name: str) -> list[int]:
        """The ids of those whose names match."""
        found = []
        for task in Path(f"/proc/{self.process.pid}/task").iterdir():
            # The thread may have ended.
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if re.match(name, (task / "comm").read_text(errors="replace")):
                    found.append(int(task.name))
        return found

    def cpu_seconds(self, stat: str = "stat") -> float:
        user, system = self.read_proc(stat).rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def charged_cpu_seconds(self) -> float:
        """Without that of a JVM's compilers."""
        free = (self.cpu_seconds(f"task/{t}/stat") for t in self.threads(COMPILERS))
        return self.cpu_seconds() - sum(free)

    def sum_over_shards(self, file: str, counter: str) -> int:
        if not (shards := self.threads(SHARDS)):
            raise Failure("found no thread of a shard")
        return sum(self.read_counter(f"task/{t}/{file}", counter) for t in shards)

    def disk_read_bytes(self) -> int:
        return self.read_counter("io", "read_bytes")

    def rss_mb(self) -> float:
        return (
            int(self.read_proc("statm").split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
        )

    def move_compiler_threads(self, core: int) -> None:
        for thread in self.threads(COMPILERS):
            os.sched_setaffinity(thread, {core})

    def count_known_brokers(self, certificate: Certificate | None) -> int:
        """The brokers in its answer to Metadata v1 for no topic; 0 without an answer."""
        request = struct.pack(">hhihi", 3, 1, 0, -1, 0)
        try:
            link = socket.create_connection(("127.0.0.1", self.port), timeout=5)
            if certificate:
                context = ssl.create_default_context(cafile=certificate.pem)
                link = context.wrap_socket(link, server_hostname="127.0.0.1")
            with link, link.makefile("rb") as replies:
                link.sendall(struct.pack(">i", len(request)) + request)
                reply = replies.read(12)
        except OSError:
            return 0
        return int.from_bytes(reply[8:], "big") if len(reply) == 12 else 0


def free_ports() -> Iterator[int]:
    for port in random.sample(PORTS, len(PORTS)):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        yield port


def tail(log: Path) -> str:
    lines = log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:]
    return "\n".join(line[:LOG_LINE_CHARACTERS] for line in lines)
