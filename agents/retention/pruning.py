"""Periodic batched deletion of expired data. See docs/retention.md."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.conf import settings
from django.contrib.sessions.models import Session
from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone

from accounts.models import SignInLink
from agents.retention import expiry as retention
from agents.retention.blob_references import release_orphaned_references
from common.errors import ConflictError
from common.storage import garbage_collection

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CleanupTask:
    name: str
    run_batch: Callable[[], int | None]
    """Returns the number of items removed, or None when no work remains."""
    count_due: Callable[[], int] | None = None
    """None if the task only prepares for another task, and so has no count to report."""


@dataclass
class PruneReport:
    counts: dict[str, int] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def count_due_items() -> PruneReport:
    return PruneReport(
        {task.name: task.count_due() for task in _list_cleanup_tasks() if task.count_due}
    )


def prune_expired_data(
    throttle: Callable[[float], bool] = lambda batch_seconds: False,
) -> PruneReport:
    """Run the cleanup tasks round-robin, one batch at a time, until all are finished.

    A failing task does not block the others. After each batch, `throttle` is called with its
    duration in seconds, and may return True to stop.
    """
    tasks = list(_list_cleanup_tasks())
    report = PruneReport({task.name: 0 for task in tasks if task.count_due})
    while tasks:
        task, started_at = tasks.pop(0), time.monotonic()
        try:
            if (removed_count := task.run_batch()) is None:
                continue
        except ConflictError as error:
            report.problems.append(str(error))
            continue
        except Exception as error:
            log.exception("Cleanup task failed: %s.", task.name)
            report.problems.append(f"{task.name}: failed with {type(error).__name__}.")
            connection.close()
            continue
        tasks.append(task)
        if task.count_due:
            report.counts[task.name] += removed_count
        if throttle(time.monotonic() - started_at):
            break
    return report


class Pruner:
    """Prunes in a dedicated thread, so that it never occupies a thread needed by tick tasks."""

    MAX_SECONDS = 50
    """The time limit of a pass, so that one task's backlog cannot delay the others' next pass."""

    def __init__(self) -> None:
        self._running_lock = threading.Lock()
        self._closed = threading.Event()
        self._logged_errors: list[str] = []

    def start(self) -> threading.Thread | None:
        if self._closed.is_set() or not self._running_lock.acquire(blocking=False):
            return None
        thread = threading.Thread(target=self._run_pass, name="pruner", daemon=True)
        thread.start()
        return thread

    def close(self) -> None:
        self._closed.set()

    def _run_pass(self) -> None:
        try:
            report = prune_expired_data(
                partial(self._throttle_batch, time.monotonic() + self.MAX_SECONDS)
            )
            if counts := [f"{name}: {count:,}" for name, count in report.counts.items() if count]:
                log.info("Pruned. %s.", "; ".join(counts))
            for message in set(report.problems) - set(self._logged_errors):
                log.warning("%s", message)
            self._logged_errors = report.problems
        finally:
            self._running_lock.release()
            connection.close()

    def _throttle_batch(self, deadline: float, batch_seconds: float) -> bool:
        """Sleep for `batch_seconds`, which limits pruning to a 50% duty cycle on Postgres.

        Return True if the pruner is closed or `deadline` has passed.
        """
        connection.close()
        return self._closed.wait(batch_seconds) or time.monotonic() > deadline


def _list_cleanup_tasks() -> Iterator[CleanupTask]:
    if cutoff := _compute_cutoff(settings.KEEP_JOURNALS_DAYS):
        due_runs = retention.list_runs_with_old_journals(cutoff)
        yield CleanupTask("Journals", partial(retention.remove_journals, cutoff), due_runs.count)
    if cutoff := _compute_cutoff(settings.KEEP_FILES_DAYS):
        due_runs = retention.list_runs_with_old_files(cutoff)
        yield CleanupTask("Run files", partial(retention.remove_files, cutoff), due_runs.count)
    if cutoff := _compute_cutoff(settings.KEEP_DECISIONS_DAYS):
        decisions = retention.list_old_decisions(cutoff)
        yield CleanupTask("Decisions", partial(retention.remove_decisions, cutoff), decisions.count)
    if cutoff := _compute_cutoff(settings.KEEP_EVENTS_DAYS):
        events = retention.list_old_events(cutoff)
        remove = partial(retention.remove_events, cutoff)
        yield CleanupTask("Events", remove, lambda: sum(queryset.count() for queryset in events))
    yield CleanupTask("Storage registration", garbage_collection.register_installation)
    yield CleanupTask("Stored file references", release_orphaned_references)
    yield CleanupTask(
        "Stored files",
        garbage_collection.delete_unreferenced_blobs,
        garbage_collection.list_unreferenced_blobs().count,
    )
    yield CleanupTask(
        "Temporary files",
        garbage_collection.delete_stale_temporary_files,
        lambda: len(garbage_collection.list_stale_temporary_files()),
    )
    yield _build_expiry_task("Sessions", Session.objects.all(), "expire_date")
    yield _build_expiry_task("Sign-in links", SignInLink.objects.all(), "expires_at")


def _compute_cutoff(days: int | None) -> datetime | None:
    return timezone.now() - timedelta(days=days) if days else None


def _build_expiry_task(name: str, rows: QuerySet[Any], expiry_field: str) -> CleanupTask:
    expired = rows.filter(**{f"{expiry_field}__lt": timezone.now()})
    return CleanupTask(
        name, lambda: retention.delete_oldest_batch(expired, expiry_field) or None, expired.count
    )
