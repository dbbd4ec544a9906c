"""The JSON of `shardlog bench`, and the directory that keeps each workload's latest."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .output import Kind, comparison
from .workloads import Figures, Workload

# One label's rounds of one workload, as in the `runs` of a report.
Run = dict[str, Any]


@dataclass(frozen=True)
class Results:
    binary: Path
    directory: Path

    def combine(self, files: Sequence[Path], *flags: str) -> str:
        command = [str(self.binary), "bench", *flags, "--combine", *map(str, files)]
        return subprocess.check_output(command, text=True)

    def path(self, workload: Workload) -> Path:
        return self.directory / f"{'tls-' * workload.uses_tls}{workload.name}.json"

    def study_path(self, name: str) -> Path:
        """Of its table, in Markdown."""
        return self.directory / f"{name}.md"

    def load(self, workload: Workload) -> dict[Kind, Run]:
        """Empty if it has not been measured."""
        if not self.path(workload).exists():
            return {}
        runs = json.loads(self.path(workload).read_text())["runs"]
        return {Kind(run["label"]): run for run in runs}

    def rows(self, workload: Workload, count: int | None = None) -> list[list[str]]:
        medians = {kind: figures_of(run) for kind, run in self.load(workload).items()}
        return [
            comparison(
                f"`{workload.name}`: {title}",
                {kind: known[name] for kind, known in medians.items() if name in known},
            )
            for name, title in list(workload.rows.items())[:count]
        ]

    def notes(self, workload: Workload) -> list[str]:
        """Those that hold for both brokers are said once."""
        notes = {kind: notes_of(run) for kind, run in self.load(workload).items()}
        lists = list(notes.values())
        shared = [note for note in lists[0] if all(note in other for other in lists)]
        parts = {"both" if len(notes) > 1 else next(iter(notes)).value: shared} | {
            kind.value: [note for note in own if note not in shared]
            for kind, own in notes.items()
            if len(notes) > 1
        }
        return [
            f"`{workload.name}`, {who}: {' '.join(said)}"
            for who, said in parts.items()
            if said
        ]


def figures_of(run: Run) -> Figures:
    """The medians."""
    median = run["workloads"][0]["median"]
    return dict(median["figures"]) | {
        f"{latency}.{name}": value
        for latency, percentiles in median["latency_ms"].items()
        for name, value in percentiles.items()
        if name != "curve"
    }


def notes_of(run: Run) -> list[str]:
    outcome = run["workloads"][0]
    notes = list(outcome["median"]["notes"])
    if outcome["bottleneck"] == "load_generator":
        notes.append("The load generator may have been the limit.")
    return notes


def add_note(run: Run, note: str) -> None:
    run["workloads"][0]["median"]["notes"].append(note)
