"""Session defaults for new Postgres connections, and a liveness check for pooled ones."""

import select
from typing import Any, Self

import psycopg
from django.conf import settings

SET_SESSION_DEFAULTS = """
    SELECT set_config(name, value, false)
    FROM unnest(%s::text[], %s::text[]) defaults (name, value) JOIN pg_settings USING (name)
    WHERE source != 'client'
"""
"""A parameter that `?options=` in DATABASE_URL sets has the source `client`, and is kept."""


class Connection(psycopg.Connection[Any]):
    """Applies DATABASE_SESSION_DEFAULTS with a query, since PgBouncer refuses start-up options."""

    @classmethod
    def connect(cls, *args: Any, **kwargs: Any) -> Self:
        connection = super().connect(*args, **kwargs)
        defaults = settings.DATABASE_SESSION_DEFAULTS
        try:
            values = [list(defaults), list(defaults.values())]
            connection.execute(SET_SESSION_DEFAULTS, values, prepare=False)
        except psycopg.Error:
            connection.close()
            raise
        return connection


def replace_closed_connection(connection: Any, **kwargs: Any) -> None:
    """Receive `connection_created`, and reconnect if the server closed the pooled connection.

    An idle socket is readable only after that, so unlike CONN_HEALTH_CHECKS it needs no round trip.
    """
    poller = select.poll()
    poller.register(connection.connection.fileno(), select.POLLIN)
    if poller.poll(0) and connection.pool:
        connection.pool.drain()  # The cause is usually a restart, which closed the others too.
        connection.close()
        connection.ensure_connection()
