"""A project's event stream."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django.db import transaction
from django.dispatch import Signal

from audit.actors import Actor, ActorKind
from common.db.bulk import insert_rows
from common.text import truncate_text
from content.models import Event, Stream

events_emitted = Signal()
"""Sent with `project_id` after new events have committed."""


def build_event(type: str, *, actor: Actor, **fields: Any) -> Event:
    """Return an unsaved event attributed to `actor`, for `emit_events`."""
    agent_id = actor.id if actor.kind == ActorKind.AGENT else None
    sender = truncate_text(actor.name, 500)
    return Event(type=type, sender=sender, agent_id=agent_id, run_id=actor.run_id, **fields)


@transaction.atomic(savepoint=False)
def emit_events(project_id: UUID, unsaved_events: Sequence[Event]) -> list[Event]:
    """Insert `unsaved_events` in the caller's transaction, and return the non-duplicates.

    The stream stays locked until commit, so events become visible in `number` order.
    """
    stream = lock_stream(project_id)
    events = _drop_duplicates(project_id, unsaved_events)
    if not events:
        return []
    for number, event in enumerate(events, stream.head + 1):
        event.project_id, event.number = project_id, number
    stream.head += len(events)
    stream.save(update_fields=["head"])
    transaction.on_commit(lambda: events_emitted.send(Event, project_id=project_id), robust=True)
    insert_rows(events)
    return events


def lock_stream(project_id: UUID) -> Stream:
    """Lock and return the project's stream. Other emitters block until this transaction ends."""
    return Stream.objects.select_for_update(no_key=True).get_or_create(project_id=project_id)[0]


def _drop_duplicates(project_id: UUID, unsaved_events: Sequence[Event]) -> list[Event]:
    keys = {event.delivery_key for event in unsaved_events if event.delivery_key}
    existing_events = Event.objects.filter(project=project_id, delivery_key__in=keys).exclude(
        delivery_key=""
    )
    seen_keys = set(existing_events.values_list("delivery_key", flat=True))
    events = []
    for event in unsaved_events:
        if event.delivery_key not in seen_keys:
            events.append(event)
        if event.delivery_key:
            seen_keys.add(event.delivery_key)
    return events
