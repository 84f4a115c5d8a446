"""A process supervisor that restarts processes with exponential backoff."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from config.environment import write_variables
from corral.stack.errors import StackError
from corral.stack.process import Process

PIDS_FILE = "pids"
STABLE_UPTIME_SECONDS = 30
MAX_RESTART_DELAY = 30.0


def compute_restart_delay(exit_count: int) -> float:
    """Return the restart delay in seconds after `exit_count` consecutive early exits."""
    return 0.0 if exit_count <= 1 else min(MAX_RESTART_DELAY, 2.0 ** min(exit_count - 3, 10))


@dataclass
class SupervisedProcess:
    process: Process
    started_at: float = 0
    exit_count: int = 0
    restart_at: float | None = None


class Supervisor:
    """Restarts exited processes with exponential backoff, and writes their PIDs to `PIDS_FILE`."""

    def __init__(self, directory: Path, print_status: Callable[[str], None]) -> None:
        self.pids_path = directory / PIDS_FILE
        self.print_status = print_status
        self.supervised_processes: list[SupervisedProcess] = []

    def start(self, process: Process) -> None:
        process.start()
        self.supervised_processes.append(SupervisedProcess(process, started_at=time.monotonic()))
        self._write_pids()

    def restart_exited_processes(self) -> None:
        """Poll each process once, and restart those whose restart delay has elapsed."""
        for supervised in self.supervised_processes:
            if supervised.restart_at is None and not supervised.process.is_running():
                self._schedule_restart(supervised)
            if supervised.restart_at is not None and supervised.restart_at <= time.monotonic():
                self._restart_process(supervised)

    def list_failing_processes(self) -> list[str]:
        """Return the names of the processes with three or more consecutive early exits."""
        return [
            supervised.process.name
            for supervised in self.supervised_processes
            if supervised.exit_count >= 3
        ]

    def _schedule_restart(self, supervised: SupervisedProcess) -> None:
        supervised.process.kill()
        now = time.monotonic()
        supervised.exit_count = (
            1 if now - supervised.started_at > STABLE_UPTIME_SECONDS else supervised.exit_count + 1
        )
        delay = compute_restart_delay(supervised.exit_count)
        supervised.restart_at = now + delay
        self.print_status(
            f"{supervised.process.name} exited with status {supervised.process.exit_code}; "
            f"restarting it{f' in {delay:g} s' if delay else ''}"
        )

    def _restart_process(self, supervised: SupervisedProcess) -> None:
        supervised.restart_at = None
        try:
            supervised.process.start()
            self._write_pids()
        except (StackError, OSError) as error:
            self.print_status(str(error))
        supervised.started_at = time.monotonic()

    def _write_pids(self) -> None:
        pids = {
            supervised.process.name: str(supervised.process.pid)
            for supervised in self.supervised_processes
        }
        write_variables(self.pids_path, pids)
