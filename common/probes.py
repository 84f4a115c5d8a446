"""Write health checks of Postgres, Redis and the data disk, for /readyz, doctor and diagnosis."""

import errno
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
import redis
from django.conf import settings
from django.db import connection

from common.redis import build_redis_key, get_redis

CONNECT_TIMEOUT_SECONDS = 3
MIN_FREE_BYTES = 4 * 1024 * 1024
DISK_FULL = "The data disk is full."
POSTGRES_DISK_FULL = "Postgres rejects writes because its disk is full."
POSTGRES_READ_ONLY = "Postgres is read-only."
WRITE_TEMPORARY_FILE = """
    SET LOCAL work_mem = '64kB';
    SELECT count(*) FROM unnest(array_fill(repeat('x', 1000), ARRAY[1000]))
"""
"""Spills 1 MB to disk. A row update could succeed on a full disk, as it needs no new block."""


@dataclass(frozen=True)
class Outage:
    code: str
    summary: str
    """A public message, with no path, address or server error text."""
    remedy: str
    """Instructions that only the operator may see."""


def connect_to_postgres() -> psycopg.Connection[Any]:
    """Connect outside the pool, which would wait for a server that is down and hide the cause."""
    parameters: dict[str, Any] = connection.get_connection_params()
    parameters.update(
        connect_timeout=CONNECT_TIMEOUT_SECONDS, autocommit=True, prepare_threshold=None
    )
    return psycopg.connect(**parameters)


def check_postgres() -> Outage | None:
    try:
        with connect_to_postgres() as database, database.transaction():
            if database.execute("SHOW transaction_read_only").fetchone() == ("on",):
                remedy = "Set DATABASE_URL to the primary, with default_transaction_read_only off."
                return Outage("postgres_read_only", POSTGRES_READ_ONLY, remedy)
            database.execute(WRITE_TEMPORARY_FILE)
    except psycopg.errors.ConfigurationLimitExceeded:
        return None  # temp_file_limit blocked the probe, so the disk state is unknown.
    except psycopg.errors.DiskFull as error:
        remedy = f"Free space on that disk. ({error})"
        return Outage("postgres_disk_full", POSTGRES_DISK_FULL, remedy)
    except psycopg.Error as error:
        remedy = f"Start `corral up`, or correct DATABASE_URL. ({error})"
        return Outage("no_postgres", "Postgres is unavailable.", remedy)
    return None


def check_pooler() -> Outage | None:
    """Detect a pooler that does not give each client connection its own server session.

    Corral needs one for its prepared statements, cursors and session settings.
    """
    try:
        with connect_to_postgres() as first:
            first_pid = _get_backend_pid(first)
            if first_pid == first.info.backend_pid:  # A pooler reports a different process id.
                return None
            with connect_to_postgres() as second, second.transaction():
                if _get_backend_pid(second) != first_pid == _get_backend_pid(first):
                    return None
        detail = ""
    except psycopg.errors.ProtocolViolation as error:  # Statement mode refuses a transaction.
        detail = f" ({error})"
    except psycopg.OperationalError:
        return None  # `check_postgres` reports it.
    summary = "DATABASE_URL names a connection pooler that is not in session mode."
    remedy = f"Set pool_mode = session in PgBouncer, or connect to Postgres directly.{detail}"
    return Outage("pooler_mode", summary, remedy)


def check_redis() -> Outage | None:
    try:
        get_redis().set(build_redis_key("probe"), 1, ex=60)
    except redis.ResponseError as error:
        remedy = f"Check its disk, its maxmemory, and that it is the primary. ({error})"
        return Outage("redis_read_only", "Redis rejects writes.", remedy)
    except (redis.RedisError, ValueError) as error:
        remedy = f"Start `corral up`, or correct REDIS_URL. ({error})"
        return Outage("no_redis", "Redis is unavailable.", remedy)
    return None


def check_disk(data_directory: Path | None = None) -> Outage | None:
    """Check the data directory and `files/`, which may be a separate mount. It writes nothing."""
    data_directory = data_directory or settings.DATA_DIR
    for directory in filter(Path.exists, (data_directory, data_directory / "files")):
        usage = os.statvfs(directory)
        if usage.f_flag & os.ST_RDONLY:
            continue  # As with a bucket and a read-only root file system. It cannot fill up.
        if (free_bytes := usage.f_bavail * usage.f_frsize) < MIN_FREE_BYTES:
            remedy = f"Free space for {directory}, which has {free_bytes:,} bytes available."
        elif usage.f_files and not usage.f_favail:
            remedy = f"Delete files on the disk of {directory}, which has no inodes available."
        else:
            continue
        return Outage("disk_full", DISK_FULL, remedy)
    return None


def describe_write_failure(error: Exception) -> str | None:
    """Return a message for users if `error` means that storage refuses writes."""
    if isinstance(error.__cause__, psycopg.errors.DiskFull):
        return POSTGRES_DISK_FULL
    if isinstance(error.__cause__, psycopg.errors.ReadOnlySqlTransaction):
        return POSTGRES_READ_ONLY
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DISK_FULL
    return None


def _get_backend_pid(database: psycopg.Connection[Any]) -> int:
    [(pid,)] = database.execute("SELECT pg_backend_pid()")
    return int(pid)
