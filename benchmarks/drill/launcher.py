"""Real `corral` commands, each forked from a server process with preloaded imports."""

import multiprocessing
import os
import signal
import sys
import threading
from multiprocessing import forkserver
from pathlib import Path

_fork_context = multiprocessing.get_context("forkserver")


def start_fork_server() -> None:
    """Start the fork server. Every later command inherits the current environment."""
    _fork_context.set_forkserver_preload(["benchmarks.drill.preloaded"])
    forkserver.ensure_running()


class Command:
    def __init__(self, log: Path, *argv: str, break_fence: bool = False) -> None:
        self.name = log.stem
        self.log = log
        self._arguments = (argv, log, break_fence)

    def start(self) -> None:
        self.process = _fork_context.Process(target=_run_command, args=self._arguments)
        self.process.start()

    def send_signal(self, signal_number: signal.Signals) -> None:
        if self.process.pid and self.process.is_alive():
            os.kill(self.process.pid, signal_number)

    def wait(self, timeout: float = 120) -> int | None:
        self.process.join(timeout)
        return self.process.exitcode

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
        self.wait()


def _run_command(argv: tuple[str, ...], log: Path, break_fence: bool) -> None:
    from corral.cli import main

    with log.open("ab") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if break_fence:
        _disable_fencing()
    sys.argv = ["corral", *argv]
    main()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _disable_fencing() -> None:
    """Patch the fencing queries to accept any fencing token, including an empty one."""
    from agents import queries

    condition = "fencing_token_hash = %(fencing_token_hash)s"
    fenced_queries = {
        name: sql
        for name, sql in vars(queries).items()
        if isinstance(sql, str) and condition in sql
    }
    assert fenced_queries
    for name, sql in fenced_queries.items():
        setattr(
            queries,
            name,
            sql.replace(condition, "fencing_token_hash || %(fencing_token_hash)s <> ''"),
        )
