"""The event consumer's first stage: resolves the waits that a batch of events satisfies.

It is idempotent, and commits before the consumer's cursor advances.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from uuid import UUID

from django.db import transaction

from agents import queries
from agents.event_filters import list_index_keys
from agents.models import Wait
from agents.runs.event_matching import await_starting_waits, deliver_to_waits
from agents.runs.transitions import lock_runs
from agents.runs.waits import resolve_waits
from common.db.statements import execute_statement
from content.models import Event

WAIT_BATCH_SIZE = 1000


def resolve_event_waits(project_id: UUID, events: Sequence[Event]) -> bool:
    """Process one batch of the waits that accept any of `events`. Return True if more may remain.

    Each processed wait is resolved, or its cursor passes `events`, so it is not selected again.
    """
    await_starting_waits(project_id)
    if waits := list(islice(_iter_accepting_waits(project_id, events), WAIT_BATCH_SIZE)):
        with transaction.atomic():
            lock_runs({wait.run_id for wait in waits})
            resolve_waits(deliver_to_waits(waits))
    return len(waits) == WAIT_BATCH_SIZE


def _iter_accepting_waits(project_id: UUID, events: Sequence[Event]) -> Iterator[Wait]:
    keys_by_type = {
        type: list_index_keys(project_id, type) for type in {event.type for event in events}
    }
    all_keys = list(set().union(*keys_by_type.values()))
    used_keys = {key for (key,) in execute_statement(queries.SELECT_USED_WAIT_KEYS, keys=all_keys)}
    if not used_keys:
        return
    indexed_events = defaultdict[tuple[str, str | None], list[Event]](list)
    for event in events:
        for key in used_keys & keys_by_type[event.type]:
            indexed_events[key, None].append(event)
            indexed_events[key, event.subject].append(event)
    subject_pairs = [pair for pair in indexed_events if pair[1] is not None]
    for id, run_id, event_filter, cursor, wake_at, key, subject in execute_statement(
        queries.SELECT_EVENT_WAITS,
        any_subject_keys=list(used_keys),
        keys=[key for key, _ in subject_pairs],
        subjects=[subject for _, subject in subject_pairs],
    ):
        wait = Wait(
            id=id, run_id=run_id, event_filter=event_filter, event_cursor=cursor, wake_at=wake_at
        )
        if any(map(wait.accepts_event, indexed_events[key, subject])):
            yield wait
