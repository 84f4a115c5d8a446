"""The event consumer: dispatches each event to waiting runs, and to subscribers or its addressee.

Decisions and cursors commit in one transaction, so each event is decided exactly once.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from uuid import UUID

from django.db.models import F, Q
from django.utils import timezone

from accounts.models import Project
from agents.event_filters import EventFilter, parse_filter
from agents.models import Agent, Consumer, Subscription, TriggerKind
from agents.runs.admission import Trigger, lock_admission
from agents.runs.policy import BlockReason
from agents.runs.restore_hold import get_restore_hold
from agents.triggers.batches import (
    BATCH_SIZE,
    decide_with_fault_isolation,
    load_agents,
    process_round_robin,
    read_batch,
)
from agents.triggers.event_waits import resolve_event_waits
from content.models import Event, EventSource, Stream

TRIGGER_KINDS_BY_SOURCE: dict[str, TriggerKind] = {
    EventSource.WEBHOOK: TriggerKind.WEBHOOK,
    EventSource.AGENT: TriggerKind.AGENT,
}

EventMatch = tuple[Event, UUID, BlockReason | None]
"""An event, a matching agent's id, and the block reason if the agent's filters reject it."""


def consume_events() -> bool:
    """Process one batch per lagging project, and return True if more may remain."""
    if get_restore_hold():
        return False
    lagging_streams = Stream.objects.filter(
        Q(head__gt=F("project__consumer__cursor")) | Q(head__gt=0, project__consumer=None)
    )
    return process_round_robin(_consume_batch, lagging_streams.values_list("project", flat=True))


def _consume_batch(project_id: UUID) -> bool:
    projects = Project.objects.values_list("organization", "consumer__cursor")
    organization_id, cursor = projects.get(id=project_id)
    # Read the events first, so that every wait and subscription created before them is visible.
    pending_events = Event.objects.filter(project=project_id, number__gt=cursor or 0)
    events = read_batch(pending_events.order_by("number"), "data")
    if not events:
        return False
    if resolve_event_waits(project_id, events):
        return True
    with lock_admission(organization_id):
        consumer, _ = Consumer.objects.get_or_create(project_id=project_id)
        if consumer.cursor != (cursor or 0):  # Another process has consumed this batch.
            return True
        subscription_index, matches = _SubscriptionIndex(project_id), list[EventMatch]()
        for event in events:
            matches += subscription_index.match_event(event)
            consumer.cursor = event.number
            if len(matches) >= BATCH_SIZE:
                break
        agents = load_agents(agent_id for _, agent_id, _ in matches)
        triggers = [
            _build_trigger(event, agents[id], block_reason)
            for event, id, block_reason in matches
            if id in agents and agents[id].project_id == project_id
        ]
        Subscription.objects.filter(project=project_id, cursor__lt=consumer.cursor).update(
            cursor=consumer.cursor, cursor_updated_at=timezone.now()
        )
        decide_with_fault_isolation(organization_id, triggers)
        consumer.save()
    return True


class _SubscriptionIndex:
    """A project's subscriptions indexed by filter, so dispatch cost scales with matches."""

    def __init__(self, project_id: UUID) -> None:
        self._subscribers = defaultdict[str, list[tuple[UUID, int]]](list)
        subscriptions = Subscription.objects.filter(project=project_id).order_by("created_at")
        # Without this lock, an agent enabled mid-batch would get events from while it was disabled.
        list(subscriptions.select_for_update(no_key=True).values_list("id"))
        for agent_id, cursor, entries in subscriptions.values_list(
            "agent", "cursor", "agent__version__events"
        ):
            for entry in entries:
                self._subscribers[entry].append((agent_id, cursor))
        self._filters: dict[str, EventFilter] = {}
        for entry in self._subscribers:
            # An unparsable filter is reported on its agent's page and must not block other filters.
            with suppress(ValueError):
                self._filters[entry] = parse_filter(entry)
        self._list_filters_cached = cache(self._list_filters)

    def match_event(self, event: Event) -> Iterator[EventMatch]:
        block_reasons: dict[UUID, BlockReason | None] = {}
        if event.target_agent_id:
            block_reasons[event.target_agent_id] = None
        for entry, event_filter in (
            [] if event.target_agent_id else self._list_filters_cached(event.type)
        ):
            unmet_condition = event_filter.get_unmet_condition(event.data)
            reason = f"The agent's filter matches only events in which {unmet_condition}."
            block_reason = BlockReason("filtered", reason) if unmet_condition else None
            for agent_id, cursor in self._subscribers[entry]:
                # One matching filter is sufficient.
                if cursor < event.number and (
                    agent_id not in block_reasons or block_reason is None
                ):
                    block_reasons[agent_id] = block_reason
        return ((event, agent_id, block_reason) for agent_id, block_reason in block_reasons.items())

    def _list_filters(self, type: str) -> list[tuple[str, EventFilter]]:
        return [
            (entry, event_filter)
            for entry, event_filter in self._filters.items()
            if event_filter.matches_type(type)
        ]


def _build_trigger(event: Event, agent: Agent, block_reason: BlockReason | None) -> Trigger:
    return Trigger(
        agent,
        TRIGGER_KINDS_BY_SOURCE.get(event.source, TriggerKind.EVENT),
        event.sender,
        event.data,
        event.subject,
        event_type=event.type,
        event_id=event.id,
        event_number=event.number,
        source_agent_id=event.agent_id,
        depth=event.depth,
        block_reason=block_reason,
    )
