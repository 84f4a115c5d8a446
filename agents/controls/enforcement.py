"""Halts nonterminal runs that the run policy blocks or that exceed a plan's sandbox hours."""

from uuid import UUID

from django.db import transaction
from django.db.models import F, Q, Sum
from django.db.models.functions import Now
from django.utils import timezone

from accounts.models import Organization
from agents.models import Attempt, KillSwitch, Run, RunQueue, Status, TriggerKind
from agents.models.runs import ACTIVE_STATUSES, NONTERMINAL_STATUSES, PENDING_AT, UNADMITTED_STATES
from agents.runs.attempts import ARCHIVED_STATE
from agents.runs.finalization import TerminalState, finalize_run, finalize_runs
from agents.runs.policy import RunPolicy
from agents.runs.queues import STOP_BATCH_SIZE, list_runs_to_stop
from agents.runs.transitions import lock_run
from billing.accounts import format_hours_limit_reason
from billing.charges import get_monthly_total, truncate_to_month
from billing.models import MonthlyLimit, Plan
from billing.money import SECONDS_PER_HOUR


def halt_blocked_runs(organization_id: UUID | None = None) -> int:
    """Halt each blocked run in its own transaction, and return the count.

    Call this after a kill switch, spend pause or runtime change commits. The sweep task also calls
    it, so it is safe to interrupt. Runs that wait or are in a queue cannot execute, so each call
    halts one batch of them, and the sweep continues.
    """
    runs = Run.with_replays.all()
    if organization_id:
        runs = runs.filter(organization=organization_id)
    suspended_organizations = Organization.objects.filter(
        Q(account__paused_at__isnull=False)
        | Q(account__staff_paused_at__isnull=False)
        | Q(runtime_enabled=False)
    )
    suspended_ids = list(suspended_organizations.values_list("id", flat=True))
    blocked_runs = list_runs_to_stop(
        runs.filter(organization__in=suspended_ids, status__in=ACTIVE_STATUSES)
    )
    for scope in _list_kill_switch_scopes():
        blocked_runs += list_runs_to_stop(runs.filter(scope, status__in=ACTIVE_STATUSES))
        blocked_runs += runs.filter(scope, status=Status.WAITING).only("status")[:STOP_BATCH_SIZE]
    running_first = sorted(set(blocked_runs), key=lambda run: run.status != Status.RUNNING)
    return sum(_halt_if_blocked(run.id) for run in running_first)


def cancel_archived_queues() -> None:
    """Cancel a batch of the runs that `archive_agent` left in each long queue."""
    queues = RunQueue.objects.filter(length__gt=0, agent__archived_at__isnull=False)
    for agent_id in queues.values_list("agent", flat=True):
        run_ids = [run.id for run in list_runs_to_stop(Run.objects.filter(agent=agent_id))]
        finalize_runs(Run.objects.filter(id__in=run_ids), ARCHIVED_STATE)


def halt_runs_past_sandbox_hours() -> None:
    """Halt the active runs of organizations that have exhausted their sandbox hours.

    An attempt is charged when it closes, so the duration of open attempts is added here. Runs that
    have not been admitted stay in their queues.
    """
    admitted_runs = Run.with_replays.alias(pending_at=PENDING_AT).filter(
        Q(has_permit=True) | Q(pending_at__isnull=False)
    )
    limited_plans = Plan.objects.exclude(max_sandbox_hours=None).filter(
        accounts__in=set(admitted_runs.values_list("organization", flat=True).distinct())
    )
    for organization_id, hours in limited_plans.values_list("accounts", "max_sandbox_hours"):
        assert hours is not None
        runs = Run.with_replays.filter(organization=organization_id, status__in=ACTIVE_STATUSES)
        runs = runs.exclude(queue_state__in=UNADMITTED_STATES)
        # In this read order, an attempt that closes concurrently is missed, never counted twice.
        charged_seconds = get_monthly_total(
            organization_id, truncate_to_month(timezone.now())
        ).limited_sandbox_seconds
        attempts = Attempt.objects.filter(run__organization=organization_id, ended_at=None)
        active_duration = attempts.aggregate(time=Sum(Now() - F("sandbox_started_at")))["time"]
        if (
            active_duration.total_seconds() if active_duration else 0
        ) >= hours * SECONDS_PER_HOUR - charged_seconds:
            cause = MonthlyLimit.SANDBOX_HOURS.value
            finalize_runs(
                runs, TerminalState(Status.HALTED, cause, format_hours_limit_reason(hours))
            )


def _list_kill_switch_scopes() -> list[Q]:
    """Return conditions for the runs under a kill switch. Each selects one index of `Run`."""
    switches = [switch for switch in KillSwitch.objects.all() if not switch.is_restore_hold]
    if any(switch.organization_id is None for switch in switches):
        return [Q()]
    return [
        Q(organization__in=[switch.organization_id for switch in switches if not switch.agent_id]),
        Q(
            agent__in=[switch.agent_id for switch in switches if switch.agent_id],
            trigger__in=TriggerKind.values,
        ),
    ]


@transaction.atomic
def _halt_if_blocked(run_id: UUID) -> bool:
    run = lock_run(run_id)
    block_reason = RunPolicy(run.organization_id).get_block_reason(run.agent_id)
    # A waiting run incurs no cost, so only a kill switch halts it.
    if not block_reason or run.status not in (
        NONTERMINAL_STATUSES if block_reason.cause == "kill_switch" else ACTIVE_STATUSES
    ):
        return False
    finalize_run(run, TerminalState.from_block_reason(block_reason))
    return True
