"""Diagnoses why an agent did not run, by checking each condition that could block it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from django.core.exceptions import ValidationError
from django.db import models
from django.utils import timezone

from accounts.keys import check_keys
from agents.cron import parse_cron
from agents.event_filters import normalize_filters, parse_filter
from agents.models import (
    Agent,
    Outcome,
    Overflow,
    ProcessKind,
    Schedule,
    Status,
    Subscription,
    Webhook,
)
from agents.models.runs import IN_QUEUE_STATES, LARGE_RUN_FIELDS
from agents.runs.policy import RunPolicy
from agents.runs.presence import count_healthy_processes
from agents.runs.queue_status import get_queue_status
from agents.runs.queues import MAX_QUEUE_LENGTH
from agents.runs.semaphores import list_hourly_runs, list_permit_holders
from agents.triggers.schedules import GRACE_PERIOD
from agents.triggers.webhooks import DISABLED_MESSAGE
from billing.accounts import get_exhausted_limit
from billing.models import Account
from common.probes import check_disk, check_postgres, check_redis

RECENT_PERIOD = timedelta(days=7)
MISSING_PROCESS_MESSAGES = {
    ProcessKind.SCHEDULER: "No scheduler is running. Scheduled and delayed runs cannot start.",
    ProcessKind.CONTROL: "No control worker is running. Schedules and events are not processed.",
    ProcessKind.WORKER: "No worker is available. Runs remain queued.",
}


class FindingLevel(models.TextChoices):
    BLOCKED = "blocked"
    WARNING = "warning"
    OK = "fine", "OK"


@dataclass(frozen=True)
class Finding:
    level: FindingLevel
    code: str
    topic: str
    detail: str


def diagnose_agent(agent: Agent) -> list[Finding]:
    """Return the findings for `agent`, most severe first."""
    policy = RunPolicy(agent.project.organization_id)
    findings = [
        *_check_switches(agent, policy),
        *(_check_limits(agent, policy.account) if policy.account else ()),
        *_check_queue(agent),
        *_check_definition(agent),
        *_check_history(agent),
        *_check_installation(),
    ]
    return sorted(findings, key=lambda finding: FindingLevel.values.index(finding.level))


def _check_switches(agent: Agent, policy: RunPolicy) -> Iterator[Finding]:
    if agent.archived_at:
        yield Finding(
            FindingLevel.BLOCKED, "archived", "Agent status", "The agent is archived. Restore it."
        )
    elif not agent.enabled:
        detail = "The agent is disabled. Enabling it does not run past schedules or events."
        yield Finding(FindingLevel.BLOCKED, "agent_off", "Agent status", detail)
    else:
        yield Finding(FindingLevel.OK, "agent_on", "Agent status", "The agent is enabled.")
    if block_reason := policy.get_admission_block_reason(agent.id):
        yield Finding(FindingLevel.BLOCKED, block_reason.cause, "Run controls", block_reason.reason)
    else:
        yield Finding(
            FindingLevel.OK, "no_stop", "Run controls", "No kill switch or spend pause is active."
        )


def _check_limits(agent: Agent, account: Account) -> Iterator[Finding]:
    if exhausted_limit := get_exhausted_limit(account):
        detail = (
            f"{exhausted_limit.reason} "
            f"Triggers are skipped until {_format_time(exhausted_limit.until)}."
        )
        yield Finding(FindingLevel.BLOCKED, exhausted_limit.code, "Monthly limit", detail)
    active_runs, recent_runs = list_permit_holders(account.pk), list_hourly_runs(account.pk)
    for code, topic, counted_runs, label in (
        ("max_concurrent_runs", "Concurrency", active_runs, "Active runs"),
        ("max_runs_per_hour", "Hourly limit", recent_runs, "Runs started in the last 60 minutes"),
    ):
        limit = getattr(account.plan, code)
        run_count = counted_runs[:limit].count()
        detail = f"{label}: {run_count:,} of the {limit:,} that the organization's plan allows."
        if run_count < limit:
            yield Finding(FindingLevel.OK, code, topic, detail)
        elif agent.version.overflow == Overflow.QUEUE:
            yield Finding(FindingLevel.WARNING, code, topic, f"{detail} New runs are queued.")
        else:
            detail += (
                " New triggers are skipped, unless a backlog is the cause."
                " To queue them, set the agent's overflow to queue."
            )
            yield Finding(FindingLevel.BLOCKED, code, topic, detail)


def _check_queue(agent: Agent) -> Iterator[Finding]:
    """Report the length of the agent's queue, and the status of its first and last runs."""
    runs = agent.runs.filter(finished_at=None).defer(*LARGE_RUN_FIELDS)
    end_runs = {
        run
        for state in IN_QUEUE_STATES
        for order in ("due_at", "-due_at")
        for run in runs.filter(queue_state=state).order_by(order)[:1]
    }
    statuses = [(run, status) for run in end_runs if (status := get_queue_status(run))]
    if not statuses:
        return
    statuses.sort(key=lambda pair: pair[1].position)
    length = statuses[-1][1].position
    detail = f"Queued runs: {length:,} of at most {MAX_QUEUE_LENGTH:,}."
    if length >= MAX_QUEUE_LENGTH:
        detail += " The queue is full, so new triggers are skipped."
        yield Finding(FindingLevel.BLOCKED, "queue_full", "Queue", detail)
    else:
        yield Finding(FindingLevel.WARNING, "queue", "Queue", detail)
    for run, status in dict([statuses[0], statuses[-1]]).items():
        detail = f"Run {run.id} is at position {status.position:,} in the queue. {status.reason}"
        yield Finding(FindingLevel.WARNING, "queued_run", "Queued run", detail)


def _check_definition(agent: Agent) -> Iterator[Finding]:
    version = agent.version
    try:
        parse_cron(version.schedule, version.timezone)
        normalize_filters(version.events)
    except ValidationError as error:
        detail = f"{error.messages[0]} Edit the agent."
        yield Finding(FindingLevel.BLOCKED, "unreadable_trigger", "Triggers", detail)
        return
    if not version.schedule and not version.events:
        detail = "The agent has no schedule or subscription. It runs only manually or by API."
        yield Finding(FindingLevel.WARNING, "no_triggers", "Triggers", detail)
    if schedule := Schedule.objects.filter(agent=agent).first():
        yield from _check_schedule(schedule)
    subscriptions = Subscription.objects.select_related("project__stream")
    if subscription := subscriptions.filter(agent=agent).first():
        yield from _check_subscription(subscription, version.events)
    filters = [parse_filter(entry) for entry in version.events]
    for webhook in Webhook.objects.filter(project=agent.project_id).order_by("name", "id"):
        if any(event_filter.overlaps_pattern(webhook.pattern) for event_filter in filters):
            yield _check_webhook(webhook)


def _check_schedule(schedule: Schedule) -> Iterator[Finding]:
    now, zone = timezone.now(), schedule.timezone
    if schedule.next_fire_time and schedule.next_fire_time < now - GRACE_PERIOD:
        detail = f"The run scheduled for {_format_time(schedule.next_fire_time, zone)} is overdue."
        yield Finding(FindingLevel.BLOCKED, "slot_overdue", "Schedule", detail)
    elif schedule.next_fire_time:
        detail = (
            f"{schedule.cron.description}. "
            f"The next run is on {_format_time(schedule.next_fire_time, zone)}."
        )
        yield Finding(FindingLevel.OK, "next_slot", "Schedule", detail)
    if last_missed_at := schedule.last_missed_fire_time:
        detail = (
            f"{schedule.missed_count:,} missed in total, "
            f"the last on {_format_time(last_missed_at, zone)}. "
            "Runs that are due while the scheduler is down are not started later."
        )
        level = FindingLevel.WARNING if last_missed_at > now - RECENT_PERIOD else FindingLevel.OK
        yield Finding(level, "missed_slots", "Missed runs", detail)


def _check_subscription(subscription: Subscription, events: list[str]) -> Iterator[Finding]:
    detail = f"The agent subscribes to {', '.join(events)}, in its own project only."
    if any(entry.startswith("document.") for entry in events):
        detail += " Saving a draft does not create an event."
    yield Finding(FindingLevel.OK, "subscribed", "Events", detail)
    if subscription.lag:
        cursor_text = (
            f"last advanced on {_format_time(cursor_updated_at)}"
            if (cursor_updated_at := subscription.cursor_updated_at)
            else "has not advanced"
        )
        detail = f"The cursor is {subscription.lag:,} behind, and {cursor_text}. No event is lost."
        yield Finding(FindingLevel.WARNING, "lag", "Subscription", detail)
    else:
        yield Finding(FindingLevel.OK, "up_to_date", "Subscription", "No events are pending.")


def _check_webhook(webhook: Webhook) -> Finding:
    subject, rejected_at = f"The webhook “{webhook.name}”", webhook.rejected_at
    rejection = (
        f" Last rejection, on {_format_time(rejected_at)}: {webhook.rejection_reason}"
        if rejected_at
        else ""
    )
    if not webhook.enabled:
        detail = f"{subject} is disabled, so it rejects every delivery.{rejection}"
        return Finding(FindingLevel.BLOCKED, "webhook_off", "Webhook", detail)
    is_rejecting = rejected_at and (not webhook.accepted_at or rejected_at > webhook.accepted_at)
    if is_rejecting and webhook.rejection_reason != DISABLED_MESSAGE:
        detail = f"{subject} rejected its latest delivery.{rejection}"
        return Finding(FindingLevel.BLOCKED, "webhook_rejecting", "Webhook", detail)
    status = (
        f"last accepted a delivery on {_format_time(webhook.accepted_at)}"
        if webhook.accepted_at
        else "has not accepted a delivery yet"
    )
    if rejected_at and rejected_at > timezone.now() - RECENT_PERIOD:
        return Finding(
            FindingLevel.WARNING, "webhook_rejected", "Webhook", f"{subject} {status}.{rejection}"
        )
    return Finding(FindingLevel.OK, "webhook_on", "Webhook", f"{subject} is enabled, and {status}.")


def _check_history(agent: Agent) -> Iterator[Finding]:
    latest_decision = agent.decisions.defer("input").order_by("-created_at").first()
    if latest_decision and latest_decision.outcome == Outcome.SUPPRESSED:
        detail = (
            f"Suppressed on {_format_time(latest_decision.created_at)}. {latest_decision.reason}"
        )
        yield Finding(FindingLevel.WARNING, "suppressed", "Last trigger", detail)
    delayed_runs = agent.runs.filter(
        status=Status.QUEUED, started_at=None, due_at__gt=timezone.now()
    )
    if due_at := delayed_runs.order_by("due_at").values_list("due_at", flat=True).first():
        detail = f"A run is coalescing triggers with the same subject until {_format_time(due_at)}."
        yield Finding(FindingLevel.WARNING, "coalescing", "Coalescing", detail)


def _check_installation() -> Iterator[Finding]:
    process_counts = count_healthy_processes()
    errors = {
        f"no_{kind}": detail
        for kind, detail in MISSING_PROCESS_MESSAGES.items()
        if not process_counts[kind]
    }
    for outage in filter(None, (check_disk(), check_postgres(), check_redis(), check_keys())):
        errors[outage.code] = f"{outage.summary} Runs cannot start or save results."
    for code, detail in errors.items():
        yield Finding(
            FindingLevel.BLOCKED, code, "Installation", f"{detail} Contact the Corral operator."
        )
    if not errors:
        yield Finding(
            FindingLevel.OK, "alive", "Installation", "The scheduler and workers are healthy."
        )


def _format_time(timestamp: datetime, zone: str = "") -> str:
    local_time = timezone.localtime(timestamp, ZoneInfo(zone) if zone else None)
    return f"{local_time:%a, %b} {local_time.day}, {local_time:%Y, %H:%M:%S %Z}"
