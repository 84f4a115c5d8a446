"""Concurrent execution of functions, for tests of race conditions."""

import threading
from concurrent.futures import ThreadPoolExecutor

from django.db import connection


def run_concurrently(*functions):
    """Call `functions` concurrently, each on its own database connection.

    Return the result or the exception of each.
    """
    barrier = threading.Barrier(len(functions))

    def call_after_barrier(function):
        try:
            connection.ensure_connection()
            barrier.wait()
            return function()
        except Exception as error:
            return error
        finally:
            connection.close()

    with ThreadPoolExecutor(len(functions)) as executor:
        return list(executor.map(call_after_barrier, functions))


def is_blocking_another_session():
    with connection.cursor() as cursor:
        cursor.execute("SELECT FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))")
        return cursor.rowcount > 0
