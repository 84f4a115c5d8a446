"""A real `corral up` for benchmarks, with fsync enabled and plan limits that are never reached."""

import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from typing import Any

import django
import psycopg

from config.environment import KEYS_FILE, STACK_FILE, read_variables
from tests.support.stack import Stack

RAISE_LIMITS_SQL = """
    UPDATE billing_plan SET max_concurrent_runs = 10000, max_runs_per_hour = 1000000,
        max_tool_calls = 100000, max_iterations = 100000
"""


class Installation:
    """A client for a running stack, with thread-local HTTP and database connections."""

    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self.database_url = read_variables(stack.data_directory / STACK_FILE)["DATABASE_URL"]
        self._headers = {
            "Authorization": f"Bearer {stack.api.token}",
            "Content-Type": "application/json",
        }
        self._local = threading.local()
        self.execute_sql(RAISE_LIMITS_SQL)

    def set_up_django(self) -> None:
        """Set up Django against this installation, overriding environment variables."""
        for name in (KEYS_FILE, STACK_FILE):
            os.environ.update(read_variables(self.stack.data_directory / name))
        os.environ["CORRAL_DATA_DIR"] = str(self.stack.data_directory)
        os.environ["DJANGO_SETTINGS_MODULE"] = "config.settings"
        django.setup()

    @contextmanager
    def freeze_process(self, name: str) -> Iterator[None]:
        pid = self.stack.pids[name]
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    @contextmanager
    def start_clone(self) -> Iterator[Installation]:
        """Restart this installation, and yield a second one with a copy of its data."""
        clone = Stack()
        clone.env = self.stack.env | {"CORRAL_DATA_DIR": str(clone.data_directory)}
        self.stack.stop()
        subprocess.run(
            ["cp", "--archive", self.stack.data_directory, clone.data_directory], check=True
        )
        self.stack.start()
        self._local = threading.local()
        with _run_stack(clone) as installation:
            yield installation

    def create_agent(self, **fields: Any) -> str:
        return str(self.stack.api.create_agent(time_limit_seconds=3600, **fields)["id"])

    def post(self, path: str, body: Any = None) -> Any:
        if time.monotonic() > getattr(self._local, "reconnect_at", 0):
            self._local.http = HTTPConnection("127.0.0.1", self.stack.port)
        self._local.reconnect_at = time.monotonic() + 10
        self._local.http.request("POST", f"/api/v1/{path}", json.dumps(body or {}), self._headers)
        response = self._local.http.getresponse()
        content = json.load(response)
        assert response.status < 300, content
        return content

    def start_run(self, agent: str, input: Any = None) -> str:
        return str(self.post(f"agents/{agent}/runs/", {"input": input})["id"])

    def wait_for_status(
        self, run: str, expected_status: str = "succeeded", interval: float = 0.002
    ) -> float:
        """Poll until `run` has `expected_status`, and return the monotonic time."""
        status_sql = "SELECT status, reason, finished_at FROM agents_run WHERE id = %s"
        while (row := self.execute_sql(status_sql, run)[0])[0] != expected_status:
            assert row[2] is None, row
            time.sleep(interval)
        return time.monotonic()

    def execute_sql(self, sql: str, *arguments: Any) -> list[Any]:
        if not hasattr(self._local, "database"):
            self._local.database = psycopg.connect(self.database_url, autocommit=True)
        cursor = self._local.database.execute(sql, arguments or None)
        return list(cursor) if cursor.description else []


@contextmanager
def start_installation(model_url: str = "", **variables: Any) -> Iterator[Installation]:
    env = {"CORRAL_API_RATE": 1_000_000, "PYTHONDONTWRITEBYTECODE": "", **variables}
    if model_url:
        env |= {"CORRAL_MODEL": "compatible:instant", "CORRAL_MODEL_URL": model_url}
    with _run_stack(Stack(env)) as installation:
        yield installation


@contextmanager
def _run_stack(stack: Stack) -> Iterator[Installation]:
    with stack:
        yield Installation(stack)
        # Clear the log, so that it is printed only after a failure.
        stack.stop()
        stack.process.log.write_text("")
