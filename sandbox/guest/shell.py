"""The shell tool: runs one command and reports any limit that it exceeded."""

import os
import signal
from contextlib import suppress
from functools import partial

from . import processes, wire
from .capture import Capture, open_pipe, read_pipe
from .cgroup import LimitCounters
from .children import ChildReaper
from .event_loop import EventLoop
from .output_stream import OutputStream

DEFAULT_TIMEOUT_SECONDS = 120
MAX_COMMAND_BYTES = 120_000
MAX_OUTPUT_BYTES = 64 * 2**10

# The command is passed in a variable, so that its own `pkill -f` does not match its shell.
LAUNCHER = (
    "echo 1000 2>/dev/null >/proc/self/oom_score_adj;"
    '__command=$CORRAL_COMMAND; unset CORRAL_COMMAND; eval "$__command"'
)


class OutputPipe:
    """A command's stdout or stderr."""

    def __init__(self, loop: EventLoop, live_output: OutputStream) -> None:
        self.capture = Capture(MAX_OUTPUT_BYTES)
        self._descriptor, self.write_descriptor = open_pipe()
        self._loop = loop
        self._live_output = live_output
        self._is_open = self._is_captured = True
        loop.watch_descriptor(self._descriptor, self._read_output)

    def stop_capture(self) -> None:
        """Stop capturing, but keep draining: closing the pipe would kill background writers."""
        if self._is_open:
            self._read_output()
        self._is_captured = False

    def _read_output(self) -> None:
        data = read_pipe(self._descriptor)
        if data == b"":
            self._is_open = False
            self._loop.unwatch_descriptor(self._descriptor)
            os.close(self._descriptor)
        elif data and self._is_captured:
            self.capture.add(data)
            self._live_output.write(data)


class Shell:
    def __init__(
        self, loop: EventLoop, reaper: ChildReaper, counters: LimitCounters, program_pid: int
    ) -> None:
        self._loop = loop
        self._reaper = reaper
        self._counters = counters
        self._program_pid = program_pid
        self._executable = "/bin/bash" if os.access("/bin/bash", os.X_OK) else "/bin/sh"
        self._environment = {"SHELL": self._executable, **os.environ}

    def run_command(
        self,
        live_output: OutputStream,
        variables: dict[str, str],
        command: str,
        timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> wire.Message:
        if len(os.fsencode(command)) > MAX_COMMAND_BYTES:
            raise ValueError(
                f"The command is longer than {MAX_COMMAND_BYTES} bytes. Put it in a file."
            )
        violations = self._counters.read_violations()
        pipes = [OutputPipe(self._loop, live_output) for _ in range(2)]
        try:
            pid = self._spawn_shell({**variables, "CORRAL_COMMAND": command}, *pipes)
        except BlockingIOError:
            processes.kill_all_except(self._program_pid)
            return {
                "error": "The sandbox was at its process limit, so the command did not "
                "start. Every background process has been stopped. Run the command again.",
                "limit": "processes",
            }
        code, timed_out = self._wait_for_exit(pid, timeout_seconds)
        for pipe in pipes:
            pipe.stop_capture()
        live_output.discard()

        stdout, stderr = (pipe.capture for pipe in pipes)
        result: wire.Message = {
            "stdout": stdout.render(),
            "stderr": stderr.render(),
            "exit_code": code if code >= 0 else 128 - code,
        }
        if stdout.truncated or stderr.truncated:
            result.update(truncated=True, stdout_bytes=stdout.total, stderr_bytes=stderr.total)
        if timed_out:
            result["timed_out"] = True
        if limit := self._get_exceeded_limit(violations):
            result["limit"] = limit
        if limit == "processes":
            processes.send_signal(-pid, signal.SIGKILL)
        return result

    def _spawn_shell(
        self, variables: dict[str, str], stdout: OutputPipe, stderr: OutputPipe
    ) -> int:
        try:
            pid = os.posix_spawn(
                self._executable,
                [self._executable, "-c", LAUNCHER],
                {**self._environment, **variables},
                file_actions=[
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDWR, 0),
                    (os.POSIX_SPAWN_DUP2, stdout.write_descriptor, 1),
                    (os.POSIX_SPAWN_DUP2, stderr.write_descriptor, 2),
                ],
                setpgroup=0,  # Portable builds of Python, such as conda's, lack `setsid`.
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these two.
            )
        finally:
            os.close(stdout.write_descriptor)
            os.close(stderr.write_descriptor)
        # Hundreds of busy processes must not starve the supervisor of the container's CPU share.
        with suppress(OSError):
            os.setpriority(os.PRIO_PGRP, pid, 10)
        return pid

    def _wait_for_exit(self, pid: int, timeout_seconds: float) -> tuple[int, bool]:
        """Return the exit code of the shell itself, and whether it was killed at its timeout."""
        exit_codes: list[int] = []
        timeouts: list[bool] = []
        on_timeout = partial(timeouts.append, True)
        self._reaper.watch_child(pid, exit_codes.append)
        self._loop.call_later(timeout_seconds, on_timeout)
        self._loop.run_until(lambda: exit_codes or timeouts)
        self._loop.cancel_timer(on_timeout)
        if timed_out := not exit_codes:
            processes.send_signal(-pid, signal.SIGKILL)
            self._loop.run_until(lambda: exit_codes)
        return exit_codes[0], timed_out

    def _get_exceeded_limit(self, initial_violations: dict[str, int]) -> str | None:
        for limit, count in self._counters.read_violations().items():
            if count != initial_violations[limit]:
                return limit
        for directory in wire.WRITABLE_DIRECTORIES:
            filesystem_stats = os.statvfs(directory)
            if not filesystem_stats.f_bavail or (
                filesystem_stats.f_files and not filesystem_stats.f_favail
            ):
                return "disk"
        return None
