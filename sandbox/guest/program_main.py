"""The program's process: a fork of the booted interpreter that sends its calls to process 1."""

import ctypes
import os
import sys
from contextlib import suppress

from . import wire
from .branches import Scheduler
from .listing import sort_listings
from .program import MODULE_DIRECTORY, run_program
from .run import Run
from .supervisor_client import SupervisorClient

PR_SET_DUMPABLE, PR_SET_NAME = 4, 15
PROCESS_NAME = b"corral-agent"
OOM_SCORE_ADJUSTMENT = b"400"  # Above the supervisor's, and below that of commands.
ARGV_RANGE_FIELDS = slice(45, 47)  # Of /proc/self/stat, counted from after the name.


def run_program_process(input_descriptor: int, output_descriptor: int, log_descriptor: int) -> None:
    _prepare_process(log_descriptor)
    client = SupervisorClient(input_descriptor, output_descriptor)
    start_command = client.receive()
    scheduler = Scheduler(client)
    outcome = run_program(start_command["source"], Run(start_command["context"], scheduler))
    if client.is_own_process:
        scheduler.close()
        client.exit(outcome)


def _prepare_process(log_descriptor: int) -> None:
    """Replace the inherited channel with empty input and the log, before any user code runs."""
    null_descriptor = os.open(os.devnull, os.O_RDONLY)
    for source, target in ((null_descriptor, 0), (log_descriptor, 1), (log_descriptor, 2)):
        os.dup2(source, target)
    os.close(null_descriptor)
    os.close(log_descriptor)
    sys.stdout = sys.stderr = os.fdopen(1, "w", 1, errors="backslashreplace", closefd=False)
    os.setsid()
    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)  # The supervisor reads this process's open files.
    with suppress(OSError), open("/proc/self/oom_score_adj", "wb", 0) as file:
        file.write(OOM_SCORE_ADJUSTMENT)
    _rename_process(libc)
    # Append, so that an agent's file cannot shadow a standard library module.
    sys.path += [MODULE_DIRECTORY, wire.WORKSPACE]
    sort_listings()


def _rename_process(libc: ctypes.CDLL) -> None:
    """Set the process name and argv to PROCESS_NAME, so that `pkill -f python` does not match."""
    libc.prctl(PR_SET_NAME, PROCESS_NAME, 0, 0, 0)
    with open("/proc/self/stat", "rb") as file:
        start, end = map(int, file.read().rpartition(b")")[2].split()[ARGV_RANGE_FIELDS])
    ctypes.memmove(start, PROCESS_NAME.ljust(end - start, b"\0"), end - start)
