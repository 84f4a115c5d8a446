"""Postgres and Redis for a command: the URLs in the environment, or else private servers."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import django
import redis
from django.db import connection

from common.redis import ping_redis
from config.environment import require_settings
from corral.stack.data_directory import is_directory_locked, lock_data_directory, shorten_path
from corral.stack.errors import StackError
from corral.stack.postgres import Postgres
from corral.stack.process import Process, stop_processes
from corral.stack.redis import Redis


@contextmanager
def run_servers(
    directory: Path, start_server: Callable[[Process], None]
) -> Iterator[dict[str, str]]:
    """Start a private server for each unset DATABASE_URL or REDIS_URL, and yield both URLs."""
    with ExitStack() as stack:
        short_path = stack.enter_context(shorten_path(directory))
        servers: dict[str, Postgres | Redis] = {
            "DATABASE_URL": Postgres(short_path / "postgres"),
            "REDIS_URL": Redis(short_path / "redis"),
        }
        stack.callback(stop_processes, list(servers.values()))
        for name, server in servers.items():
            if not os.environ.get(name):
                start_server(server)
        urls = {name: os.environ.get(name) or server.url for name, server in servers.items()}
        _require_redis(urls["REDIS_URL"])
        yield urls


@contextmanager
def run_temporary_servers(directory: Path) -> Iterator[None]:
    """Run a stopped installation's servers in this context, with their URLs in `os.environ`."""
    with (
        lock_data_directory(directory),
        run_servers(directory, lambda server: server.start()) as urls,
    ):
        os.environ.update(urls)
        yield


@contextmanager
def open_installation(directory: Path) -> Iterator[None]:
    """Set up Django for one command. Run the private servers temporarily if they are stopped."""
    with ExitStack() as stack:
        has_servers = any((directory / name).exists() for name in ("postgres", "redis"))
        if has_servers and not is_directory_locked(directory):
            stack.enter_context(run_temporary_servers(directory))
        require_settings()
        django.setup()
        stack.callback(connection.close_pool)  # type: ignore[attr-defined]
        yield


def _require_redis(url: str) -> None:
    try:
        ping_redis(url)
    except (redis.RedisError, ValueError) as error:
        raise StackError(
            f"The Redis at REDIS_URL is unreachable: {error}\n"
            "Correct that variable, or unset it to get a private server."
        ) from error
