"""Functions that append signed entries to the audit trail."""

import hmac
import json
from collections.abc import Iterable
from datetime import UTC
from typing import Any
from uuid import UUID

from django.conf import settings
from django.core.serializers.json import DjangoJSONEncoder
from django.db import transaction

from audit.actors import Actor
from audit.models import Entry, Head
from common.db.jsontext import dump_json
from common.text import make_printable

INSTALLATION_ID = UUID(int=0)
"""The `organization_id` of entries about installation-wide objects: plans, models and users."""


@transaction.atomic(savepoint=False)
def record_entry(
    organization_id: UUID,
    action: str,
    *,
    actor: Actor,
    run_id: UUID | None = None,
    reason: str = "",
    **data: Any,
) -> Entry:
    """Append an entry in the caller's transaction. Call this last: the head must be the last lock.

    Never pass a prompt, an input or other data that an agent read or wrote.
    """
    heads = Head.objects.select_for_update().filter(organization_id=organization_id)
    while (head := heads.first()) is None:
        Head.objects.bulk_create([Head(organization_id)], ignore_conflicts=True)
    entry = Entry(
        organization_id=organization_id,
        number=head.number + 1,
        action=action,
        actor_kind=actor.kind,
        actor_id=actor.id,
        actor_name=make_printable(actor.name),
        run_id=run_id or actor.run_id,
        reason=make_printable(reason or actor.reason),
        data=json.loads(json.dumps(data, cls=DjangoJSONEncoder)),
    )
    entry.signature = compute_signature(entry, head.signature)
    entry.save(force_insert=True)
    head.number, head.signature = entry.number, entry.signature
    head.save(update_fields=["number", "signature"])
    return entry


def record_entries(
    organization_ids: Iterable[UUID], action: str, *, actor: Actor, **details: Any
) -> None:
    """Append the same entry to the trail of each of `organization_ids`."""
    # Lock the heads in sorted order, so that concurrent callers cannot deadlock.
    for organization_id in sorted(set(organization_ids)):
        record_entry(organization_id, action, actor=actor, **details)


def compute_signature(entry: Entry, previous_signature: str) -> str:
    ids = (entry.id, entry.organization_id, entry.actor_id, entry.run_id)
    return compute_hmac(
        [
            previous_signature,
            entry.number,
            entry.created_at.astimezone(UTC).isoformat(),
            *(str(value or "") for value in ids),
            entry.action,
            entry.actor_kind,
            entry.actor_name,
            entry.reason,
            entry.data,
        ]
    )


def compute_hmac(value: Any) -> str:
    """Return the hex HMAC-SHA256 of `value` as JSON, keyed with `settings.AUDIT_KEY`."""
    return hmac.new(settings.AUDIT_KEY.encode(), dump_json(value).encode(), "sha256").hexdigest()
