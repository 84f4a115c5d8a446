"""A private installation whose components the drill can stop and start individually."""

import os
import secrets
import signal
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import django
import psycopg
from django.core.management import call_command
from psycopg.rows import namedtuple_row

from benchmarks.drill.disk import DataDisk
from benchmarks.drill.engines import PrivateEngine, RelayedEngine
from benchmarks.drill.launcher import Command, start_fork_server
from corral.stack.image import prepare_image
from corral.stack.keys import KEY_BYTES
from corral.stack.postgres import Postgres
from corral.stack.process import CORRAL_COMMAND, Process
from corral.stack.redis import Redis
from corral.stack.up import probe_readiness, remove_containers
from tests.support.stack import build_clean_env, get_free_port
from tests.support.waiting import wait_for

WORKER_COUNT = 3
POOL_SIZE = 1
RECOVERY_TIMEOUT_SECONDS = 120
"""The maximum recovery time of any component, with a margin for slow machines."""
SHORT_TIMEOUT_ENV = {"CORRAL_SILENCE_SECONDS": "4", "CORRAL_HANDOVER_SECONDS": "1"}
WORKER_DATABASE_CONNECTIONS = 4
"""Small enough that a worker's runs exhaust its connection pool while Postgres is frozen."""


class Cluster:
    """A context manager that starts the servers and sets up Django. Use it on the main thread."""

    def __init__(self, directory: Path, run_count: int, *, relay: bool, break_fence: bool) -> None:
        self.directory = directory
        self.address = f"127.0.0.1:{get_free_port()}"
        self.url = f"http://{self.address}"
        # Killing a process does not lose the kernel's page cache, so fsync is unnecessary.
        self.postgres = Postgres(directory / "postgres", durable=False)
        self.redis = Redis(directory / "redis")
        self.disk = DataDisk(directory / "files", run_count)
        self._image = prepare_image(print)
        engine_directory = directory / "engine"
        self.engine = (
            RelayedEngine(engine_directory)
            if relay
            else PrivateEngine(engine_directory, self._image)
        )
        self.workers = [
            Command(directory / f"worker-{number}.log", "worker", break_fence=break_fence)
            for number in range(WORKER_COUNT)
        ]
        self.control = Command(directory / "control.log", "worker", "--control")
        self.beat = Command(directory / "beat.log", "beat")
        self.commands = [*self.workers, self.control, self.beat]
        self._local = threading.local()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._set_environment()
            django.setup()
            os.environ.update(SHORT_TIMEOUT_ENV)
            os.environ["CORRAL_DATABASE_CONNECTIONS"] = str(WORKER_DATABASE_CONNECTIONS)
            start_fork_server()
            del os.environ["CORRAL_DATABASE_CONNECTIONS"]
            self.disk.mount()
            stack.callback(self.disk.unmount)
            stack.callback(self.engine.close)
            self.engine.open()
            stack.callback(remove_containers, os.environ["CORRAL_INSTALLATION"])
            port = self.address.partition(":")[2]
            web = Process(
                "web",
                [*CORRAL_COMMAND, "web", f"--port={port}"],
                log=self.directory / "web.log",
                orphan_signal=signal.SIGTERM,
            )
            for process in (self.postgres, self.redis, web):
                stack.callback(process.stop)
                process.start()
            call_command("migrate", verbosity=0, skip_checks=True)
            for command in self.commands:
                command.start()
                stack.callback(command.kill)
            wait_for(
                lambda: not probe_readiness(self.address, self.url), RECOVERY_TIMEOUT_SECONDS, 0.2
            )
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def execute_sql(self, sql: str, *arguments: Any) -> list[Any]:
        """Execute `sql` on a thread-local connection and return the rows.

        Retry while Postgres is down.
        """
        deadline = time.monotonic() + RECOVERY_TIMEOUT_SECONDS
        while True:
            try:
                if not hasattr(self._local, "database") or self._local.database.closed:
                    self._local.database = psycopg.connect(
                        self.postgres.url, autocommit=True, row_factory=namedtuple_row
                    )
                return list(self._local.database.execute(sql, arguments or None))
            except psycopg.OperationalError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    def _set_environment(self) -> None:
        env = build_clean_env(
            **{name: secrets.token_hex(size) for name, size in KEY_BYTES.items()},
            DJANGO_SETTINGS_MODULE="config.settings",
            DATABASE_URL=self.postgres.url,
            REDIS_URL=self.redis.url,
            DOCKER_HOST=self.engine.url,
            CORRAL_URL=self.url,
            CORRAL_DATA_DIR=self.directory,
            CORRAL_SANDBOX_IMAGE=self._image,
            CORRAL_POOL_SIZE=POOL_SIZE,
            CORRAL_OUTBOUND_NETWORKS="127.0.0.1",
            CORRAL_API_RATE=1_000_000,
            PYTHONDONTWRITEBYTECODE="",
        )
        os.environ.clear()
        os.environ.update(env)
