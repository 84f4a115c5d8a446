"""Removes old journals, files, decisions and events according to the retention settings.

Each `remove_` function processes one batch and returns the number of items removed, or None if
there were no candidates. This module never modifies billing records or the audit trail.
"""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db import connection, transaction
from django.db.models import (
    Case,
    Exists,
    F,
    OuterRef,
    Q,
    QuerySet,
    Subquery,
    TextField,
    Value,
    When,
)
from django.db.models.functions import Coalesce
from django.utils import timezone

from agents.models import Attempt, Decision, EventDelivery, Interrupt, Run, Schedule, Status, Step
from agents.models.runs import HAS_JOURNAL, MAY_HAVE_FILES, NONTERMINAL_STATUSES
from common.models import BlobReference
from common.storage.blobs import release_blob_references
from content.models import Event

RUNS_PER_BATCH = 100
STEPS_PER_BATCH = 2000
"""A run with more steps forms its own batch, so that a journal is never partially removed."""
ROWS_PER_BATCH = 500
DEDUPLICATION_WINDOW = timedelta(days=7)
"""The minimum period during which a repeated webhook delivery is detected as a duplicate."""
RETENTION_LOCK_SQL = "SELECT pg_advisory_xact_lock(hashtextextended('retention', 0))"

HAS_FILES = ~Q(checkpoint=None) | Exists(
    Step.objects.filter(run=OuterRef("id")).exclude(checkpoint=None)
)


def list_runs_with_old_journals(cutoff: datetime) -> QuerySet[Run]:
    return _list_old_runs(cutoff).filter(HAS_JOURNAL)


def list_runs_with_old_files(cutoff: datetime) -> QuerySet[Run]:
    return _list_old_runs(cutoff).filter(MAY_HAVE_FILES, HAS_FILES)


def list_old_decisions(cutoff: datetime) -> QuerySet[Decision]:
    """Return the decisions created before `cutoff` that can be deleted.

    A retry's decision is kept until the skipped decision is deleted, which prevents a second retry.
    """
    latest_schedule = Schedule.objects.filter(
        agent=OuterRef("agent"), last_fire_time=OuterRef("fire_time")
    )
    return Decision.objects.filter(
        Q(run=None) | Q(run__finished_at__lt=cutoff),
        ~Exists(latest_schedule),
        *_build_no_derived_run_filters("run"),
        created_at__lt=cutoff,
        retry_of=None,
    )


def list_old_events(cutoff: datetime) -> list[QuerySet[Event]]:
    """Return two querysets of expired events: without a `delivery_key`, and with one.

    Each queryset uses its own index. An event is kept while an unfinished run could wait for it.
    """
    possible_recipients = Run.with_replays.filter(
        project=OuterRef("project"),
        status__in=NONTERMINAL_STATUSES,
        event_cursor__lt=OuterRef("number"),
    )
    decided_events = Event.objects.filter(
        ~Exists(possible_recipients), number__lte=F("project__consumer__cursor")
    )
    deduplication_cutoff = min(cutoff, timezone.now() - DEDUPLICATION_WINDOW)
    return [
        decided_events.filter(created_at__lt=cutoff, delivery_key=""),
        decided_events.filter(created_at__lt=deduplication_cutoff).exclude(delivery_key=""),
    ]


@transaction.atomic
def remove_journals(cutoff: datetime) -> int | None:
    if not (ids := _lock_batch(list_runs_with_old_journals(cutoff))):
        return None
    now, runs = timezone.now(), _list_runs_with_replays(ids)
    all_ids = list(runs.values_list("id", flat=True))
    Interrupt.objects.filter(run__in=ids).delete()
    EventDelivery.objects.filter(run__in=ids).delete()
    with connection.cursor() as cursor:
        # Raw SQL, because Django would load each step to cascade to its interrupt.
        cursor.execute("DELETE FROM agents_step WHERE run_id = ANY(%s)", [ids])
    Attempt.objects.filter(run__in=all_ids).exclude(activities=None).update(activities=None)
    runs.update(
        journal_removed_at=now,
        files_removed_at=Coalesce("files_removed_at", Value(now)),
        # An error message can quote any of the run's input or output.
        reason=Case(
            When(~Q(status=Status.FAILED), then="reason"),
            default=Value(""),
            output_field=TextField(),
        ),
        input=None,
        result=None,
        log="",
        traceback="",
    )
    _delete_final_checkpoints(ids)
    _remove_trigger_inputs(ids)
    return len(ids)


@transaction.atomic
def remove_files(cutoff: datetime) -> int | None:
    """Remove the checkpoints of one batch of runs. A run that had no files remains replayable."""
    if not (ids := _lock_batch(_list_old_runs(cutoff).filter(MAY_HAVE_FILES))):
        return None
    runs = Run.objects.filter(id__in=ids)
    removed_count = runs.filter(HAS_FILES).update(files_removed_at=timezone.now())
    runs.filter(files_removed_at=None).update(has_no_files=True)
    Step.objects.filter(run__in=ids).exclude(checkpoint=None).update(checkpoint=None)
    _delete_final_checkpoints(ids)
    return removed_count


@transaction.atomic
def remove_decisions(cutoff: datetime) -> int | None:
    _acquire_retention_lock()
    oldest_rows = list_old_decisions(cutoff).order_by("created_at")[:ROWS_PER_BATCH]
    run_ids_by_decision = dict(oldest_rows.values_list("id", "run"))
    run_ids = set(
        _lock_runs(_list_old_runs(cutoff), set(filter(None, run_ids_by_decision.values())))
    )
    if not (
        ids := [id for id, run_id in run_ids_by_decision.items() if not run_id or run_id in run_ids]
    ):
        return None
    # A fork's program receives the triggers of its origin, never the fork request itself.
    affected_runs = Run.with_replays.filter(Q(id__in=run_ids, origin=None) | Q(origin__in=run_ids))
    affected_runs.filter(triggers_removed_at=None).update(triggers_removed_at=timezone.now())
    Decision.objects.filter(retry_of__in=ids).update(retry_of=None)
    return Decision.objects.filter(id__in=ids).only("id").delete()[0]


def remove_events(cutoff: datetime) -> int | None:
    return (
        sum(delete_oldest_batch(events, "created_at") for events in list_old_events(cutoff)) or None
    )


def delete_oldest_batch(rows: QuerySet[Any], order_field: str) -> int:
    keys = list(rows.order_by(order_field).values_list("pk", flat=True)[:ROWS_PER_BATCH])
    return rows.filter(pk__in=keys).delete()[0] if keys else 0


def _list_old_runs(cutoff: datetime) -> QuerySet[Run]:
    """Exclude a child whose result has not been copied to its parent."""
    runs = Run.objects.filter(finished_at__lt=cutoff, needs_propagation=False)
    return runs.filter(*_build_no_derived_run_filters("id"))


def _build_no_derived_run_filters(run_field: str) -> list[Q]:
    """Return filters that require no nonterminal fork or replay of the run in `run_field`."""
    nonterminal_runs = Run.with_replays.filter(status__in=NONTERMINAL_STATUSES)
    relations = ("origin", "forked_from", "replay_of")
    return [
        ~Q(Exists(nonterminal_runs.filter(**{relation: OuterRef(run_field)})))
        for relation in relations
    ]


def _list_runs_with_replays(ids: list[UUID]) -> QuerySet[Run]:
    return Run.with_replays.filter(Q(id__in=ids) | Q(replay_of__in=ids))


def _acquire_retention_lock() -> None:
    with connection.cursor() as cursor:
        cursor.execute(RETENTION_LOCK_SQL)


def _lock_batch(candidates: QuerySet[Run]) -> list[UUID]:
    _acquire_retention_lock()
    last_position = (
        Step.objects.filter(run=OuterRef("id")).order_by("-position").values("position")[:1]
    )
    oldest_rows = candidates.order_by("finished_at").values_list("id", Subquery(last_position))[
        :RUNS_PER_BATCH
    ]
    ids, step_count = list[UUID](), 0
    for id, position in oldest_rows:
        step_count += position or 0
        if ids and step_count > STEPS_PER_BATCH:
            break
        ids.append(id)
    return _lock_runs(candidates, ids)


def _lock_runs(candidates: QuerySet[Run], ids: Collection[UUID]) -> list[UUID]:
    """Lock the runs in `ids`, skipping pinned ones, and return those still in `candidates`.

    The second query detects a fork that committed just before the lock was acquired.
    """
    lockable_runs = Run.objects.filter(id__in=ids).select_for_update(skip_locked=True)
    locked_ids = list(lockable_runs.values_list("id", flat=True))
    return list(candidates.filter(id__in=locked_ids).values_list("id", flat=True))


def _delete_final_checkpoints(ids: list[UUID]) -> None:
    runs = _list_runs_with_replays(ids)
    runs.exclude(checkpoint=None).update(checkpoint=None)
    release_blob_references(
        BlobReference.objects.filter(owner_id__in=list(runs.values_list("id", flat=True)))
    )


def _remove_trigger_inputs(ids: list[UUID]) -> None:
    """Clear the copies of run input in decisions, once no remaining journal requires them."""
    pairs = Run.objects.filter(id__in=ids).values_list("id", "origin")
    origins = Run.objects.filter(id__in={origin or id for id, origin in pairs})
    forks = Run.objects.filter(origin=OuterRef("id"), journal_removed_at=None)
    unreferenced_origins = origins.exclude(journal_removed_at=None).exclude(Exists(forks))
    Decision.objects.filter(run__in=unreferenced_origins).exclude(input=None).update(input=None)
