"""The supervisor's handle on the program's process, its calls and its log."""

import json
import os
import signal
from collections import deque
from typing import NamedTuple

from . import activity, processes, wire
from .capture import open_pipe, read_pipe
from .children import ChildReaper
from .connection import FrameConnection
from .event_loop import EventLoop
from .output_stream import OutputStream
from .program_main import run_program_process

SHUTDOWN_TIMEOUT_SECONDS = 10
MESSAGE_TYPES = ("call", "idle", "finished", "crashed")


class ProgramFork(NamedTuple):
    pid: int
    input_descriptor: int
    output_descriptor: int
    log_descriptor: int


def fork_program() -> ProgramFork | None:
    """Fork the program's process. In that process, return None once the program has ended."""
    call_reader, call_writer = os.pipe()
    result_reader, result_writer = os.pipe()
    log_reader, log_writer = open_pipe()
    supervisor_ends = call_reader, result_writer, log_reader
    program_ends = result_reader, call_writer, log_writer
    pid = os.fork()
    for descriptor in program_ends if pid else supervisor_ends:
        os.close(descriptor)
    if pid:
        return ProgramFork(pid, *supervisor_ends)
    run_program_process(*program_ends)
    return None


class ProgramProcess:
    def __init__(
        self, fork: ProgramFork, loop: EventLoop, reaper: ChildReaper, log: OutputStream
    ) -> None:
        self.exit_code: int | None = None
        self._fork = fork
        self._loop = loop
        self._log = log
        self._frames: deque[tuple[int, bytes]] = deque()
        self._connection = FrameConnection(
            loop,
            fork.input_descriptor,
            fork.output_descriptor,
            on_frame=lambda *frame: self._frames.append(frame),
            on_close=lambda: None,  # Its children may inherit the pipes, so only its exit counts.
        )
        loop.watch_descriptor(fork.log_descriptor, self._read_log)
        reaper.watch_child(fork.pid, self._record_exit)

    def send(self, message: wire.Message) -> None:
        self._connection.send(message)

    def receive(self) -> tuple[wire.Message | None, int]:
        """Return the program's next message, or None if it has exited, and its write report."""
        self._loop.run_until(lambda: self._frames or self.exit_code is not None)
        if not self._frames:
            return None, activity.DIRTY
        report, payload = self._frames.popleft()
        message = json.loads(payload)
        if message["type"] not in MESSAGE_TYPES:
            raise ValueError(f"The program may not send a message of type {message['type']!r}.")
        return message, report

    def wait_for_shutdown(self) -> None:
        """Let the interpreter join threads, run `atexit` handlers and flush open files."""
        self._loop.call_later(SHUTDOWN_TIMEOUT_SECONDS, self._kill_process)
        self._loop.run_until(lambda: self.exit_code is not None)
        self._loop.cancel_timer(self._kill_process)

    def flush_log(self) -> None:
        self._read_log()
        self._log.flush()

    def _kill_process(self) -> None:
        processes.send_signal(self._fork.pid, signal.SIGKILL)

    def _record_exit(self, exit_code: int) -> None:
        self._connection.read_frames()  # One read empties the pipe.
        self.exit_code = exit_code

    def _read_log(self) -> None:
        if data := read_pipe(self._fork.log_descriptor):
            self._log.write(data)
        elif data is not None:
            self._loop.unwatch_descriptor(self._fork.log_descriptor)
