"""What all the parts of a run have in common: the programs, the cores and the disk."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .output import Failure

ROOT = Path(__file__).resolve().parents[2]
KAFKA = ROOT / "tests/kafka/kafka"


@dataclass(frozen=True)
class Rig:
    binary: Path
    scratch: Path
    cores: list[int]
    java_version: str
    java_home: Path
    kafka_classpath: str

    @staticmethod
    def claim(binary: Path, scratch: Path) -> "Rig":
        """Moves this process, and so the load that it starts, to the load's core."""
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) < 2:
            raise Failure("needs two cores: one for the brokers and one for the load")
        java_version, java_home = newest_java()
        # The first time, this downloads Kafka.
        classpath = subprocess.check_output([KAFKA, "classpath"], text=True).strip()
        rig = Rig(binary, scratch, cores, java_version, java_home, classpath)
        os.sched_setaffinity(0, {rig.load_core})
        return rig

    @property
    def load_core(self) -> int:
        return self.cores[0]

    @property
    def broker_core(self) -> int:
        return self.cores[-1]

    def environment(self) -> dict[str, str]:
        return {
            # Both brokers would take settings from these.
            **{k: v for k, v in os.environ.items() if not k.startswith("KAFKA_")},
            "PATH": f"{self.java_home / 'bin'}{os.pathsep}{os.environ['PATH']}",
        }

    def describe(self) -> str:
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        return (
            f"{len(self.cores)} cores ({model[1] if model else os.uname().machine}),"
            f" Linux {os.uname().release}, Java {self.java_version}."
        )


def on_cores(cores: list[int]) -> list[str]:
    """The start of a command that runs on these."""
    return ["taskset", "-c", ",".join(map(str, cores))]


def build_shardlog() -> Path:
    command = ["cargo", "build", "--release", "--locked", "--bin", "shardlog"]
    command += ["--message-format=json-render-diagnostics"]
    cargo = subprocess.run(
        command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True
    )
    built = (json.loads(line).get("executable") for line in cargo.stdout.splitlines())
    return Path(next(filter(None, built)))


def newest_java() -> tuple[str, Path]:
    """The version and the home of the newest JVM in the usual places."""
    homes = [
        *Path("/usr/lib/jvm").glob("*"),
        *Path.home().glob(".sdkman/candidates/java/*"),
    ]
    if java_home := os.environ.get("JAVA_HOME"):
        homes.append(Path(java_home))
    if java := shutil.which("java"):
        homes.append(Path(java).resolve().parent.parent)
    found = [
        (version[1], home)
        for home in homes
        if (home / "bin/java").exists() and (home / "release").exists()
        if (
            version := re.search(
                r'JAVA_VERSION="([\d.]*\d)', (home / "release").read_text()
            )
        )
    ]
    if not found:
        raise Failure("found no JVM; install Java 17 or later, or set JAVA_HOME")
    return max(found, key=lambda jvm: [int(part) for part in jvm[0].split(".")])
