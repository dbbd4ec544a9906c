"""Makes reports of the kept results, and puts them between the marks in the documents."""

import re
from collections.abc import Sequence
from pathlib import Path

from . import chart
from .output import COMPARISON_HEADER, Failure, Kind, markdown, say
from .results import Results, figures_of
from .rig import ROOT
from .workloads import FEATURES, SPEED, STUDIES, TLS, Workload

README = ROOT / "README.md"
PERFORMANCE = ROOT / "docs/performance.md"
CHART = ROOT / "docs/speed.svg"
MARKS = [(README, "speed")]
MARKS += [(PERFORMANCE, name) for name in ("speed", "tls", "features", *STUDIES)]


def write_reports(results: Results) -> None:
    measured = [workload for workload in SPEED + FEATURES if results.load(workload)]
    if not measured:
        return
    directory = results.directory
    files = [results.path(workload) for workload in measured]
    details = results.combine(files, f"--html={directory / 'report.html'}")
    (directory / "details.md").write_text(details)
    (directory / "table.md").write_text(table(results, measured) + "\n")
    if compared := both_measured(results, SPEED):
        (directory / CHART.name).write_text(draw_chart(results, compared))
    say(f"the reports are in {directory}")


def check_documents() -> None:
    """So that a missing mark is not found only after the run."""
    for document, name in MARKS:
        replace(document, name, "")


def update_documents(results: Results) -> None:
    """Leaves a table alone unless both brokers have a result for each of its workloads."""
    updates = []
    if both_measured(results, SPEED) == SPEED:
        CHART.write_text(draw_chart(results, SPEED))
        headlines = [row for workload in SPEED for row in results.rows(workload, 1)]
        for document, text in (
            (README, markdown(COMPARISON_HEADER, headlines, [])),
            (PERFORMANCE, table(results, SPEED)),
        ):
            link = CHART.relative_to(document.parent)
            image = f"![How many times better than Kafka's each figure is]({link})"
            updates.append((document, "speed", f"{image}\n\n{text}"))
    for name, workloads in (("tls", TLS), ("features", FEATURES)):
        if both_measured(results, workloads) == workloads:
            updates.append((PERFORMANCE, name, table(results, workloads)))
    for name in STUDIES:
        if (kept := results.study_path(name)).exists():
            updates.append((PERFORMANCE, name, kept.read_text()))
    if not updates:
        raise Failure(
            f"nothing to publish: no table is complete in {results.directory}"
        )
    for document, name, text in updates:
        document.write_text(replace(document, name, text))
        say(f"wrote the {name} table into {document}")


def replace(document: Path, name: str, text: str) -> str:
    """The document, with `text` between the marks."""
    begin, end = f"<!-- beside-kafka: {name} -->", "<!-- end -->"
    replaced, count = re.subn(
        f"{re.escape(begin)}.*?{re.escape(end)}",
        lambda _: f"{begin}\n\n{text}\n\n{end}",
        document.read_text(),
        flags=re.DOTALL,
    )
    if count != 1:
        raise Failure(f"{document} needs one {begin}, and an {end} after it")
    return replaced


def both_measured(results: Results, workloads: Sequence[Workload]) -> list[Workload]:
    return [w for w in workloads if len(results.load(w)) == len(Kind)]


def table(results: Results, workloads: Sequence[Workload]) -> str:
    rows = [row for workload in workloads for row in results.rows(workload)]
    notes = [note for workload in workloads for note in results.notes(workload)]
    return markdown(COMPARISON_HEADER, rows, notes)


def draw_chart(results: Results, workloads: Sequence[Workload]) -> str:
    bars = []
    for workload in workloads:
        ours, theirs = (
            workload.merit(figures_of(results.load(workload)[kind])) for kind in Kind
        )
        title = workload.rows[workload.headline].removesuffix(", ms")
        bars.append((f"{workload.name}: {title}", ours / theirs))
    return chart.draw(bars)
