"""The run worker process: its warm pool, its attempts and its background threads."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import connection
from django.utils import timezone

from agents.models import ProcessKind
from agents.runs.attempts import Claim, claim_run
from agents.runs.heartbeats import update_activities, update_heartbeats
from agents.runs.logs import save_logs
from agents.runs.presence import Presence, list_live_processes, start_periodic_thread
from agents.runs.wakeups import get_stop_channel
from agents.runtime.activity import serialize_activities
from agents.runtime.exceptions import AttemptClosedError, WorkerShutdownError
from agents.runtime.execution import Execution
from agents.runtime.host_memory import describe_memory_shortage
from agents.runtime.profiles import get_default_profile
from billing.reservations import update_streamed_tokens
from common.logs import bind_run_to_logs
from common.probes import check_disk
from common.redis import get_redis
from sandbox import Engine, EngineError, Pool

log = logging.getLogger(__name__)

PROMPT_LOOP = Path(__file__).with_name("prompt_loop.py").read_text()
DEADLINE_CHECK_SECONDS = 0.1
PUBLISH_SECONDS = 0.2
LOG_PUBLISH_SECONDS = 0.5
ENGINE_CHECK_SECONDS = 1
SHARED_THREAD_RATIO = 0.9
"""The other threads are reserved for organizations with no active run, to prevent starvation."""


class Worker:
    def __init__(self, prompt_loop: str = PROMPT_LOOP) -> None:
        self.prompt_loop = prompt_loop
        self.last_error = ""
        """The error from the last engine check. While it is set, the worker claims no runs."""
        self._presence = Presence(ProcessKind.WORKER, self._record_heartbeat)
        self._engine = Engine(settings.INSTALLATION)
        self._profile = get_default_profile()
        self._pool = Pool(self._engine, str(self._presence.id), self._profile, settings.POOL_SIZE)
        self._executions: dict[UUID, Execution] = {}
        self._published: dict[UUID, object] = {}
        self._shared_threads = threading.Semaphore(
            max(1, int(settings.WORKER_THREADS * SHARED_THREAD_RATIO))
        )
        self._draining = threading.Event()
        self._drain_deadline: float | None = None
        self._closed = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        self.check_engine()
        self._presence.start()
        jobs = {
            self.enforce_deadlines: DEADLINE_CHECK_SECONDS,
            self.publish_activities: PUBLISH_SECONDS,
            self.publish_logs: LOG_PUBLISH_SECONDS,
            self.listen_for_stops: 1,
            self.check_engine: ENGINE_CHECK_SECONDS,
            self.sweep_containers: settings.SILENCE_SECONDS / 2,
        }
        self._threads = [
            start_periodic_thread(job, seconds, self._closed) for job, seconds in jobs.items()
        ]

    def execute_due_runs(self) -> None:
        """Claim and execute due runs sequentially until none remain."""
        try:
            while not self._get_unavailable_reason():
                with self._acquire_thread_permit() as reserved_only:
                    claim = claim_run(
                        self._presence.id, self.prompt_loop, is_near_capacity=reserved_only
                    )
                    if not claim:
                        return
                    with bind_run_to_logs(claim.run.id):
                        self._execute_claim(claim)
        finally:
            connection.close()

    def start_draining(self) -> None:
        """Stop claiming runs. Requeue each at its next step, or after HANDOVER_SECONDS."""
        self._drain_deadline = self._drain_deadline or time.monotonic() + settings.HANDOVER_SECONDS
        self._draining.set()

    def close(self) -> None:
        self._closed.set()
        self._pool.close()
        for thread in self._threads:
            thread.join()
        with suppress(EngineError):
            for container in self._engine.list_containers():
                if container.owner == str(self._presence.id):
                    self._engine.remove_container(container.id)
        self._presence.stop()

    def enforce_deadlines(self) -> None:
        now = time.monotonic()
        for execution in self._executions.copy().values():
            if execution.deadline and now >= execution.deadline:
                execution.stop_on_timeout()
            elif self._drain_deadline and now >= self._drain_deadline:
                execution.stop(WorkerShutdownError())

    def publish_activities(self) -> None:
        """Publish the steps older than PUBLISH_SECONDS, and record their streamed token counts."""
        published_states: dict[UUID, object] = {}
        activities, streamed_tokens = {}, dict[int, int]()
        cutoff = time.monotonic() - PUBLISH_SECONDS
        for attempt_id, execution in self._executions.copy().items():
            slow_steps = [each for each in execution.activities if each.created_at <= cutoff]
            published_states[attempt_id] = [
                (each.created_at, each.has_started, each.output.length) for each in slow_steps
            ] or None
            if published_states[attempt_id] != self._published.get(attempt_id):
                activities[attempt_id] = serialize_activities(slow_steps)
                streamed_tokens |= {
                    each.reservation_id: each.streamed_tokens
                    for each in slow_steps
                    if each.reservation_id
                }
        if activities:
            update_streamed_tokens(streamed_tokens)
            for attempt_id in update_activities(activities):
                published_states[attempt_id] = self._published.get(attempt_id)
            connection.close()
        self._published = published_states

    def publish_logs(self) -> None:
        run_logs = filter(
            None, (execution.run_log for execution in self._executions.copy().values())
        )
        snapshots = {
            run_log: snapshot
            for run_log in run_logs
            if (snapshot := run_log.get_unsaved_snapshot())
        }
        if snapshots:
            saved_run_ids = save_logs(list(snapshots.values()))
            connection.close()
            for run_log, snapshot in snapshots.items():
                if snapshot.run_id in saved_run_ids:
                    run_log.mark_saved(snapshot)

    def listen_for_stops(self) -> None:
        with get_redis().pubsub(ignore_subscribe_messages=True) as subscription:
            subscription.subscribe(get_stop_channel())
            while not self._closed.is_set():
                if message := subscription.get_message(timeout=0.2):
                    self._abort_attempt(UUID(message["data"]))

    def check_engine(self) -> None:
        try:
            self._engine.check_availability(self._profile)
        except EngineError as error:
            if not self.last_error:
                log.error("This worker is unavailable. %s", error)
            self.last_error = str(error)
        else:
            self.last_error = ""

    def sweep_containers(self) -> None:
        """Remove this installation's containers that no live worker is using."""
        if self.last_error:
            return
        cutoff = timezone.now() - timedelta(seconds=settings.SILENCE_SECONDS)
        containers = self._engine.list_containers()
        in_use = self._pool.list_container_ids()
        other_process_ids = (
            list_live_processes().exclude(id=self._presence.id).values_list("id", flat=True)
        )
        live_owner_ids = set(map(str, other_process_ids))
        connection.close()
        if not self._presence.can_detect_stalls:
            return
        for container in containers:
            is_orphaned = container.id not in in_use and container.owner not in live_owner_ids
            if is_orphaned and container.created < cutoff:
                self._engine.remove_container(container.id)

    @contextmanager
    def _acquire_thread_permit(self) -> Iterator[bool]:
        """Acquire a shared permit if one is free. Yield True if only reserved threads remain."""
        has_shared_permit = self._shared_threads.acquire(blocking=False)
        try:
            yield not has_shared_permit
        finally:
            if has_shared_permit:
                self._shared_threads.release()

    def _execute_claim(self, claim: Claim) -> None:
        execution = Execution(claim, self._pool, self._draining)
        self._executions[claim.attempt.id] = execution
        try:
            execution.execute_attempt()
        finally:
            del self._executions[claim.attempt.id]
        if execution.engine_failed:
            self.check_engine()

    def _record_heartbeat(self) -> dict[str, Any]:
        for attempt_id in update_heartbeats(self._executions.copy()):
            self._abort_attempt(attempt_id)
        return {
            "thread_count": settings.WORKER_THREADS,
            "busy_thread_count": len(self._executions),
            "last_error": self._get_unavailable_reason(),
        }

    def _get_unavailable_reason(self) -> str:
        """Return why this worker claims no runs, or an empty string."""
        if self._draining.is_set():
            return "The worker is shutting down."
        # On a full disk, every attempt would fail to save its files until the run failed
        # permanently.
        if outage := check_disk():
            return outage.summary
        return self.last_error or describe_memory_shortage()

    def _abort_attempt(self, attempt_id: UUID) -> None:
        if execution := self._executions.get(attempt_id):
            execution.stop(AttemptClosedError())
