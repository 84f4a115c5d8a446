"""Audit trail queries whose cost is independent of the trail's length."""

from collections.abc import Iterator
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from audit.actors import ActorKind
from audit.models import Entry, Head
from common.db.pooling import release_connection

BATCH_SIZE = 1000

# PostgreSQL's DISTINCT would read every entry. This loose index scan does one lookup per distinct
# value.
_LATEST_PER_VALUE_SQL = """
    WITH RECURSIVE latest AS (
        (
            SELECT * FROM audit_entry WHERE organization_id = %(id)s AND {column} IS NOT NULL
            ORDER BY {column}, created_at DESC LIMIT 1
        )
        UNION ALL
        SELECT following.* FROM latest, LATERAL (
            SELECT * FROM audit_entry WHERE organization_id = %(id)s AND {column} > latest.{column}
            ORDER BY {column}, created_at DESC LIMIT 1
        ) following
    )
    SELECT * FROM latest
"""


def get_head(organization_id: UUID) -> Head:
    return Head.objects.filter(pk=organization_id).first() or Head(organization_id)


def list_actions(organization_id: UUID) -> list[str]:
    """Return the distinct actions in the organization's trail."""
    return [entry.action for entry in _list_latest_entries_by("action", organization_id)]


def list_actors(organization_id: UUID) -> list[tuple[UUID | None, str]]:
    """Return the ID and latest name of each user and agent in the organization's trail.

    A token's entries are attributed to its user.
    """
    actors = [
        (entry.actor_id, _get_actor_name(entry))
        for entry in _list_latest_entries_by("actor_id", organization_id)
    ]
    return sorted(actors, key=lambda actor: actor[1].casefold())


def iterate_entries(entries: QuerySet[Entry, Any], last_number: int) -> Iterator[Any]:
    """Yield one trail's `entries` up to `last_number`, oldest first.

    The database connection is released between batches.
    """
    entries = entries.filter(number__lte=last_number).order_by("number")
    batch = list(entries[:BATCH_SIZE])
    while batch:
        release_connection()
        yield from batch
        batch = list(entries.filter(number__gt=batch[-1].number)[:BATCH_SIZE])


def _list_latest_entries_by(column: str, organization_id: UUID) -> list[Entry]:
    return list(
        Entry.objects.raw(_LATEST_PER_VALUE_SQL.format(column=column), {"id": organization_id})
    )


def _get_actor_name(entry: Entry) -> str:
    is_token = entry.actor_kind == ActorKind.TOKEN
    return entry.actor_name.partition(" (")[0] if is_token else entry.actor_name
