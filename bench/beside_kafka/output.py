"""What a run says: tables on stdout; progress and failures on stderr."""

import enum
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Kind(enum.Enum):
    """The two that are compared."""

    SHARDLOG = "shardlog"
    KAFKA = "Kafka"


class Failure(Exception):
    """Ends a part of the run with a message."""


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]


COMPARISON_HEADER = ["Figure", "shardlog", "Kafka", "shardlog / Kafka"]


def comparison(title: str, figures: Mapping[Kind, float]) -> list[str]:
    """A row to go under `COMPARISON_HEADER`."""
    cells = [number(figures[k]) if k in figures else "-" for k in Kind]
    ours, theirs = figures.get(Kind.SHARDLOG), figures.get(Kind.KAFKA)
    ratio = number(ours / theirs) if ours is not None and theirs else "-"
    return [title, *cells, ratio]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def markdown(
    header: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str]
) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    return "\n".join([*lines, "", *(f"- {note}" for note in notes)]).strip()


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str]
) -> None:
    print(f"\n{markdown(header, rows, notes)}", flush=True)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
