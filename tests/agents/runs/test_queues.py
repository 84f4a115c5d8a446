"""Tests of the agents' concurrency limits, `overflow` and the queue."""

from datetime import timedelta

import pytest
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from agents.controls.kill_switches import set_kill_switch
from agents.controls.pauses import pause_spend
from agents.controls.reconciliation import list_discrepancies
from agents.definitions.agents import archive_agent, edit_agent
from agents.models import Run, RunQueue, TriggerKind
from agents.runs import admission, limits, queues, wakeups
from agents.runs.admission import Trigger, decide_triggers
from agents.runs.finalization import cancel_run
from agents.runs.forks import fork_run, replay_run
from agents.runs.interrupts import expire_runs
from agents.runs.permits import grant_all_permits
from agents.runs.queue_status import get_queue_status
from agents.runs.restore_hold import get_restore_hold, set_restore_hold
from agents.runs.transitions import lock_run
from agents.tasks import run_sweep
from agents.triggers.skips import retry_skipped_triggers
from common.errors import LimitExceededError
from tests.support.concurrency import run_concurrently
from tests.support.domain import update_fields
from tests.support.queues import finish_run, list_active_inputs, resume_run, suspend_run

pytestmark = pytest.mark.django_db(transaction=True)


def drain_runs():
    """Finish the oldest run that holds a permit until none does. Return their inputs."""
    inputs = []
    while run := Run.objects.filter(has_permit=True).order_by("due_at").first():
        inputs.append(run.input)
        finish_run(run)
    return inputs


def get_status(run):
    status = get_queue_status(Run.objects.get(id=run.id))
    return status and (status.position, status.cause)


def test_runs_past_agent_limit_queue_in_order_and_take_no_plan_permit(
    plan, agent, make_agent, submit_job
):
    update_fields(plan, max_concurrent_runs=3, max_runs_per_hour=8)
    limited_agent = make_agent(max_concurrent_runs=2)

    runs = [submit_job(limited_agent, number) for number in range(7)]

    assert list_active_inputs() == [0, 1]
    assert [get_status(run) for run in runs[1:4]] == [
        None,
        (1, "agent_concurrency"),
        (2, "agent_concurrency"),
    ]
    other_run = submit_job(agent, "other")
    assert other_run.has_permit
    finish_run(other_run)
    assert drain_runs() == list(range(7))
    assert RunQueue.objects.get().length == 0


def test_subject_limit_blocks_only_the_same_subject(make_agent, submit_job):
    agent = make_agent(max_concurrent_runs_per_subject=1)
    runs = {name: submit_job(agent, name, subject=name[0]) for name in ("a1", "a2", "b1", "a3")}
    submit_job(agent, "none1")
    submit_job(agent, "none2")

    assert list_active_inputs() == ["a1", "b1", "none1", "none2"]
    assert get_status(runs["a3"]) == (2, "subject_concurrency")
    finish_run(runs["a1"])
    assert list_active_inputs() == ["a2", "b1", "none1", "none2"]


def test_waiting_run_keeps_its_subject_and_resumes_before_unstarted_runs(make_agent, submit_job):
    agent = make_agent(max_concurrent_runs=1, max_concurrent_runs_per_subject=1)
    runs = {name: submit_job(agent, name, subject=name[0]) for name in ("a1", "a2", "b1", "c1")}

    suspend_run(runs["a1"])
    assert list_active_inputs() == ["b1"]
    resume_run(runs["a1"])

    assert get_status(runs["a1"]) == (1, "agent_concurrency")
    assert drain_runs() == ["b1", "a1", "a2", "c1"]


def test_default_overflow_skips_only_triggers_within_agent_limits(plan, make_agent, submit_job):
    update_fields(plan, max_concurrent_runs=1)
    agent = make_agent(max_concurrent_runs_per_subject=1)

    statuses = [submit_job(agent, subject=subject).status for subject in "aab"]

    assert statuses == ["queued", "queued", "skipped"]


def test_overflow_queues_at_hourly_limit_and_counts_runs_when_they_start(
    plan, make_agent, submit_job, services
):
    update_fields(plan, max_concurrent_runs=1, max_runs_per_hour=2)
    agent = make_agent(overflow="queue")
    runs = [submit_job(agent, number) for number in range(5)]
    assert get_status(runs[4]) == (4, "max_concurrent_runs")
    Run.objects.exclude(has_permit=True).update(created_at=F("created_at") - timedelta(hours=2))

    assert drain_runs() == [0, 1]
    services.restart_redis()
    grant_all_permits()
    assert get_status(runs[2]) == (1, "max_runs_per_hour")

    Run.objects.update(admitted_at=F("admitted_at") - timedelta(hours=1))
    services.flush_redis()
    grant_all_permits()
    assert drain_runs() == [2, 3]


@pytest.mark.parametrize("definition", [{"overflow": "queue"}, {"max_concurrent_runs": 2}])
def test_backlog_neither_skips_nor_starves_another_agent(
    definition, plan, agent, make_agent, submit_job, services
):
    update_fields(plan, max_concurrent_runs=2)
    busy_agent = make_agent(**definition)
    runs = [submit_job(busy_agent, number) for number in range(6)]
    services.restart_redis()

    statuses = [submit_job(agent, name).status for name in "xyz"]

    assert statuses == ["queued", "queued", "skipped"]  # Without the backlog, z is skipped too.
    finish_run(runs[0])
    assert list_active_inputs() == [1, "x"]


def test_backlog_that_used_hourly_limit_does_not_skip_another_agent(
    plan, agent, make_agent, submit_job
):
    update_fields(plan, max_runs_per_hour=3)
    busy_agent = make_agent(max_concurrent_runs=1)
    for number in range(6):
        submit_job(busy_agent, number)
    assert drain_runs() == [0, 1, 2]

    assert submit_job(agent, "other").status == "queued"
    update_fields(plan, max_runs_per_hour=4)
    grant_all_permits()
    assert drain_runs() == ["other"]


def test_long_queue_leaves_a_tenth_of_hourly_limit_to_active_agents(
    plan, organization, agent, make_agent, submit_job
):
    update_fields(plan, max_runs_per_hour=20)
    submit_job(agent)
    busy_agent = make_agent(overflow="queue")
    decisions = decide_triggers(organization.id, [Trigger(busy_agent, TriggerKind.JOB, "")] * 25)

    assert len(list_active_inputs()) == 18
    assert "reserved" in get_queue_status(decisions[-1].run).reason
    submit_job(agent)
    assert len(list_active_inputs()) == 19
    update_fields(agent, enabled=False)
    grant_all_permits()
    assert len(list_active_inputs()) == 20


def test_backlogs_are_served_round_robin(plan, make_agent, submit_job):
    update_fields(plan, max_concurrent_runs=1)
    for letter, count in (("a", 4), ("b", 2)):
        agent = make_agent(overflow="queue")
        for number in range(count):
            submit_job(agent, f"{letter}{number}")

    assert drain_runs() == ["a0", "b0", "a1", "b1", "a2", "a3"]


def test_full_queue_skips_triggers_except_those_that_always_queue(
    plan, organization, agent, make_agent, submit_job, actor, monkeypatch
):
    monkeypatch.setattr(limits, "MAX_QUEUE_LENGTH", 2)
    limited_agent = make_agent(max_concurrent_runs=1)
    *runs, skipped_run = (submit_job(limited_agent, number) for number in range(4))
    assert (skipped_run.status, skipped_run.cause) == ("skipped", "queue_full")
    assert skipped_run.reason == "The agent's queue is full (2 runs)."

    cancel_run(runs[1], actor=actor)
    retry_skipped_triggers(skipped_run, actor=actor)
    update_fields(plan, max_concurrent_runs=1)
    triggers = [
        Trigger(target, TriggerKind.AGENT, "Parent", "child", always_queue=True)
        for target in (limited_agent, agent)
    ]
    decide_triggers(organization.id, triggers)

    assert drain_runs() == [0, "child", 2, 3, "child"]


def test_changed_limits_apply_to_queued_runs(make_agent, submit_job, actor):
    agent = make_agent(max_concurrent_runs=1)
    for name in ("a1", "a2", "a3", "b1", "b2", "c1"):
        submit_job(agent, name, subject=name[0])

    def change_limits(run_limit, subject_limit):
        changes = {
            "max_concurrent_runs": run_limit,
            "max_concurrent_runs_per_subject": subject_limit,
        }
        edit_agent(agent, changes, actor=actor)
        grant_all_permits()
        return list_active_inputs()

    assert change_limits(2, 1) == ["a1", "b1"]
    assert change_limits(4, 2) == ["a1", "a2", "b1", "b2"]
    assert change_limits(1, None) == ["a1", "a2", "b1", "b2"]
    assert change_limits(None, None) == ["a1", "a2", "a3", "b1", "b2", "c1"]


def test_delayed_run_coalesces_until_it_starts(make_agent, submit_job, time_machine):
    agent = make_agent(max_concurrent_runs=1, coalesce_seconds=60)
    delayed_run, first_run = submit_job(agent, "delayed", subject="a"), submit_job(agent, "first")
    assert list_active_inputs() == ["first"]
    assert get_status(delayed_run) == (1, "coalescing")

    time_machine.move_to(timezone.now() + timedelta(seconds=61))
    submit_job(agent, "last")
    assert submit_job(agent, subject="a") == delayed_run
    finish_run(first_run)

    assert drain_runs() == ["delayed", "last"]


def test_canceled_and_expired_runs_leave_the_queue(make_agent, submit_job, actor):
    agent = make_agent(max_concurrent_runs=1, max_concurrent_runs_per_subject=1)
    names = ("a1", "b1", "b2", "b3", "c1")
    runs = {name: submit_job(agent, name, subject=name[0]) for name in names}

    cancel_run(runs["b1"], actor=actor)
    update_fields(runs["b2"], deadline=timezone.now())
    expire_runs()

    assert get_status(runs["c1"]) == (2, "agent_concurrency")
    assert drain_runs() == ["a1", "b3", "c1"]


def test_tick_unblocks_subject_after_lost_messages(make_agent, submit_job, monkeypatch):
    agent = make_agent(max_concurrent_runs_per_subject=1)
    runs = [submit_job(agent, number, subject="a") for number in range(2)]
    monkeypatch.setattr(wakeups, "submit_send", lambda send: None)

    finish_run(runs[0])
    submit_job(agent, 2, subject="a")
    assert list_active_inputs() == []
    grant_all_permits()

    assert list_active_inputs() == [1]


def test_locked_run_is_neither_awaited_nor_overtaken(make_agent, submit_job, actor):
    agent = make_agent(max_concurrent_runs=1)
    runs = [submit_job(agent, number) for number in range(3)]
    edit_agent(agent, {"max_concurrent_runs": 3}, actor=actor)

    with transaction.atomic():
        lock_run(runs[1].id)
        run_concurrently(grant_all_permits)
        assert list_active_inputs() == [0]
    grant_all_permits()

    assert list_active_inputs() == [0, 1, 2]


def test_fork_queues_behind_its_subject_and_never_coalesces(make_agent, submit_job, actor):
    agent = make_agent(max_concurrent_runs_per_subject=1)
    canceled_run = cancel_run(submit_job(agent, "original", subject="a"), actor=actor)
    submit_job(agent, "second", subject="a")
    agent = edit_agent(agent, {"coalesce_seconds": 60}, actor=actor)

    fork = fork_run(Run.objects.get(id=canceled_run.id), actor=actor).run

    assert get_status(fork) == (1, "subject_concurrency")
    assert submit_job(agent, subject="a") != fork


def test_replay_ignores_agent_limit_and_goes_before_backlog(
    plan, agent, make_agent, submit_job, actor
):
    update_fields(plan, max_concurrent_runs=2)
    limited_agent = make_agent(max_concurrent_runs=1, overflow="queue")
    canceled_run = cancel_run(submit_job(limited_agent), actor=actor)
    runs = [submit_job(limited_agent, number) for number in range(3)]
    assert cancel_run(replay_run(canceled_run), actor=actor).admitted_at

    update_fields(plan, max_concurrent_runs=1)
    replay = replay_run(canceled_run)
    finish_run(runs[0])
    assert Run.with_replays.get(has_permit=True) == replay

    update_fields(plan, max_runs_per_hour=4)
    with pytest.raises(LimitExceededError, match="hourly"):
        replay_run(Run.objects.get(id=runs[0].id))


def test_exhausted_monthly_limit_skips_triggers_and_holds_the_queue(
    plan, organization, make_agent, submit_job, actor
):
    agent = make_agent(max_concurrent_runs=1, overflow="queue")
    runs = [submit_job(agent, number) for number in range(2)]
    update_fields(plan, max_sandbox_hours=0)

    finish_run(runs[0])
    [child] = decide_triggers(
        organization.id, [Trigger(agent, TriggerKind.AGENT, "Parent", always_queue=True)]
    )

    assert (child.outcome, child.cause, child.run) == ("suppressed", "max_sandbox_hours", None)
    assert admission.submit_job(agent, actor=actor).run.status == "skipped"
    assert get_status(runs[1]) == (1, "max_sandbox_hours")
    update_fields(plan, max_sandbox_hours=None)
    grant_all_permits()
    assert list_active_inputs() == [1]


def test_queue_keeps_its_order_through_a_restore_hold(make_agent, submit_job, services):
    agent = make_agent(max_concurrent_runs=1)
    for number in range(3):
        submit_job(agent, number)

    set_restore_hold()
    services.flush_redis()
    grant_all_permits()
    assert list_active_inputs() == []
    get_restore_hold().delete()
    grant_all_permits()

    assert drain_runs() == [0, 1, 2]


def test_position_is_exact_in_a_long_queue(organization, make_agent):
    agent = make_agent(max_concurrent_runs=1, max_concurrent_runs_per_subject=1)
    triggers = [Trigger(agent, TriggerKind.JOB, "", subject=str(n % 2)) for n in range(300)]
    runs = [decision.run for decision in decide_triggers(organization.id, triggers)]

    positions = [1, 2, 98, 99, 100, 299]
    assert [get_status(runs[index])[0] for index in positions] == positions


@pytest.mark.parametrize("control", ["kill_switch", "pause", "archive"])
def test_controls_end_a_long_queue_in_batches_and_start_no_run(
    control, organization, make_agent, submit_job, actor, monkeypatch
):
    monkeypatch.setattr(queues, "STOP_BATCH_SIZE", 2)
    agent = make_agent(max_concurrent_runs=1)
    for _ in range(5):
        submit_job(agent)

    match control:
        case "kill_switch":
            set_kill_switch(agent, reason="Test", actor=actor)
        case "pause":
            pause_spend(organization, reason="Test", actor=actor)
        case "archive":
            archive_agent(agent, actor=actor)
    grant_all_permits()
    assert agent.runs.filter(status="queued", has_permit=False).count() == 2
    agent.refresh_from_db()
    assert admission.submit_job(agent, actor=actor).outcome == "suppressed"
    run_sweep()

    assert {run.status for run in agent.runs.all()} == {
        "canceled" if control == "archive" else "halted"
    }
    assert RunQueue.objects.get().length == 0
    assert list_discrepancies() == []


def test_subject_runs_do_not_overlap_around_an_approval(
    make_agent, submit_job, execute_due_runs, answer_interrupt
):
    code = "def main(run):\n    return run.input and run.confirm('Send?')"
    agent = make_agent(code, max_concurrent_runs_per_subject=1)
    first, second = submit_job(agent, True, subject="a"), submit_job(agent, False, subject="a")

    assert execute_due_runs(second).status == "queued"
    answer_interrupt(first)
    first, second = execute_due_runs(first), execute_due_runs(second)

    assert (first.result, second.status) == (True, "succeeded")
    assert first.finished_at < second.started_at


def test_default_agents_are_skipped_at_the_hourly_limit_after_one_was_delayed(
    plan, make_agent, submit_job
):
    update_fields(plan, max_runs_per_hour=2)
    delayed_agent, other_agent = make_agent(), make_agent()
    delayed_run = submit_job(delayed_agent)
    update_fields(delayed_run, admitted_at=delayed_run.created_at + timedelta(microseconds=1))
    RunQueue.objects.create(agent=delayed_agent, organization_id=delayed_run.organization_id)
    submit_job(other_agent)

    assert [submit_job(each).status for each in (other_agent, delayed_agent)] == ["skipped"] * 2
