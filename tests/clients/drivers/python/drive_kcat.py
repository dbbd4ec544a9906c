"""Drives kcat's consumer, which uses the system's librdkafka."""

import io
import subprocess

from lines import Record, print_record, run

# Sizes come first, so that keys and values may hold any bytes. Headers must be plain words.
FORMAT = r"%p %o %T %K %S %h\n%k%s"


class Driver:
    def __init__(self, bootstrap):
        self.bootstrap = bootstrap

    def consume(self, isolation, *topics):
        options = ["-b", self.bootstrap, "-o", "beginning", "-e", "-f", FORMAT]
        # kcat learns of the end from a fetch that finds nothing, so keep those short.
        options += ["-X", "check.crcs=true", "-X", "fetch.wait.max.ms=10"]
        options += ["-X", f"isolation.level={isolation}"]
        for topic in topics:
            output = io.BytesIO(
                subprocess.check_output(["kcat", "-C", "-t", topic, *options])
            )
            while line := output.readline().decode():
                *numbers, headers = line.rstrip("\n").split(" ")
                partition, offset, timestamp, *sizes = map(int, numbers)
                key, value = (None if size < 0 else output.read(size) for size in sizes)
                print_record(
                    Record(
                        topic,
                        partition,
                        offset,
                        timestamp,
                        key,
                        value,
                        parse_headers(headers),
                    )
                )


def parse_headers(text):
    pairs = (header.split("=") for header in text.split(",") if header)
    return [
        (name, None if value == "NULL" else value.encode()) for name, value in pairs
    ]


run(Driver)
