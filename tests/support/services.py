"""The private Postgres and Redis of one pytest process."""

import shutil
import signal
from contextlib import contextmanager

import redis
from django.db import connection, connections, transaction

from common.redis import circuit_breaker
from corral.stack.postgres import Postgres
from corral.stack.process import stop_processes
from corral.stack.redis import Redis
from tests.support.waiting import wait_for

PRESERVED_TABLES = {"auth_permission", "django_content_type", "django_migrations"}


def flush_tables():
    """Delete all rows except those of `PRESERVED_TABLES`.

    The replica role disables triggers, so foreign keys are not checked and append-only tables allow
    deletion.
    """
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL session_replication_role = replica")
        cursor.execute("SELECT relname, pg_relation_size(relid) FROM pg_stat_user_tables")
        sizes = {name: size for name, size in cursor if size and name not in PRESERVED_TABLES}
        # Dead tuples in a large table would skew the query planner's estimates in later tests.
        if max(sizes.values(), default=0) > 2**18:
            cursor.execute(f"TRUNCATE {', '.join(sizes)} CASCADE")
        elif sizes:
            cursor.execute("; ".join(f"DELETE FROM {name}" for name in sizes))


class Services:
    """The test servers. A test can stop, kill and restart `postgres` and `redis`."""

    def __init__(self, directory):
        self.directory = directory
        self.postgres = Postgres(directory / "postgres", durable=False)
        self.redis = Redis(directory / "redis")

    def __enter__(self):
        self.directory.mkdir(mode=0o700, exist_ok=True)
        self.start_stopped_servers()
        return self

    def __exit__(self, *exception):
        stop_processes([self.postgres, self.redis])
        shutil.rmtree(self.directory)

    def start_stopped_servers(self):
        """Start each server that is not running."""
        if not self.redis.is_running():
            self.redis.start()
        if not self.postgres.is_running():
            self.postgres.start()
            for database in connections.all(initialized_only=True):
                if database.connection is not None:
                    database.close()
                database.close_pool()

    def restart_postgres(self):
        """Restart Postgres, which closes every connection and keeps the data.

        Needs `transactional_db`.
        """
        self.postgres.stop()
        self.start_stopped_servers()

    def restart_redis(self):
        """Kill and restart Redis, which closes every connection and discards all data."""
        self.redis.kill()
        self.start_stopped_servers()

    @contextmanager
    def freeze_redis(self):
        """Suspend Redis with SIGSTOP, so that it accepts connections but sends no responses."""
        self.redis.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.redis.send_signal(signal.SIGCONT)
            wait_for(lambda: not circuit_breaker.is_open)

    def flush_redis(self):
        with redis.Redis.from_url(self.redis.url) as client:
            client.flushall()
