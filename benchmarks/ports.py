"""Loopback ports that stay free until a server binds them, and again while it restarts."""

import os
import socket
from collections.abc import Iterator

# Above Ray's workers, and below the range from which the kernel serves every outgoing connection and "port 0".
FIRST_PORT = 20_000
BLOCK_COUNT = 300
PORTS_PER_BLOCK = 40


def _free_ports() -> Iterator[int]:
    """The free ports of this process's block. With a block each, tests that run side by side never pick the same."""
    block = os.getpid() % BLOCK_COUNT
    start = FIRST_PORT + block * PORTS_PER_BLOCK
    for port in range(start, start + PORTS_PER_BLOCK):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        yield port


_unused_ports = _free_ports()


def free_port() -> int:
    """A free port that this process has not been given before."""
    return next(_unused_ports)
