"""Seeded property tests: no interleaving exceeds a limit, reorders a queue or strands a run."""

import random
from collections import Counter
from contextlib import suppress

import pytest
from django.db import transaction

from agents.definitions.agents import edit_agent
from agents.models import Run, RunQueue, TriggerKind
from agents.runs import wakeups
from agents.runs.admission import Trigger, decide_triggers
from agents.runs.finalization import cancel_run
from agents.runs.permits import grant_all_permits
from common.errors import ConflictError
from tests.support.concurrency import run_concurrently
from tests.support.domain import update_fields
from tests.support.queues import finish_run, resume_run, suspend_run

pytestmark = pytest.mark.django_db(transaction=True)

PLAN_LIMIT = 3
LIMITS = (None, 1, 2)
FIELDS = ("id", "agent", "subject", "status", "has_permit", "admitted_at", "finished_at")


def choose_limits(rng):
    return {
        "max_concurrent_runs": rng.choice(LIMITS),
        "max_concurrent_runs_per_subject": rng.choice(LIMITS),
    }


def read_runs():
    runs = Run.objects.exclude(status="skipped").order_by("created_at")
    return list(runs.values_list(*FIELDS, named=True))


def check_limits(runs, granted_runs, versions):
    """Assert that the limits and the order held when `granted_runs` received their permits."""
    runs = [run for run in runs if not run.finished_at]
    assert sum(run.has_permit for run in runs) <= PLAN_LIMIT
    for run in granted_runs:
        version = versions[run.agent]
        siblings = [other for other in runs if other.agent == run.agent]
        assert sum(other.has_permit for other in siblings) <= (
            version.max_concurrent_runs or PLAN_LIMIT
        )


def check_order(runs, admitted_runs, versions):
    """Assert that `admitted_runs` overtook only runs whose subject was at its limit."""
    runs = [run for run in runs if not run.finished_at]
    subject_counts = Counter((run.agent, run.subject) for run in runs if run.admitted_at)
    for run in admitted_runs:
        limit = versions[run.agent].max_concurrent_runs_per_subject
        if limit and run.subject:
            assert subject_counts[run.agent, run.subject] <= limit
        for earlier_run in runs[: runs.index(run)]:
            if earlier_run.agent == run.agent and not earlier_run.admitted_at:
                assert earlier_run.subject not in ("", run.subject)
                assert subject_counts[run.agent, earlier_run.subject] >= limit


def submit_batch(rng, organization, agents):
    triggers = [
        Trigger(rng.choice(agents), TriggerKind.JOB, "", subject=rng.choice(["", *"aab"]))
        for _ in range(rng.randint(1, 4))
    ]
    for decision in decide_triggers(organization.id, triggers):
        assert decision.outcome == "fired" or decision.agent.version.overflow == "skip"


def advance_run(rng, run):
    """Make a random transition that is valid for `run`, which holds a permit or is waiting."""
    if run.status == "waiting":
        resume_run(run)
    else:
        rng.choice([finish_run, finish_run, suspend_run])(run)


def list_advanceable_runs():
    runs = Run.objects.filter(has_permit=True) | Run.objects.filter(status="waiting")
    return list(runs.order_by("created_at"))


def assert_drained():
    grant_all_permits()
    assert not Run.objects.filter(finished_at=None).exists()
    assert not Run.objects.exclude(queue_state="").exists()
    assert not RunQueue.objects.exclude(length=0).exists()


@pytest.mark.parametrize("seed", range(4))
def test_limits_and_order_hold_under_random_operations(
    seed, plan, organization, make_agent, actor, services, monkeypatch
):
    rng, messages = random.Random(seed), []
    monkeypatch.setattr(wakeups, "submit_send", messages.append)
    hourly_limit = rng.choice([19, 1000])
    update_fields(plan, max_concurrent_runs=PLAN_LIMIT, max_runs_per_hour=hourly_limit)
    agents = [make_agent(overflow=overflow, **choose_limits(rng)) for overflow in ("queue", "skip")]
    runs = []

    for _ in range(120):
        unfinished_runs = [run for run in runs if not run.finished_at]
        match rng.choice(["submit", "advance", "deliver"] * 3 + ["tick", "tick", "fault", "user"]):
            case "submit":
                submit_batch(rng, organization, agents)
            case "advance" if candidates := list_advanceable_runs():
                advance_run(rng, rng.choice(candidates))
            case "deliver":  # After-commit calls arrive late and out of order, or are lost.
                rng.shuffle(messages)
                for send in [messages.pop() for _ in range(len(messages) // 2)]:
                    if rng.random() < 0.8:
                        send()
            case "tick":
                grant_all_permits()
            case "fault" if rng.random() < 0.5:
                services.flush_redis()
            case "fault":
                with transaction.atomic():
                    submit_batch(rng, organization, agents)
                    grant_all_permits()
                    transaction.set_rollback(True)
            case "user" if unfinished_runs and rng.random() < 0.5:
                cancel_run(Run(id=rng.choice(unfinished_runs).id), actor=actor)
            case "user":
                index = rng.randrange(len(agents))
                agents[index] = edit_agent(agents[index], choose_limits(rng), actor=actor)

        versions = {agent.id: agent.version for agent in agents}
        holder_ids = {run.id for run in runs if run.has_permit}
        admitted_ids = {run.id for run in runs if run.admitted_at}
        runs = read_runs()
        granted_runs = [run for run in runs if run.has_permit and run.id not in holder_ids]
        check_limits(runs, granted_runs, versions)
        check_order(runs, [run for run in granted_runs if run.id not in admitted_ids], versions)
        assert sum(bool(run.admitted_at) for run in runs) <= hourly_limit

    update_fields(plan, max_runs_per_hour=1000)
    while grant_all_permits() or (candidates := list_advanceable_runs()):
        for run in candidates:
            (resume_run if run.status == "waiting" else finish_run)(run)
    assert_drained()


def test_limits_and_subject_order_hold_under_concurrent_transactions(
    plan, organization, make_agent, actor
):
    update_fields(plan, max_concurrent_runs=PLAN_LIMIT)
    agent = make_agent(overflow="queue", max_concurrent_runs=2, max_concurrent_runs_per_subject=1)
    finished_submitters = []

    def submit_and_cancel(rng):
        try:
            for _ in range(8):
                submit_batch(rng, organization, [agent])
                newest_run = Run.objects.latest("created_at")
                if rng.random() < 0.3:
                    with suppress(ConflictError):
                        cancel_run(newest_run, actor=actor)
        finally:
            finished_submitters.append(rng)

    def execute_runs(rng):
        while len(finished_submitters) < 2 or Run.objects.filter(finished_at=None).exists():
            runs = read_runs()
            check_limits(runs, [run for run in runs if run.has_permit], {agent.id: agent.version})
            started_runs = [run for run in runs if run.admitted_at and not run.finished_at]
            subjects = [run.subject for run in started_runs if run.subject]
            assert len(subjects) == len(set(subjects))
            grant_all_permits()
            for run in list_advanceable_runs():
                with transaction.atomic():
                    locked_runs = Run.objects.select_for_update(no_key=True)
                    run = locked_runs.get(id=run.id)
                    if run.has_permit or run.status == "waiting":
                        advance_run(rng, run)

    functions = [submit_and_cancel, submit_and_cancel, execute_runs, execute_runs]
    results = run_concurrently(
        *(
            lambda seed=seed, function=function: function(random.Random(seed))
            for seed, function in enumerate(functions)
        )
    )

    assert results == [None] * len(functions)
    assert_drained()
    for subject in "ab":
        runs = agent.runs.filter(subject=subject).exclude(admitted_at=None)
        assert list(runs.order_by("admitted_at")) == list(runs.order_by("created_at"))
