"""What a run says: tables on stdout; progress and failures on stderr."""

import enum
import sys
from collections.abc import Mapping, Sequence


class Kind(enum.Enum):
    """The two that are compared."""

    SHARDLOG = "shardlog"
    KAFKA = "Kafka"


class Failure(Exception):
    """Ends a part of the run with a message."""


COMPARISON_HEADER = ["Figure", "shardlog", "Kafka", "shardlog / Kafka"]


def comparison(title: str, figures: Mapping[Kind, float], digits: int = 0) -> list[str]:
    """A row to go under `COMPARISON_HEADER`."""
    cells = [f"{figures[k]:,.{digits}f}" if k in figures else "-" for k in Kind]
    ours, theirs = figures.get(Kind.SHARDLOG), figures.get(Kind.KAFKA)
    return [
        title,
        *cells,
        f"{ours / theirs:.3g}" if ours is not None and theirs else "-",
    ]


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str]
) -> None:
    rule = ["---", *["--:"] * (len(header) - 1)]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    print("", *lines, "", *(f"- {note}" for note in notes), sep="\n", flush=True)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
