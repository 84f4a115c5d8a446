"""A restartable child process that is signaled when its parent exits."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from corral.stack.errors import StackError

# -P prevents a `corral` directory in the working directory from shadowing the launcher.
CORRAL_COMMAND = (sys.executable, "-P", "-m", "corral")


def wait_until(condition: Callable[[], object], timeout: float) -> bool:
    """Poll `condition`, and return whether it became true within `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


class Process:
    """A subprocess in its own session. Output goes to `log`, or is inherited if `log` is None."""

    stop_signal = signal.SIGTERM
    stop_timeout = 30.0

    def __init__(
        self,
        name: str,
        command: Sequence[str] = (),
        *,
        env: Mapping[str, str] | None = None,
        log: Path | None = None,
        orphan_signal: signal.Signals = signal.SIGKILL,
    ) -> None:
        self.name = name
        self.command = command
        self.env = env
        self.log = log
        self.orphan_signal = orphan_signal
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        assert self._child is not None, f"{self.name} has not been started"
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        """The exit code (-N if terminated by signal N), or None if the process has not exited."""
        return self._child.poll() if self._child else None

    def is_running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def start(self) -> None:
        self._spawn_process(self.command)

    def send_signal(self, signal_number: signal.Signals) -> None:
        if self._child:
            self._child.send_signal(signal_number)

    def wait(self, timeout: float | None = None) -> int:
        assert self._child is not None, f"{self.name} has not been started"
        return self._child.wait(timeout)

    def stop(self) -> None:
        stop_processes([self])

    def kill(self) -> None:
        """Send SIGKILL to the process group, and wait for the process to exit."""
        if self._child:
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()

    def read_log(self, line_count: int = 20) -> str:
        """Return the last `line_count` lines of the log."""
        text = self.log.read_text(errors="replace") if self.log else ""
        return "\n".join(text.splitlines()[-line_count:])

    def _spawn_process(self, command: Sequence[str], **options: Any) -> None:
        # The kernel sends `orphan_signal` when the parent *thread* exits, so call this from the
        # main thread.
        wrapper_command = ["setpriv", "--pdeathsig", self.orphan_signal.name, "--"]
        with ExitStack() as files:
            output = files.enter_context(self.log.open("ab")) if self.log else None
            self._child = subprocess.Popen(
                [*wrapper_command, *command],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **options,
            )

    def _wait_until_ready(self, is_ready: Callable[[], bool], timeout: float) -> None:
        wait_until(lambda: not self.is_running() or is_ready(), timeout)
        if not (self.is_running() and is_ready()):
            self.stop()
            raise StackError(
                f"{self.name} did not start. Last lines of {self.log}:\n{self.read_log()}"
            )


def stop_processes(processes: Sequence[Process]) -> None:
    """Send each process its `stop_signal`, and kill any that exceeds its `stop_timeout`."""
    running = [process for process in processes if process.is_running()]
    signaled_at = time.monotonic()
    for process in running:
        process.send_signal(process.stop_signal)
    for process in running:
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0, signaled_at + process.stop_timeout - time.monotonic()))
        process.kill()
