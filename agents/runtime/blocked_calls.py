"""The calls of one attempt that are blocked on a wait."""

import time
from collections import defaultdict
from datetime import timedelta
from functools import cached_property
from uuid import UUID

from django.utils import timezone

from agents.models import Run, Step, Wait, WaitKind
from agents.runs.waits import resolve_due_timers
from agents.runtime.exceptions import DivergenceError
from agents.runtime.journal import compute_call_digest
from sandbox import Call

POLL_SECONDS = 0.2
MAX_IN_CONTAINER_WAIT = timedelta(seconds=3)
"""A run whose next timer is due within this time keeps its container."""


class BlockedCalls:
    def __init__(self, run: Run) -> None:
        self.has_waited = run.attempt_count > 1
        """False if the run cannot have a wait or an interrupt, which saves the queries for them."""
        self._run = run
        self._waits: dict[UUID, Wait] = {}
        self._paths_by_wait: dict[UUID, list[str]] = defaultdict(list)
        self._polled_at = time.monotonic()

    def __bool__(self) -> bool:
        return bool(self._waits)

    @property
    def waits(self) -> list[Wait]:
        return list(self._waits.values())

    @property
    def seconds_until_poll(self) -> float | None:
        """The time until `poll_waits` could unblock a call, or None if no call is blocked."""
        if not self._waits:
            return None
        seconds = self._polled_at + POLL_SECONDS - time.monotonic()
        if (delay := self._get_next_timer_delay()) is not None:
            seconds = min(seconds, delay.total_seconds())
        return max(seconds, 0)

    @property
    def has_imminent_timer(self) -> bool:
        delay = self._get_next_timer_delay()
        return delay is not None and delay <= MAX_IN_CONTAINER_WAIT

    @property
    def has_child(self) -> bool:
        return any(wait.kind == WaitKind.CHILD for wait in self._waits.values())

    def add_call(self, path: str, wait: Wait) -> None:
        self.has_waited = True
        self._waits[wait.id] = wait
        self._paths_by_wait[wait.id].append(path)

    def restore_waits(self, calls: list[Call], position: int) -> set[str]:
        """Block those of `calls` that an earlier attempt left waiting, and return their paths.

        Call this for every turn, because thread timing can delay a call past the first new turn.
        `position` is the journal's length.
        """
        digests = {
            call.path: compute_call_digest(call)
            for call in calls
            if call.path in self._earlier_paths
        }
        waits = list(self._run.waits.filter(call_path__in=digests)) if digests else []
        if any(wait.digest != digests[wait.call_path] for wait in waits):
            raise DivergenceError(position, "the call that the run was waiting on has changed")
        open_waits = [wait for wait in waits if not wait.resolved_at]
        for wait in open_waits:
            self.add_call(wait.call_path, wait)
        return {wait.call_path for wait in open_waits}

    def get_resolved(self, step: Step, kind: WaitKind) -> Wait | None:
        """Return the resolved wait of `step`, if any, and backdate `step` to the wait's start."""
        if not self.has_waited:
            return None
        waits = self._run.waits.filter(call_path=step.call_path, kind=kind)
        if wait := waits.exclude(resolved_at=None).first():
            step.started_at = wait.created_at
        return wait

    def poll_waits(self) -> list[str]:
        """Unblock the calls whose waits are resolved, and return their paths."""
        self._polled_at = time.monotonic()
        if (delay := self._get_next_timer_delay()) is not None and delay <= timedelta():
            resolve_due_timers(self._run.waits.all())
        return [path for wait_id in self.list_resolved_ids() for path in self._remove_wait(wait_id)]

    def list_resolved_ids(self) -> list[UUID]:
        resolved_waits = Wait.objects.filter(id__in=self._waits).exclude(resolved_at=None)
        return list(resolved_waits.order_by("resolved_at").values_list("id", flat=True))

    @cached_property
    def _earlier_paths(self) -> set[str]:
        """The call paths that had a wait before this attempt's first new step."""
        return set(self._run.waits.values_list("call_path", flat=True) if self.has_waited else ())

    def _remove_wait(self, wait_id: UUID) -> list[str]:
        del self._waits[wait_id]
        return self._paths_by_wait.pop(wait_id)

    def _get_next_timer_delay(self) -> timedelta | None:
        wake_times = [wait.wake_at for wait in self._waits.values() if wait.wake_at]
        return min(wake_times) - timezone.now() if wake_times else None
