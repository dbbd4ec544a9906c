"""The command line and the record lines that tests/clients/driver describes."""

import sys
from typing import NamedTuple


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


def run(driver: type) -> None:
    """Calls the method of `driver` that the command line names."""
    bootstrap, command, *arguments = sys.argv[1:]
    getattr(driver(bootstrap), command)(*arguments)


def read_records() -> list[Record]:
    return [parse(line) for line in sys.stdin]


def print_record(record: Record) -> None:
    headers = [f"{name} {encode(value)}" for name, value in record.headers]
    print(*record[:4], encode(record.key), encode(record.value), *headers)


def parse(line: str) -> Record:
    topic, partition, offset, timestamp, key, value, *rest = line.split()
    headers = list(zip(rest[::2], map(decode, rest[1::2]), strict=True))
    return Record(
        topic,
        int(partition),
        int(offset),
        int(timestamp),
        decode(key),
        decode(value),
        headers,
    )


def decode(field: str) -> bytes | None:
    return None if field == "null" else bytes.fromhex(field[1:])


def encode(data: bytes | None) -> str:
    return "null" if data is None else f"x{data.hex()}"
