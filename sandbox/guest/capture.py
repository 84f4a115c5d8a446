"""Captures the head and tail of unbounded output."""

import os

READ_BYTES = 2**20  # The maximum pipe capacity, so one read drains the pipe.


class Capture:
    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._head = b""
        self._tail = b""
        self.total = 0

    @property
    def truncated(self) -> bool:
        return self.total > 2 * self._half

    def add(self, data: bytes) -> None:
        self.total += len(data)
        remaining_bytes = self._half - len(self._head)
        self._head += data[:remaining_bytes]
        self._tail = (self._tail + data[remaining_bytes:])[-self._half :]

    def render(self) -> str:
        omitted_bytes = self.total - 2 * self._half
        marker = b"\n[... %d bytes omitted ...]\n" % omitted_bytes if self.truncated else b""
        return (self._head + marker + self._tail).decode(errors="replace")


def open_pipe() -> tuple[int, int]:
    """Return the read and write descriptors of a new pipe. The read end is non-blocking."""
    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(read_descriptor, False)
    return read_descriptor, write_descriptor


def read_pipe(pipe: int, size: int = READ_BYTES) -> bytes | None:
    """Return up to `size` bytes from `pipe`, None if it is empty, or empty bytes at EOF."""
    try:
        return os.read(pipe, size)
    except BlockingIOError:
        return None
