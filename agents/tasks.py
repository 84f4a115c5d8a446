"""Celery tasks and signal handlers. Messages are only wake-ups: the work is stored in Postgres."""

import gc
import logging
import resource
from collections.abc import Callable
from typing import Any

from celery import shared_task, signals
from django.db import connection

from agents.controls.enforcement import (
    cancel_archived_queues,
    halt_blocked_runs,
    halt_runs_past_sandbox_hours,
)
from agents.controls.kill_switches import requeue_restored_runs
from agents.models import ProcessKind
from agents.retention.pruning import Pruner
from agents.runs.attempts import recover_stalled_runs, wake_idle_workers
from agents.runs.children import halt_children_past_monthly_limits, propagate_run_ends
from agents.runs.interrupt_emails import send_interrupt_emails
from agents.runs.interrupts import escalate_interrupts, expire_runs
from agents.runs.permits import grant_all_permits
from agents.runs.presence import ConsumerWatchdog, Presence, delete_dead_processes
from agents.runs.restore_hold import get_restore_hold
from agents.runs.schedule_alerts import send_schedule_alerts
from agents.runs.semaphores import repair_semaphores
from agents.runs.waits import resolve_due_timers
from agents.runtime.worker import Worker
from agents.triggers.schedules import fire_due_schedules
from agents.triggers.subscriptions import consume_events
from common.api.idempotency_retention import delete_expired_idempotency_records
from common.backlog import Backlog
from common.due_mail import delete_old_mail_deliveries
from notifications.actions.deliveries import delete_old_deliveries, start_deliveries
from notifications.actions.spend_emails import send_notice_emails

log = logging.getLogger(__name__)

_worker: Worker | None = None
_presence: Presence | None = None
_schedule_backlog, _event_backlog = Backlog(fire_due_schedules), Backlog(consume_events)
_timer_backlog = Backlog(resolve_due_timers)
_propagation_backlog = Backlog(propagate_run_ends)
_pruner = Pruner()
_watchdog = ConsumerWatchdog()
_mail_backlog = Backlog(lambda: _run_jobs(send_interrupt_emails, send_schedule_alerts))


@shared_task(name="agents.work")
def execute_queued_runs() -> None:
    assert _worker
    _run_jobs(_worker.execute_due_runs)


@shared_task(name="agents.tick")
def process_tick() -> None:
    """Process the runs, timers, schedules and events that are due. Runs every second."""
    _run_jobs(
        requeue_restored_runs,
        expire_runs,
        halt_runs_past_sandbox_hours,
        escalate_interrupts,
        _timer_backlog.drain_jobs,
        _propagation_backlog.drain_jobs,
        grant_all_permits,
        wake_idle_workers,
        _schedule_backlog.drain_jobs,
        _event_backlog.drain_jobs,
    )


@shared_task(name="agents.consume")
def drain_event_backlog() -> None:
    """Process pending events. This task is sent as soon as an event commits."""
    _run_jobs(_event_backlog.drain_jobs)


@shared_task(name="agents.sweep")
def run_sweep() -> None:
    """Recover from crashes and delete stale rows. Runs every few seconds."""
    _run_jobs(
        requeue_restored_runs,
        _recover_stalled_runs,
        halt_blocked_runs,
        halt_children_past_monthly_limits,
        repair_semaphores,
        cancel_archived_queues,
        delete_dead_processes,
        delete_old_deliveries,
        delete_expired_idempotency_records,
        delete_old_mail_deliveries,
    )


@shared_task(name="agents.deliver")
def deliver_notifications() -> None:
    """Send due notifications and email, using at most one thread for email.

    This is separate from the tick task, because a mail server can be slow.
    """
    _deliver_unless_restore_hold(start_deliveries, _mail_backlog.drain_jobs)


@shared_task(name="billing.deliver")
def deliver_spend_notices() -> None:
    """Send due spend notices. Defined here, because `billing` cannot import the restore hold."""
    _deliver_unless_restore_hold(send_notice_emails)


@shared_task(name="agents.prune")
def start_pruning() -> None:
    """Start the pruner thread and return immediately. Runs every minute."""
    _run_jobs(_pruner.start)


def _recover_stalled_runs() -> None:
    recover_stalled_runs(lambda: _presence is None or _presence.can_detect_stalls)


def _deliver_unless_restore_hold(*jobs: Callable[[], object]) -> None:
    def run_delivery_jobs() -> None:
        if not get_restore_hold():
            _run_jobs(*jobs)

    _run_jobs(run_delivery_jobs)


def _run_jobs(*jobs: Callable[[], object]) -> None:
    """Call each of `jobs`, logging exceptions so that one failure does not block the others.

    Exceptions must not propagate, because Celery would log their unredacted messages.
    """
    for job in jobs:
        try:
            job()
        except Exception:
            log.exception("%s failed.", job.__name__)
            connection.close()


@signals.celeryd_after_setup.connect
def start_worker(instance: Any, **_: Any) -> None:
    global _worker
    # Otherwise the garbage collector would rescan every module's objects in each burst of work.
    gc.freeze()
    gc.set_threshold(50_000)
    if "runs" not in instance.app.amqp.queues.consume_from:
        _start_heartbeat(ProcessKind.CONTROL, _watchdog.get_status)
        return
    # Each run has a socket to its container, and another to its model.
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 65536), hard_limit))
    _worker = Worker()
    _worker.start()


@signals.task_prerun.connect
def record_message(**_: Any) -> None:
    _watchdog.reset_timer()


@signals.beat_init.connect
def start_scheduler(**_: Any) -> None:
    _start_heartbeat(ProcessKind.SCHEDULER)


@signals.worker_shutting_down.connect
def drain_worker(**_: Any) -> None:
    _timer_backlog.close()
    _propagation_backlog.close()
    _schedule_backlog.close()
    _event_backlog.close()
    _pruner.close()
    if _worker:
        _worker.start_draining()


@signals.worker_shutdown.connect
def close_worker(**_: Any) -> None:
    if _worker:
        _run_jobs(_worker.close)
    if _presence:
        _run_jobs(_presence.stop)


def _start_heartbeat(kind: ProcessKind, on_heartbeat: Callable[[], dict[str, Any]] = dict) -> None:
    global _presence
    _presence = Presence(kind, on_heartbeat)
    _presence.start()
