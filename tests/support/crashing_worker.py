"""Workers that are killed at a given commit boundary. Each is forked, to avoid startup time."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from importlib import import_module


@contextmanager
def start_crashing_workers(env):
    """Yield a function that executes due runs in a new worker and kills it at `crash_boundary`.

    Each commit has one boundary before it and one after it, indexed from 0. The function returns
    the number of boundaries crossed, or None if the worker was killed.
    """
    command = [sys.executable, "-m", __name__]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, env=env | {"CORRAL_POOL_SIZE": "0"}, **pipes) as parent:

        def run_worker(crash_boundary=-1):
            print(crash_boundary, file=parent.stdin)
            output = parent.stdout.readline()
            return None if output == "killed\n" else int(output)

        yield run_worker


def run_fork_server():
    import django

    django.setup()
    import_module("agents.runtime.worker")
    for line in sys.stdin:
        if not os.fork():
            print(run_worker_until(int(line)), flush=True)
            os._exit(0)
        if os.WIFSIGNALED(os.wait()[1]):
            print("killed", flush=True)


def run_worker_until(crash_boundary):
    from django.db import connection

    from agents.runtime.worker import Worker

    boundary_count, commit = 0, connection.commit

    def cross_boundary():
        nonlocal boundary_count
        if boundary_count == crash_boundary:
            os.kill(os.getpid(), signal.SIGKILL)
        boundary_count += 1

    def commit_between_boundaries():
        cross_boundary()
        commit()
        cross_boundary()

    def execute_between_boundaries(execute, sql, *arguments):
        if connection.in_atomic_block or sql.lstrip().startswith("SELECT"):
            return execute(sql, *arguments)
        cross_boundary()
        execute(sql, *arguments)
        return cross_boundary()

    connection.commit = commit_between_boundaries
    connection.execute_wrappers.append(execute_between_boundaries)
    Worker().execute_due_runs()
    return boundary_count


if __name__ == "__main__":
    run_fork_server()
