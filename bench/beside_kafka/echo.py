"""The latency that the host allows any server: that of one which only sends each record back."""

import math
import multiprocessing
import os
import socket
import time

RECORD_BYTES = 1024


def p99_ms(server_core: int, per_second: int, seconds: float) -> float:
    """Over loopback from this process's core. A record is timed from when it was due."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        context = multiprocessing.get_context("fork")
        server = context.Process(target=serve, args=(listener, server_core))
        server.start()
        try:
            with socket.create_connection(listener.getsockname()) as connection:
                count = math.ceil(per_second * seconds)
                latencies = sorted(exchange(connection, per_second, count))
        finally:
            server.kill()
            server.join()
    return latencies[len(latencies) * 99 // 100] * 1000


def serve(listener: socket.socket, core: int) -> None:
    os.sched_setaffinity(0, {core})
    connection, _ = listener.accept()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    while received := connection.recv(1 << 16):
        connection.sendall(received)


def exchange(connection: socket.socket, per_second: int, count: int) -> list[float]:
    """Overdue records leave together, as they do under the workload."""
    most_together = 32
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    connection.sendall(bytes(1))
    connection.recv(1)
    latencies: list[float] = []
    start = time.monotonic()
    while (first := len(latencies)) < count:
        time.sleep(max(0, start + first / per_second - time.monotonic()))
        last_due = int((time.monotonic() - start) * per_second)
        due = range(first, min(max(first, last_due) + 1, first + most_together, count))
        connection.sendall(bytes(RECORD_BYTES * len(due)))
        connection.recv(RECORD_BYTES * len(due), socket.MSG_WAITALL)
        elapsed = time.monotonic() - start
        latencies += (elapsed - number / per_second for number in due)
    return latencies
