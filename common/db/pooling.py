from django.db import connection


def release_connection() -> None:
    """Return this thread's database connection to the pool, unless it is in a transaction."""
    if not connection.in_atomic_block:
        connection.close()
