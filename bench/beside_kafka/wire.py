"""The few requests that the studies send by themselves, each at an old and simple version."""

import socket
import struct
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from .output import Failure

PRODUCE, FETCH, CREATE_TOPICS, DELETE_TOPICS, ALTER_CONFIGS = 0, 1, 19, 20, 44
LIST_OFFSETS, CREATE_ACLS = 2, 30
MOVE_TO_SHARD = 21_001
# What a partition answers until it is served: unknown, no leader, not the leader.
NOT_YET_SERVED = (3, 5, 6)
TIMEOUT_MS = 300_000
MIB = 1 << 20
# A batch's base offset and length. The epoch that follows is the broker's to set too.
BATCH_PREFIX = struct.Struct(">qi")
BATCH_MAGIC_POSITION = 16


class Connection:
    """Answers come in the order of the requests, so several may be sent ahead."""

    def __init__(self, port: int, client_id: str = "") -> None:
        self.client_id = string(client_id)
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        patience = struct.pack("ll", TIMEOUT_MS // 1000, 0)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, patience)
        self.buffer = bytearray()

    def close(self) -> None:
        self.socket.close()

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, api: int, version: int, body: bytes) -> None:
        size = 8 + len(self.client_id) + len(body)
        header = struct.pack(">ihhi", size, api, version, 0) + self.client_id
        self.socket.sendall(header + body)

    def receive(self) -> "Answer":
        """It is valid until the next is received."""
        size = int.from_bytes(self.read(4), "big")
        return Answer(self.read(size), position=4)

    def read(self, size: int) -> memoryview:
        if len(self.buffer) < size:
            self.buffer = bytearray(size)
        view, filled = memoryview(self.buffer)[:size], 0
        while filled < size:
            if not (count := self.socket.recv_into(view[filled:])):
                raise Failure("the broker closed a connection")
            filled += count
        return view

    def create_topic(
        self,
        topic: str,
        partitions: int,
        configs: Mapping[str, object],
        factor: int = 1,
    ) -> None:
        body = one(topic) + struct.pack(">ihii", partitions, factor, 0, len(configs))
        body += b"".join(string(k) + string(str(v)) for k, v in configs.items())
        self.send(CREATE_TOPICS, 2, body + struct.pack(">i?", TIMEOUT_MS, False))
        check(f"creating {topic}", self.receive().skip(4).after_topic().take(">h")[0])

    def delete_topic(self, topic: str) -> None:
        self.send(DELETE_TOPICS, 1, one(topic) + struct.pack(">i", TIMEOUT_MS))
        check(f"deleting {topic}", self.receive().skip(4).after_topic().take(">h")[0])

    def configure_topic(self, topic: str, name: str, value: object) -> None:
        resource = struct.pack(">ib", 1, 2) + string(topic)
        self.send(
            ALTER_CONFIGS, 0, resource + one(name) + b"\0" + string(str(value)) + b"\0"
        )
        check(f"setting {name}", self.receive().skip(8).take(">h")[0])

    def allow_everything(self, principal: str, topic_prefixes: list[str]) -> None:
        who = string(principal) + string("*")
        acls = [b"\2" + string(p) + b"\4" + who + b"\2\3" for p in topic_prefixes]
        self.send(CREATE_ACLS, 1, struct.pack(">i", len(acls)) + b"".join(acls))
        check("creating ACLs", self.receive().skip(8).take(">h")[0])

    def count_records(self, topic: str, partitions: int) -> int:
        """The sum of the end offsets of those that are served."""
        ends = b"".join(struct.pack(">iq", p, -1) for p in range(partitions))
        body = struct.pack(">i", -1) + one(topic) + struct.pack(">i", partitions) + ends
        self.send(LIST_OFFSETS, 1, body)
        answer = self.receive().after_topic()
        return sum(max(0, answer.take(">ihqq")[3]) for _ in range(answer.take(">i")[0]))

    def move_to_shard(self, topic: str, partition: int, shard: int) -> None:
        # Flexible: the header and the body end with no tags, and a length is one more.
        name = bytes([len(topic) + 1]) + topic.encode()
        body = name + struct.pack(">ii", partition, shard)
        self.send(MOVE_TO_SHARD, 0, b"\0" + body + b"\0")
        check(f"moving to shard {shard}", self.receive().skip(1).take(">h")[0])

    def send_produce(self, topic: str, batches: Mapping[int, bytes]) -> None:
        parts = [struct.pack(">hhi", -1, -1, TIMEOUT_MS), one(topic)]
        parts.append(struct.pack(">i", len(batches)))
        for partition, batch in batches.items():
            parts += [struct.pack(">ii", partition, len(batch)), batch]
        self.send(PRODUCE, 3, b"".join(parts))

    def receive_produce(self) -> dict[int, int]:
        """Each partition's offset."""
        answer, offsets = self.receive().after_topic(), {}
        for _ in range(answer.take(">i")[0]):
            partition, code, offsets[partition], _ = answer.take(">ihqq")
            check("producing", code)
        return offsets

    def send_fetch(self, topic: str, offsets: Mapping[int, int], wait_ms: int) -> None:
        parts = [struct.pack(">iiiib", -1, wait_ms, 1, 50 * MIB, 0), one(topic)]
        parts.append(struct.pack(">i", len(offsets)))
        parts += [struct.pack(">iqi", p, offset, MIB) for p, offset in offsets.items()]
        self.send(FETCH, 4, b"".join(parts))

    def receive_fetch(self) -> Iterator[tuple[int, int, memoryview]]:
        """Each partition, with its error code and its bytes."""
        answer = self.receive().skip(4)
        # A throttled fetch has no topic.
        if not answer.take(">i")[0]:
            return
        for _ in range(answer.skip(answer.take(">h")[0]).take(">i")[0]):
            partition, code, _, _, aborted = answer.take(">ihqqi")
            size = max(0, answer.skip(16 * max(0, aborted)).take(">i")[0])
            yield partition, code, answer.bytes[answer.position :][:size]
            answer.skip(size)

    def read_when_served(
        self, topic: str, partitions: int, has_records: bool = False
    ) -> dict[int, bytes]:
        """The start of each partition, as soon as it can be had."""
        deadline = time.monotonic() + TIMEOUT_MS / 1000
        found: dict[int, bytes] = {}
        while time.monotonic() < deadline:
            missing = {p: 0 for p in range(partitions) if p not in found}
            self.send_fetch(topic, missing, wait_ms=0)
            for partition, code, records in self.receive_fetch():
                if code not in NOT_YET_SERVED:
                    check("fetching", code)
                    # A broker may leave some partitions' records to the next fetch.
                    if records or not has_records:
                        found[partition] = bytes(records)
            if len(found) == partitions:
                return found
            if len(found) + len(missing) == partitions:
                time.sleep(0.02)
        raise Failure(f"gave up waiting for {topic} to be served")


@dataclass
class Answer:
    bytes: memoryview
    position: int

    def take(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from(layout, self.bytes, self.position)
        self.position += struct.calcsize(layout)
        return values

    def skip(self, size: int) -> "Answer":
        self.position += size
        return self

    def after_topic(self) -> "Answer":
        """Passes the start of an array of one topic, up to the end of its name."""
        return self.skip(self.take(">ih")[1])


class Batches:
    """Batches of one record, whose values differ only in the number that they end with."""

    def __init__(self, filler: bytes) -> None:
        now_ms, value_bytes = int(time.time() * 1000), len(filler) + 8
        record = b"\0\0\0\1" + varint(value_bytes) + filler
        self.front = struct.pack(">hiqqqhii", 0, 0, now_ms, now_ms, -1, -1, -1, 1)
        self.front += varint(len(record) + 9) + record
        self.front_crc = crc32c(self.front)

    def numbered(self, number: int) -> bytes:
        back = struct.pack(">qb", number, 0)
        size, crc = 9 + len(self.front) + len(back), crc32c(back, self.front_crc)
        return struct.pack(">qiibI", 0, size, -1, 2, crc) + self.front + back


def split_batches(records: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The offset and the bytes of each whole batch."""
    while len(records) >= BATCH_PREFIX.size:
        offset, size = BATCH_PREFIX.unpack_from(records)
        size += BATCH_PREFIX.size
        if size > len(records):
            return
        yield offset, records[:size]
        records = records[size:]


def is_same_batch(read: memoryview, written: bytes) -> bool:
    return bytes(read[BATCH_MAGIC_POSITION:]) == written[BATCH_MAGIC_POSITION:]


def check(activity: str, code: int) -> None:
    if code != 0:
        raise Failure(f"{activity}: the broker answered with error {code}")


def string(text: str) -> bytes:
    return struct.pack(">h", len(text.encode())) + text.encode()


def one(name: str) -> bytes:
    """The start of an array of one entry, which begins with a name."""
    return struct.pack(">i", 1) + string(name)


def varint(number: int) -> bytes:
    rest, groups = number << 1, bytearray()
    while rest >= 0x80:
        groups.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*groups, rest])


def crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


CRC_TABLE = [crc_of_byte(byte) for byte in range(256)]


def crc32c(data: bytes, so_far: int = 0) -> int:
    crc = so_far ^ 0xFFFFFFFF
    for byte in data:
        crc = CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    return crc ^ 0xFFFFFFFF
