from datetime import timedelta
from functools import partial
from uuid import uuid4

import pytest
from django.db import transaction
from django.utils import timezone

from agents.definitions.agents import archive_agent
from agents.models import Attempt, Run, Status
from agents.runs.attempts import claim_run, recover_stalled_runs, requeue_run
from agents.runs.finalization import TerminalState, cancel_run, finalize_run
from agents.runs.interrupts import expire_runs
from agents.runs.transitions import (
    ALLOWED_TRANSITIONS,
    InvalidTransitionError,
    lock_run,
    transition_run,
)
from agents.runtime.exceptions import AttemptClosedError
from agents.runtime.fence import Fence
from audit.models import Entry
from billing.models import UsageRecord
from common.errors import ConflictError
from tests.support.concurrency import run_concurrently
from tests.support.domain import make_project, update_fields

pytestmark = pytest.mark.django_db(transaction=True)


def claim_next_run():
    return claim_run(uuid4(), "")


def expire_heartbeats(active_seconds=0):
    last_heartbeat_at = timezone.now() - timedelta(seconds=30)
    active_since = last_heartbeat_at - timedelta(seconds=active_seconds)
    Attempt.objects.filter(ended_at=None).update(
        created_at=active_since,
        sandbox_started_at=active_since,
        last_heartbeat_at=last_heartbeat_at,
    )


def test_terminal_statuses_allow_no_transition():
    assert set(ALLOWED_TRANSITIONS) == {"queued", "running", "waiting"}
    for terminal_status in Status.values[3:]:
        for status in Status:
            with pytest.raises(InvalidTransitionError):
                transition_run(Run(status=terminal_status), status)


def test_only_one_concurrent_worker_claims_run(agent, submit_job):
    submit_job(agent)

    claims = run_concurrently(*[claim_next_run] * 6)

    assert [claim.attempt.number for claim in claims if claim] == [1]


def test_job_admitted_while_agent_is_archived_never_starts(agent, submit_job, actor):
    archive_agent(agent, actor=actor)
    run = submit_job(agent)  # The `agent` instance is stale: it was loaded before archiving.

    assert claim_next_run() is None

    run.refresh_from_db()
    assert (run.status, run.cause) == ("canceled", "archived")


def test_busy_organization_does_not_starve_another(agent, make_agent, submit_job):
    busy_runs = [submit_job(agent) for _ in range(3)]
    other_run = submit_job(make_agent(project=make_project()))

    assert [claim_next_run().run for _ in range(4)] == [busy_runs[0], other_run, *busy_runs[1:]]


def test_worker_near_capacity_reserves_threads_for_idle_organizations(
    agent, make_agent, submit_job
):
    busy_runs = [submit_job(agent) for _ in range(3)]
    claim_near_capacity = partial(claim_run, uuid4(), "", is_near_capacity=True)
    assert [claim_near_capacity().run, claim_near_capacity().run] == busy_runs[:2], (
        "A sole tenant may use every thread."
    )

    other_agent = make_agent(project=make_project())
    assert claim_near_capacity() is None
    other_run = submit_job(other_agent)
    assert claim_near_capacity().run == other_run


def test_a_queued_run_can_be_canceled_once(agent, submit_job, actor):
    run = cancel_run(submit_job(agent), reason="Wrong input.", actor=actor)

    assert (run.status, run.reason) == ("canceled", f"Canceled by {actor.name}: Wrong input.")
    assert UsageRecord.objects.get().credits == 0
    assert claim_next_run() is None
    with pytest.raises(ConflictError, match="already ended"):
        cancel_run(run, actor=actor)


def test_cancel_without_worker_bills_until_last_heartbeat(agent, submit_job, actor):
    run = submit_job(agent)
    claimed = claim_next_run()
    expire_heartbeats(active_seconds=36)

    assert cancel_run(run, actor=actor).status == "canceled"

    usage_record = UsageRecord.objects.get()
    assert (usage_record.sandbox_seconds, str(usage_record.credits)) == (36, "0.100000")
    with pytest.raises(AttemptClosedError):
        Fence(run, claimed.fencing_token).check_policy()


def test_concurrent_cancel_and_finish_have_one_outcome(agent, submit_job, actor):
    for _ in range(15):
        run = submit_job(agent)
        fence = Fence(run, claim_next_run().fencing_token)

        def finish_run(fence=fence):
            with fence.close_attempt() as locked:
                finalize_run(locked, TerminalState(Status.SUCCEEDED))

        canceled, finished = run_concurrently(
            lambda run=run: cancel_run(run, actor=actor), finish_run
        )

        run.refresh_from_db()
        actions = sorted(Entry.objects.filter(run_id=run.id).values_list("action", flat=True))
        assert (run.status, type(canceled), type(finished), actions) in [
            ("canceled", Run, AttemptClosedError, ["run.billed", "run.canceled"]),
            ("succeeded", ConflictError, type(None), ["run.billed"]),
        ]
    assert UsageRecord.objects.count() == 15


def test_stalled_run_is_requeued_and_old_fencing_token_is_rejected(agent, submit_job):
    run = submit_job(agent)
    first_claim = claim_next_run()
    recover_stalled_runs()
    assert claim_next_run() is None

    expire_heartbeats()
    recover_stalled_runs()

    second_claim = claim_next_run()
    assert (second_claim.run, second_claim.attempt.number) == (run, 2)
    assert run.steps.get().request == {"attempt": 2, "after": "lost"}
    Fence(run, second_claim.fencing_token).check_policy()
    with pytest.raises(AttemptClosedError):
        Fence(run, first_claim.fencing_token).check_policy()


def test_run_stalled_past_time_limit_times_out(make_agent, submit_job):
    run = submit_job(make_agent(time_limit_seconds=25))
    claim_next_run()
    expire_heartbeats()

    recover_stalled_runs()

    run.refresh_from_db()
    assert run.status == "timed_out"
    assert "stopped sending heartbeats" in run.reason


def test_run_fails_after_five_consecutive_crashes_excluding_requeues(agent, submit_job):
    run = submit_job(agent)
    for _ in range(6):
        claim_next_run()
        with transaction.atomic():
            requeue_run(lock_run(run.id))
    for _ in range(5):
        assert update_fields(run, due_at=timezone.now()) == claim_next_run().run
        expire_heartbeats()
        recover_stalled_runs()

    run.refresh_from_db()
    assert (run.status, run.fault, run.cause) == ("failed", "platform", "crashes")
    assert UsageRecord.objects.count() == 1


def test_a_run_expires_at_its_deadline_whether_queued_or_running(
    make_agent, submit_job, time_machine
):
    agent = make_agent(deadline_seconds=60)
    for _ in range(3):
        submit_job(agent)
    claim_next_run()
    expire_runs()
    assert not Run.objects.filter(status="expired")

    time_machine.move_to(timezone.now() + timedelta(seconds=61))
    assert claim_next_run() is None
    expire_runs()

    assert list(Run.objects.values_list("status", flat=True)) == ["expired"] * 3
