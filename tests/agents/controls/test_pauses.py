from contextlib import suppress
from random import Random
from uuid import uuid4

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.utils import timezone

from accounts.access import build_staff_actor
from agents import tasks
from agents.controls.enforcement import halt_blocked_runs
from agents.controls.pauses import pause_spend, resume_spend
from agents.models import KillSwitch, Run
from agents.runs.admission import submit_job
from agents.runs.attempts import claim_run
from agents.runs.interrupts import answer_interrupt
from agents.runs.policy import RunPolicy
from audit.models import Entry
from billing.models import Account, Charge, UsageRecord
from tests.support.billing import record_run_usage
from tests.support.concurrency import run_concurrently
from tests.support.domain import make_project, make_user, update_fields
from tests.support.runs import suspend_at_interrupt


@pytest.fixture
def staff(db):
    return build_staff_actor(make_user("staff"))


@pytest.fixture
def live_runs(transactional_db, agent, submit_job):
    """A waiting, a running and a queued run."""
    runs = [submit_job(agent) for _ in range(3)]
    for _ in range(2):
        claim_run(uuid4(), "")
    suspend_at_interrupt(runs[0])
    return runs


def list_states(runs):
    return [Run.objects.values_list("status", "cause").get(id=run.id) for run in runs]


WAITING, PAUSED = ("waiting", ""), ("halted", "paused")


def test_pause_halts_active_runs_and_halts_waiting_run_when_answered(
    live_runs, organization, make_agent, submit_job, actor
):
    other_organization_run = submit_job(make_agent(project=make_project()))

    pause_spend(organization, reason="Over budget", actor=actor)

    assert list_states([*live_runs, other_organization_run]) == [
        WAITING,
        PAUSED,
        PAUSED,
        ("queued", ""),
    ]
    answer_interrupt(live_runs[0].interrupts.get(), approved=True, actor=actor)
    assert list_states(live_runs) == [PAUSED] * 3


def test_waiting_run_continues_if_answered_after_spend_resumes(live_runs, organization, actor):
    pause_spend(organization, reason="Over budget", actor=actor)
    resume_spend(organization, actor=actor)
    answer_interrupt(live_runs[0].interrupts.get(), approved=True, actor=actor)

    assert list_states(live_runs) == [("queued", ""), PAUSED, PAUSED]


def test_sweep_halts_runs_if_process_crashed_after_setting_paused_at(live_runs, account):
    update_fields(account, paused_at=timezone.now(), pause_reason="Over budget")

    tasks.run_sweep()

    assert list_states(live_runs) == [WAITING, PAUSED, PAUSED]


def test_concurrent_halts_finalize_and_bill_each_run_once(live_runs, organization, agent):
    KillSwitch.objects.create(organization=organization, agent=agent, reason="Runaway")

    assert sum(run_concurrently(*[halt_blocked_runs] * 4)) == 3

    assert list_states(live_runs) == [("halted", "kill_switch")] * 3
    assert UsageRecord.objects.count() == 3


def test_paused_account_creates_no_run_including_skipped(account, organization, agent, actor):
    update_fields(account, monthly_token_quota=0)
    pause_spend(organization, reason="Over budget", actor=actor)

    decision = submit_job(agent, actor=actor)

    assert (decision.outcome, decision.reason) == ("suppressed", "Spend is paused: Over budget")
    assert not Run.objects.exists()


def test_pause_is_audited_and_does_not_modify_ledger(project, organization, actor):
    record_run_usage(project, 100, seconds=3)
    rows_before = [list(model.objects.values()) for model in (Charge, UsageRecord)]

    pause_spend(organization, reason="Over budget", actor=actor)
    for _ in range(2):
        resume_spend(organization, reason="Approved", actor=actor)

    assert [list(model.objects.values()) for model in (Charge, UsageRecord)] == rows_before
    entries = Entry.objects.filter(action__startswith="spend.").order_by("number")
    assert list(entries.values_list("action", "reason", "actor_id")) == [
        ("spend.paused", "Over budget", actor.id),
        ("spend.resumed", "Approved", actor.id),
    ]
    assert Account.objects.get().pause_reason == ""


def test_only_staff_can_resume_staff_pause(organization, actor, staff):
    pause_spend(organization, reason="Unpaid", actor=staff)

    with pytest.raises(PermissionDenied):
        resume_spend(organization, actor=actor)
    assert not resume_spend(organization, actor=staff).is_paused


def test_staff_and_owner_pauses_stay_independent_in_any_sequence(organization, agent, actor, staff):
    random, expected_reasons = Random(1), {}
    for index in range(60):
        by_staff = random.choice([True, False])
        caller = staff if by_staff else actor
        if random.choice([True, False]):
            expected_reasons[by_staff] = f"Reason {index}."
            pause_spend(organization, reason=expected_reasons[by_staff], actor=caller)
        else:
            expected_reasons.pop(by_staff, None)
            with suppress(PermissionDenied):
                resume_spend(organization, actor=caller)

        policy = RunPolicy(organization.id)
        assert {pause.by_staff: pause.reason for pause in policy.account.pauses} == expected_reasons
        block_reason = policy.get_block_reason(agent.id)
        assert bool(block_reason) == bool(expected_reasons)
        assert all(reason in block_reason.reason for reason in expected_reasons.values())


def test_a_staff_pause_halts_queued_runs(organization, agent, submit_job, staff):
    run = submit_job(agent)
    pause_spend(organization, reason="Unpaid", actor=staff)

    halt_blocked_runs()

    run.refresh_from_db()
    assert (run.status, run.cause) == ("halted", "paused")


@pytest.mark.parametrize("reason", ["", " \n", "x" * 501])
def test_blank_or_overlong_reason_is_rejected(reason, organization, actor):
    with pytest.raises(ValidationError, match="reason"):
        pause_spend(organization, reason=reason, actor=actor)
    assert not Account.objects.get().is_paused
