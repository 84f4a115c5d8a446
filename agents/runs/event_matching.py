"""Assigns events to the waits of a locked run: the oldest event to the oldest wait that accepts it.

Starting a wait, consuming an event and firing a timeout all search the stream through this module,
so the result does not depend on which of them comes first.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from uuid import UUID

from django.db.models import QuerySet

from agents import queries
from agents.event_filters import EventFilter
from agents.models import EventDelivery, Run, Wait, WaitKind
from agents.models.runs import LARGE_RUN_FIELDS, MAX_CHAIN_DEPTH
from common.db.bulk import insert_rows, update_rows
from common.db.statements import execute_statement
from content.models import Event

CONDITION_PAGE_SIZE = 20

type EventNumbers = dict[Wait, int]
"""The number of the event that was delivered to each wait."""


def get_stream_heads(project_ids: set[UUID]) -> dict[UUID, int]:
    rows = execute_statement(queries.SELECT_STREAM_HEADS, project_ids=list(project_ids))
    return dict.fromkeys(project_ids, 0) | dict(rows)


def deliver_to_new_wait(run: Run, wait: Wait) -> tuple[Event | None, EventNumbers]:
    """Deliver an event that is already in the stream to the unsaved `wait`, if there is one.

    Return it with the deliveries to older waits that had priority, which the caller must resolve.
    """
    execute_statement(queries.LOCK_EVENT_WAITS_SHARED, key=_get_lock_key(run.project_id))
    # Each earlier event that matches this filter was delivered before the latest one.
    [(last_number,)] = execute_statement(
        queries.SELECT_LAST_DELIVERED_NUMBER, run_id=run.id, filter_digest=wait.filter_digest
    )
    wait.event_cursor = max(run.event_cursor or 0, last_number)
    head = get_stream_heads({run.project_id})[run.project_id]
    matcher = _Matcher(run, head, list(_list_open_waits([run.id])))
    event = matcher.deliver_event(wait)
    matcher.delivered_numbers.pop(wait, None)
    return event, matcher.delivered_numbers


def deliver_to_waits(waits: Collection[Wait]) -> EventNumbers:
    """Deliver events to the unresolved event waits among `waits`, which the caller must resolve."""
    selected_ids, waits_by_run = {wait.id for wait in waits}, defaultdict[UUID, list[Wait]](list)
    for wait in _list_open_waits({wait.run_id for wait in waits}):
        waits_by_run[wait.run_id].append(wait)
    runs = list(Run.objects.filter(id__in=waits_by_run).defer(*LARGE_RUN_FIELDS))
    heads = get_stream_heads({run.project_id for run in runs}) if runs else {}
    delivered_numbers, unmatched_waits = dict[Wait, int](), []
    for run in runs:
        matcher = _Matcher(run, heads[run.project_id], waits_by_run[run.id])
        for wait in waits_by_run[run.id]:
            if wait.id in selected_ids and not matcher.deliver_event(wait):
                unmatched_waits.append(wait)
        delivered_numbers |= matcher.delivered_numbers
    update_rows(unmatched_waits, "event_cursor")
    return delivered_numbers


def await_starting_waits(project_id: UUID) -> None:
    """Block until the project's waits that are being created have committed.

    Afterward, each wait is either visible to the caller, or will itself find the events that the
    caller has read. Call this outside a transaction, so that the lock is released immediately.
    """
    execute_statement(queries.LOCK_EVENT_WAITS, key=_get_lock_key(project_id))


def copy_event_deliveries(run: Run, fork: Run) -> None:
    """Mark the events that the copied steps of `fork` received as delivered to it.

    The copies have no `filter_digest`, because an earlier event may be available again.
    """
    copied_paths = fork.steps.filter(call__isnull=False).values("call_path")
    rows = run.event_deliveries.filter(call_path__in=copied_paths)
    insert_rows(
        [
            EventDelivery(run=fork, event_id=event_id, event_number=number, call_path=call_path)
            for event_id, number, call_path in rows.values_list(
                "event_id", "event_number", "call_path"
            )
        ]
    )


class _Matcher:
    """Searches the stream for the waits of `run`. `open_waits` must be in creation order."""

    def __init__(self, run: Run, head: int, open_waits: list[Wait]) -> None:
        self.delivered_numbers: EventNumbers = {}
        self._run, self._head = run, head
        self._unsearched_waits = {wait.id: wait for wait in open_waits}

    def deliver_event(self, wait: Wait) -> Event | None:
        """Record and return the delivery to `wait`, or advance its cursor and return None."""
        self._unsearched_waits.pop(wait.id, None)
        while event := next(self._iter_available_events(wait), None):
            older_wait = self._get_older_recipient(wait, event)
            if older_wait is None:
                self._record_delivery(wait, event)
                return event
            self.deliver_event(older_wait)
        wait.event_cursor = max(wait.event_cursor, self._head)
        return None

    def _get_older_recipient(self, wait: Wait, event: Event) -> Wait | None:
        for other in self._unsearched_waits.values():
            if other.created_at < wait.created_at and other.accepts_event(event):
                return other
        return None

    def _iter_available_events(self, wait: Wait) -> Iterator[Event]:
        """Yield the events that `wait` accepts and that the run has not received, oldest first."""
        run, event_filter, cursor = self._run, wait.parsed_filter, wait.event_cursor
        if cursor >= self._head:
            return
        has_subject = wait.event_subject is not None
        query = queries.SELECT_EVENTS_BY_SUBJECT if has_subject else queries.SELECT_EVENTS_BY_TYPE
        types = _list_event_types(run.project_id, event_filter)
        page_size = CONDITION_PAGE_SIZE if event_filter.conditions else 1
        while rows := query.fetch_rows(
            project_id=run.project_id,
            types=types,
            subject=wait.event_subject,
            cursor=cursor,
            head=self._head,
            max_depth=MAX_CHAIN_DEPTH,
            run_id=run.id,
            agent_id=run.agent_id,
            origin_id=run.origin_id or run.id,
            page_size=page_size,
        ):
            for (event,) in rows:
                if wait.accepts_event(event):
                    yield event
                elif wait.is_timed_out_at(event.created_at):
                    return
                cursor = event.number

    def _record_delivery(self, wait: Wait, event: Event) -> None:
        delivery = EventDelivery(
            run=self._run,
            event_id=event.id,
            event_number=event.number,
            call_path=wait.call_path,
            filter_digest=wait.filter_digest,
        )
        insert_rows([delivery])
        self.delivered_numbers[wait] = event.number
        if event.depth > self._run.depth:
            Run.objects.filter(id=self._run.id, depth__lt=event.depth).update(depth=event.depth)


def _list_open_waits(run_ids: Collection[UUID]) -> QuerySet[Wait]:
    waits = Wait.objects.filter(run__in=run_ids, kind=WaitKind.EVENT, resolved_at=None)
    return waits.order_by("created_at")


def _list_event_types(project_id: UUID, event_filter: EventFilter) -> list[str]:
    prefix, wildcard, _ = event_filter.pattern.partition("*")
    if not wildcard:
        return [prefix]
    rows = execute_statement(queries.SELECT_EVENT_TYPES, project_id=project_id, prefix=prefix)
    return [type for (type,) in rows if event_filter.matches_type(type)]


def _get_lock_key(project_id: UUID) -> int:
    return project_id.int >> 65
