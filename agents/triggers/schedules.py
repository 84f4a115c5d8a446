"""Fires the schedules that are due, and counts overdue fire times as missed."""

import json
import logging
import time
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from uuid import UUID

from django.utils import timezone

from agents.cron import Cron
from agents.models import Schedule, TriggerKind
from agents.runs.admission import Trigger, lock_admission
from agents.triggers.batches import (
    BATCH_SIZE,
    decide_with_fault_isolation,
    load_agents,
    process_round_robin,
)
from agents.triggers.synchronization import list_due_fire_times, record_missed_fire_times
from common.db.bulk import update_rows
from common.redis import build_redis_key, get_redis

log = logging.getLogger(__name__)

GRACE_PERIOD = timedelta(seconds=20)
"""A fire time more than this long before the scheduler started or restarted is missed."""
MAX_FIRE_DELAY = timedelta(minutes=10)
"""The maximum delay of a fire time that was backlogged while the scheduler was running."""
MAX_COUNTING_SECONDS = 2
"""Limits the counting of missed fire times, which must not reach the idle transaction timeout."""


def fire_due_schedules() -> bool:
    """Process one batch per organization, and return True if more may remain."""
    due_schedules = Schedule.objects.filter(next_fire_time__lte=timezone.now())
    _record_scheduler_tick()
    return process_round_robin(
        _fire_batch, due_schedules.values_list("organization", flat=True).distinct()
    )


def _record_scheduler_tick() -> datetime:
    """Record a scheduler tick, and return the start of the current period of continuous ticks."""
    redis, key, now = get_redis(), build_redis_key("ticking"), timezone.now().timestamp()
    running_since, last_tick_at = json.loads(redis.get(key) or "[0, 0]")
    if abs(now - last_tick_at) > GRACE_PERIOD.total_seconds():
        running_since = now
    redis.set(key, json.dumps([running_since, now]))
    return datetime.fromtimestamp(running_since, UTC)


def _fire_batch(organization_id: UUID) -> bool:
    with lock_admission(organization_id):
        now, deadline = timezone.now(), time.monotonic() + MAX_COUNTING_SECONDS
        earliest_fire_time = max(_record_scheduler_tick() - GRACE_PERIOD, now - MAX_FIRE_DELAY)
        due_schedules = Schedule.objects.filter(
            organization=organization_id, next_fire_time__lte=now
        )
        schedules = list(
            due_schedules.select_for_update(skip_locked=True).order_by("next_fire_time")[
                :BATCH_SIZE
            ]
        )
        agents = load_agents(schedule.agent_id for schedule in schedules)
        get_fire_times, triggers = cache(partial(_compute_fire_times, now)), []
        for schedule in schedules:
            due_fire_times, schedule.next_fire_time = get_fire_times(
                schedule.cron, schedule.next_fire_time
            )
            if (fire_time := due_fire_times[-1]) >= earliest_fire_time:
                due_fire_times, schedule.last_fire_time = due_fire_times[:-1], fire_time
                input = {"slot": fire_time.isoformat()}
                agent = agents[schedule.agent_id]
                triggers.append(
                    Trigger(agent, TriggerKind.SCHEDULE, "Schedule", input, fire_time=fire_time)
                )
            record_missed_fire_times(schedule, due_fire_times)
            if time.monotonic() > deadline:
                break
        decide_with_fault_isolation(organization_id, triggers)
        update_rows(
            schedules, "next_fire_time", "last_fire_time", "missed_count", "last_missed_fire_time"
        )
    return bool(schedules)


def _compute_fire_times(
    now: datetime, cron: Cron, first_fire_time: datetime
) -> tuple[list[datetime], datetime | None]:
    """Return the fire times from `first_fire_time` through `now`, and the next fire time."""
    try:
        return list_due_fire_times(cron, first_fire_time, now), cron.get_next_fire_time(now)
    except Exception:
        # For example, an upgrade removed the time zone. The agent's page then shows no fire time.
        log.exception("A stored schedule could not be parsed.")
        return [first_fire_time], None
