"""Checks that stop a process from starting with a configuration that would damage data."""

import logging
from contextlib import suppress

import django
import psycopg
from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError, connection

from common.probes import check_pooler, connect_to_postgres
lazy from accounts.keys import require_keys  # Imports models, so it needs django.setup().

log = logging.getLogger(__name__)


def require_valid_configuration() -> None:
    """Raise ImproperlyConfigured for an unsupported connection pooler or a wrong key.

    If Postgres is unreachable, skip the checks so that the process can start and retry.
    """
    django.setup()
    try:
        connect_to_postgres().close()
    except psycopg.OperationalError as error:
        log.warning("Postgres is unavailable, so the startup checks are skipped: %s", error)
        return
    if outage := check_pooler():
        raise ImproperlyConfigured(f"{outage.summary} {outage.remedy}")
    try:
        with suppress(DatabaseError):  # Migrations are pending. `corral prepare` checks after them.
            require_keys()
    finally:
        # The web process forks after this, and must not share connections with its children.
        connection.close()
        connection.close_pool()  # type: ignore[attr-defined]
