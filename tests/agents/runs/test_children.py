"""Tests that finalizing a run resumes its parent and cancels its children."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from django.db import transaction
from django.utils import timezone

from agents.controls.kill_switches import set_kill_switch
from agents.controls.reconciliation import list_discrepancies
from agents.models import Run, Status
from agents.runs import wakeups
from agents.runs.admission import lock_admission
from agents.runs.children import halt_children_past_monthly_limits, start_child_run
from agents.runs.finalization import TerminalState, cancel_run, finalize_run
from agents.runs.interrupts import expire_runs
from agents.runs.permits import grant_all_permits
from agents.runs.transitions import lock_run
from agents.runtime.fence import Fence
from agents.tasks import process_tick
from billing.models import DescendantTotal, MonthlyTotal, UsageRecord
from tests.support.children import build_chain, claim_next_run, start_child, suspend_parent
from tests.support.concurrency import is_blocking_another_session, run_concurrently
from tests.support.domain import update_fields
from tests.support.waiting import wait_for

pytestmark = pytest.mark.usefixtures("transactional_db")


@pytest.fixture
def lose_after_commit_calls(monkeypatch):
    return lambda: monkeypatch.setattr(wakeups, "submit_send", lambda send: None)


@transaction.atomic
def finish_run(run, result=None):
    finalize_run(lock_run(run.id), TerminalState(Status.SUCCEEDED), result=result)


def list_states():
    return list(Run.objects.order_by("created_at").values_list("status", "cause"))


def expire_run(run, actor):
    update_fields(run, deadline=timezone.now())
    expire_runs()


@pytest.mark.parametrize("end_run", [cancel_run, expire_run])
def test_ending_a_run_cancels_its_descendants_and_resumes_its_parent(
    end_run, agent, submit_job, actor
):
    root, middle, *_ = build_chain(submit_job(agent), 4)

    end_run(middle, actor=actor)

    status = Run.objects.get(id=middle.id).status
    assert list_states()[2:] == [("canceled", "parent_ended")] * 2
    assert list_states()[0] == ("queued", "")
    assert f"ended with the status {status}." in root.waits.get().result["error"]
    assert UsageRecord.objects.count() == 3
    assert not Run.objects.filter(needs_propagation=True).exists()


def test_tick_propagates_an_end_whose_process_died(
    agent, submit_job, actor, lose_after_commit_calls
):
    _, middle, _ = build_chain(submit_job(agent), 3)
    lose_after_commit_calls()
    cancel_run(middle, actor=actor)
    assert [status for status, _ in list_states()] == ["waiting", "canceled", "running"]

    process_tick()

    assert [status for status, _ in list_states()] == ["queued", "canceled", "canceled"]


def test_kill_switch_of_a_queued_child_resumes_its_parent(make_agent, submit_job, actor):
    parent, child_agent = submit_job(make_agent()), make_agent()
    claim_next_run()
    start_child(parent, child_agent)
    suspend_parent(parent)

    set_kill_switch(child_agent, reason="Looping", actor=actor)

    assert list_states() == [("queued", ""), ("halted", "kill_switch")]
    assert parent.waits.get().result["status"] == "halted"


def test_children_queue_at_the_hourly_limit_and_halt_once_the_quota_is_spent(
    plan, account, agent, submit_job
):
    update_fields(plan, max_runs_per_hour=1)
    parent = submit_job(agent)
    claim_next_run()
    start_child(parent, agent)
    suspend_parent(parent)
    grant_all_permits()
    halt_children_past_monthly_limits()
    assert list_states() == [("waiting", ""), ("queued", "")]

    update_fields(account, monthly_token_quota=100)
    MonthlyTotal.objects.update(tokens=100)
    halt_children_past_monthly_limits()

    assert list_states() == [("queued", ""), ("halted", "monthly_token_quota")]
    assert claim_next_run().run == parent
    with transaction.atomic():
        decision = start_child_run(lock_run(parent.id), agent, None)
    assert (decision.cause, decision.run) == ("monthly_token_quota", None)


def test_parent_and_children_can_end_at_the_same_time(agent, submit_job, actor):
    parent = submit_job(agent)
    claim_next_run()
    children = [start_child(parent, agent) for _ in range(5)]
    suspend_parent(parent)

    outcomes = run_concurrently(
        *(partial(cancel_run, run, actor=actor) for run in (parent, *children))
    )

    assert {type(outcome).__name__ for outcome in outcomes} <= {"Run", "ConflictError"}
    assert {status for status, _ in list_states()} == {"canceled"}
    assert not Run.objects.filter(needs_propagation=True).exists()
    assert list_discrepancies() == []


def test_call_locks_its_run_only_after_the_admission_lock(agent, submit_job, organization):
    submit_job(agent)
    claim = claim_next_run()

    def begin_call():
        with Fence(claim.run, claim.fencing_token).begin_admission():
            return start_child_run(claim.run, agent, None).outcome

    with ThreadPoolExecutor(1) as executor, lock_admission(organization.id):
        future = executor.submit(run_concurrently, begin_call)
        wait_for(is_blocking_another_session)
        Run.objects.select_for_update(nowait=True).get()

    assert future.result() == ["fired"]


def test_retention_removes_a_child_only_after_its_parent_has_the_result(
    make_agent, submit_job, set_retention, prune_after_days, lose_after_commit_calls
):
    set_retention(journals=1, decisions=1)
    parent, child = build_chain(submit_job(make_agent()), 2)
    lose_after_commit_calls()
    finish_run(child, "notes")
    assert prune_after_days(2) == {}

    process_tick()

    assert prune_after_days(0) == {"Journals": 1, "Decisions": 1}
    assert Run.objects.get(id=child.id).result is None
    assert parent.waits.get().result["result"] == "notes"


def test_reconcile_reports_a_wrong_descendant_total(agent, submit_job):
    parent, _ = build_chain(submit_job(agent), 2)
    DescendantTotal.objects.create(run_id=parent.id, tokens=5)

    assert list_discrepancies() == [
        f"Run {parent.id}, tokens: 5 in the total of its descendants, 0 in the descendants."
    ]
