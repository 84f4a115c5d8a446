"""Tests of trigger coalescing, loop prevention and retrying skipped triggers."""

import random
from collections import Counter
from datetime import timedelta

import pytest
from django.utils import timezone

from agents.definitions.agents import set_agent_enabled
from agents.models import Decision, Run
from agents.runs.admission import MAX_CHAIN_DEPTH
from agents.runs.finalization import cancel_run
from agents.runs.forks import fork_run
from agents.runs.permits import grant_all_permits
from agents.triggers.skips import list_retryable_triggers, retry_skipped_triggers
from audit.models import Entry
from common.errors import ConflictError, LimitExceededError
from content.actions.documents import create_document, publish_document
from content.actions.events import emit_events
from content.models import Event
from tests.support.concurrency import run_concurrently
from tests.support.domain import make_project, update_fields
from tests.support.triggers import consume_all_events, list_outcomes, send_test_events

LIST_TRIGGERS = "def main(run):\n    return [trigger['input'] for trigger in run.triggers]"


@pytest.fixture(autouse=True)
def _move_to_start_of_hour(request, time_machine):
    """Move the clock to minute 1, because skipped triggers are grouped by hour.

    Tests that use `worker` keep the real time, because workers use the database clock.
    """
    if "worker" not in request.fixturenames:
        time_machine.move_to(timezone.now().replace(minute=1))


def test_triggers_coalesce_only_for_same_agent_and_subject(project, make_agent, submit_job):
    coalescing_agent, other_agent = (
        make_agent(events=["ticket.*"], coalesce_seconds=60) for _ in range(2)
    )
    immediate_agent = make_agent(events=["ticket.*"])
    for subject in ("a", "b", "", ""):
        send_test_events(project, subject=subject)
    consume_all_events()
    send_test_events(project, "ticket.updated", subject="a")
    consume_all_events()
    submit_job(coalescing_agent, subject="b")

    assert list_outcomes(coalescing_agent) == ["fired"] * 4 + ["coalesced"] * 2
    assert list_outcomes(other_agent) == ["fired"] * 4 + ["coalesced"]
    assert list_outcomes(immediate_agent) == ["fired"] * 5


def test_continuous_events_do_not_extend_coalescing_window(project, make_agent, time_machine):
    agent = make_agent(events=["ticket.*"], coalesce_seconds=60)
    permit_states = []
    for _ in range(8):
        send_test_events(project, subject="a")
        consume_all_events()
        grant_all_permits()
        permit_states.append(agent.runs.get().has_permit)
        time_machine.shift(timedelta(seconds=11))

    run = agent.runs.get()
    assert run.due_at == run.created_at + timedelta(seconds=60)
    assert permit_states == [False] * 6 + [True] * 2


def test_trigger_size_limit_starts_new_run(project, make_agent):
    agent = make_agent(events=["ticket.*"], coalesce_seconds=60)
    for count in (3, 3):
        send_test_events(project, data="x" * 1_000_000, subject="a", count=count)
        consume_all_events()

    assert list_outcomes(agent) == ["fired", *["coalesced"] * 3, "fired", "coalesced"]


def test_every_event_gets_decision_with_coalescing_and_hourly_limit(
    project, plan, make_agent, execute_due_runs
):
    update_fields(plan, max_runs_per_hour=3)
    agent = make_agent(LIST_TRIGGERS, events=["ticket.*"], coalesce_seconds=600)
    for number in range(40):
        send_test_events(project, data=number, subject=f"ticket {number % 4}")
        if number % 7 == 0:
            consume_all_events()
    consume_all_events()
    agent.runs.update(due_at=timezone.now())
    execute_due_runs()
    send_test_events(project, subject="ticket 0", count=10)
    consume_all_events()

    assert Counter(list_outcomes(agent)) == {"fired": 3, "coalesced": 27, "max_runs_per_hour": 20}
    results = sorted(run.result for run in agent.runs.filter(status="succeeded"))
    assert results == [list(range(start, 40, 4)) for start in range(3)]
    assert sum(skipped_run.skipped_count for skipped_run in agent.runs.all()) == 20


@pytest.mark.parametrize("seed", range(4))
def test_decisions_do_not_depend_on_batch_size(seed, plan, make_agent):
    rng = random.Random(seed)
    update_fields(plan, max_concurrent_runs=rng.randint(1, 6), max_runs_per_hour=rng.randint(4, 12))
    subjects = rng.choices(["", "a", "b", "c", "d", "e"], k=25)

    def collect_outcomes(batch_size):
        project = make_project(plan=plan)
        agents = [
            make_agent(events=["*"], coalesce_seconds=seconds, project=project)
            for seconds in (0, 600)
        ]
        for number, subject in enumerate(subjects):
            send_test_events(project, subject=subject)
            if number % batch_size == 0:
                consume_all_events()
        consume_all_events()
        return [list_outcomes(agent) for agent in agents]

    assert collect_outcomes(1) == collect_outcomes(24)


def test_change_by_agent_triggers_only_other_agents(project, make_agent, actor, execute_due_runs):
    code = """
        def main(run):
            run.tool("documents_unpublish", id=run.input["document"])
    """
    agent = make_agent(code, events=["document.*"], tools={"documents_unpublish": "allow"})
    other_agent = make_agent(events=["document.unpublished"])
    publish_document(create_document(project, "News", actor=actor), actor=actor)

    consume_all_events()
    execute_due_runs()
    consume_all_events()

    assert (list_outcomes(agent), list_outcomes(other_agent)) == (
        ["fired", "own_change"],
        ["fired"],
    )


def test_mutual_trigger_loop_stops_at_max_chain_depth(project, make_agent, actor, execute_due_runs):
    for event, tool in (("published", "documents_unpublish"), ("unpublished", "documents_publish")):
        code = f"def main(run):\n    run.tool('{tool}', id=run.input['document'])"
        make_agent(code, events=[f"document.{event}"], tools={tool: "allow"})
    publish_document(create_document(project, "News", actor=actor), actor=actor)

    for _ in range(MAX_CHAIN_DEPTH + 4):
        consume_all_events()
        execute_due_runs()

    decisions = Decision.objects.order_by("created_at")
    assert [decision.cause for decision in decisions] == [""] * (MAX_CHAIN_DEPTH + 1) + [
        "chain_too_deep"
    ]
    assert {run.status for run in Run.objects.all()} == {"succeeded"}


def test_coalescing_keeps_maximum_chain_depth(project, make_agent):
    agent = make_agent(events=["*"], coalesce_seconds=60)
    for depth in (0, 4, 1):
        emit_events(project.id, [Event(type="a", subject="a", depth=depth)])
        consume_all_events()

    assert agent.runs.get().depth == 4


@pytest.fixture
def skipped_run(plan, agent, submit_job, actor):
    """A skipped run with three triggers. The run that held the only permit has been canceled."""
    update_fields(plan, max_concurrent_runs=1)
    blocker, *_, skipped_run = (submit_job(agent, input) for input in ("blocker", 1, 2, 3))
    cancel_run(blocker, actor=actor)
    return skipped_run


def test_skipped_triggers_run_once_oldest_first_within_limits(skipped_run, plan, actor):
    update_fields(plan, max_concurrent_runs=2)
    assert [
        decision.run.input for decision in retry_skipped_triggers(skipped_run, actor=actor)
    ] == [1, 2]
    with pytest.raises(LimitExceededError):
        retry_skipped_triggers(skipped_run, actor=actor)

    update_fields(plan, max_concurrent_runs=9)
    assert [
        decision.run.input for decision in retry_skipped_triggers(skipped_run, actor=actor)
    ] == [3]
    with pytest.raises(ConflictError, match="already been retried"):
        retry_skipped_triggers(skipped_run, actor=actor)

    assert Run.objects.get(status="skipped").skipped_count == 3
    assert Entry.objects.filter(action="run.retried", run_id=skipped_run.id).count() == 2


def test_concurrent_retries_run_each_skipped_trigger_once(
    transactional_db, skipped_run, plan, actor
):
    update_fields(plan, max_concurrent_runs=9)

    run_concurrently(*[lambda: retry_skipped_triggers(skipped_run, actor=actor)] * 2)

    assert sorted(run.input for run in Run.objects.filter(status="queued")) == [1, 2, 3]


@pytest.mark.parametrize("cause", ["disabled", "paused"])
def test_blocked_retry_preserves_skipped_triggers(cause, skipped_run, agent, account, actor):
    if cause == "paused":
        update_fields(account, paused_at=timezone.now())
    else:
        set_agent_enabled(agent, False, actor=actor)

    with pytest.raises(ConflictError, match=cause):
        retry_skipped_triggers(skipped_run, actor=actor)

    assert list_retryable_triggers(skipped_run).count() == 3


def test_retried_events_with_same_subject_coalesce_without_delay(
    project, plan, make_agent, submit_job, actor
):
    update_fields(plan, max_runs_per_hour=1)
    agent = make_agent(events=["*"], coalesce_seconds=600)
    submit_job(agent)
    send_test_events(project, subject="a", count=3)
    consume_all_events()
    update_fields(plan, max_runs_per_hour=2)

    decisions = retry_skipped_triggers(agent.runs.get(status="skipped"), actor=actor)

    assert [decision.outcome for decision in decisions] == ["fired", "coalesced", "coalesced"]
    assert decisions[0].run.has_permit


def test_skipped_fork_is_retried_as_fork(plan, agent, submit_job, actor):
    update_fields(plan, max_runs_per_hour=1)
    original_run = cancel_run(submit_job(agent, "original"), actor=actor)
    skipped_run, _ = (fork_run(original_run, actor=actor).run for _ in range(2))
    update_fields(plan, max_runs_per_hour=2)

    (decision,) = retry_skipped_triggers(skipped_run, actor=actor)

    assert (decision.run.forked_from, decision.run.input) == (original_run, "original")
    assert (list_retryable_triggers(skipped_run).count(), skipped_run.decisions.count()) == (1, 2)
