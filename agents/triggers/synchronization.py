"""Synchronizes an agent's schedule and subscription with its definition."""

from datetime import datetime
from itertools import takewhile

from django.utils import timezone

from agents.cron import Cron, parse_cron, validate_cron
from agents.event_filters import normalize_filters
from agents.models import Agent, AgentVersion, Schedule, Subscription
from content.actions.events import lock_stream


def clean_triggers(version: AgentVersion) -> None:
    cron, agent = parse_cron(version.schedule, version.timezone), version.agent
    if not agent.version_id or cron.expression != agent.version.schedule:
        validate_cron(cron.expression, cron.zone)
    version.schedule, version.timezone = cron.expression, cron.zone
    version.events = normalize_filters(version.events)


def sync_triggers(agent: Agent, *, reset_cursor: bool = False) -> None:
    """Update the schedule and subscription of a locked `agent`.

    If `reset_cursor`, move the cursor to the stream head, which skips past events.
    """
    _sync_schedule(agent)
    subscriptions = Subscription.objects.filter(agent=agent.id)
    if agent.archived_at or not agent.version.events:
        subscriptions.delete()
        return
    # Lock both rows even if neither changes: the transaction may enable the agent later.
    initial_fields = {"project_id": agent.project_id, "cursor": lock_stream(agent.project_id).head}
    subscriptions.update_or_create(
        initial_fields if reset_cursor else {}, initial_fields, agent_id=agent.id
    )


def list_due_fire_times(cron: Cron, first_fire_time: datetime, now: datetime) -> list[datetime]:
    """Return `first_fire_time`, which must be due, and each later fire time through `now`."""
    return [
        first_fire_time,
        *takewhile(lambda fire_time: fire_time <= now, cron.iterate_fire_times(first_fire_time)),
    ]


def record_missed_fire_times(schedule: Schedule, fire_times: list[datetime]) -> None:
    if fire_times:
        schedule.missed_count += len(fire_times)
        schedule.last_missed_fire_time = fire_times[-1]


def _sync_schedule(agent: Agent) -> None:
    cron = Cron(agent.version.schedule, agent.version.timezone)
    schedule = Schedule.objects.select_for_update().filter(agent=agent.id).first()
    if schedule is None and not cron.expression:
        return
    schedule = schedule or Schedule(
        agent_id=agent.id, organization_id=agent.project.organization_id
    )
    is_enabled, now = agent.enabled and cron.expression, timezone.now()
    if is_enabled and schedule.next_fire_time and schedule.cron == cron:
        return
    if schedule.next_fire_time and schedule.next_fire_time <= now:
        record_missed_fire_times(
            schedule, list_due_fire_times(schedule.cron, schedule.next_fire_time, now)
        )
    schedule.cron_expression, schedule.timezone = cron.expression, cron.zone
    # The scheduler's clock may be ahead of this one.
    after = max(now, schedule.last_fire_time or now)
    schedule.next_fire_time = cron.get_next_fire_time(after) if is_enabled else None
    schedule.save()
