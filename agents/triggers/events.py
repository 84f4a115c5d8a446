"""Ingests custom events from API clients."""

from collections.abc import Mapping, Sequence
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import F
from django.db.models.functions import Coalesce

from accounts.models import Project
from audit.actors import Actor
from common.errors import LimitExceededError
from content.actions.events import build_event, emit_events
from content.models import Event, EventSource, Stream

MAX_EVENTS_PER_REQUEST = 10_000
MAX_UNDECIDED_EVENTS = 1_000_000
RETRY_AFTER_SECONDS = 60


@transaction.atomic
def send_events(
    events: Sequence[tuple[Project, Mapping[str, Any]]], *, actor: Actor
) -> list[Event]:
    """Append `events` atomically. Each must have a validated `type`, `subject` and `data`."""
    unsaved_events = [
        build_event(actor=actor, project=project, source=EventSource.CUSTOM, **fields)
        for project, fields in events
    ]
    # Lock the streams in project id order, so that concurrent batches cannot deadlock.
    for project_id in sorted({event.project_id for event in unsaved_events}):
        add_events(
            project_id, [event for event in unsaved_events if event.project_id == project_id]
        )
    return unsaved_events


def add_events(project_id: UUID, unsaved_events: Sequence[Event]) -> list[Event]:
    """Call `emit_events`, or raise LimitExceededError at MAX_UNDECIDED_EVENTS of lag."""
    streams = Stream.objects.alias(lag=F("head") - Coalesce("project__consumer__cursor", 0))
    if streams.filter(pk=project_id, lag__gte=MAX_UNDECIDED_EVENTS).exists():
        message = f"The project has {MAX_UNDECIDED_EVENTS:,} unprocessed events. Try again later."
        raise LimitExceededError(message, RETRY_AFTER_SECONDS)
    return emit_events(project_id, unsaved_events)
