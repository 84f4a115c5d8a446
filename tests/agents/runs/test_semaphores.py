import subprocess
import sys
from collections import Counter
from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone

from agents.models import Decision, Run
from agents.runs import admission
from agents.runs.finalization import cancel_run
from agents.runs.permits import grant_all_permits
from agents.runs.semaphores import repair_semaphores
from audit.models import Entry
from billing.models import UsageRecord
from common.errors import ServiceUnavailableError
from common.redis import build_redis_key, get_redis
from tests.support.domain import make_project, update_fields

pytestmark = pytest.mark.django_db(transaction=True)

SUBMITTER_SCRIPT = """
import sys, django
django.setup()
from concurrent.futures import ThreadPoolExecutor
from django.db import connection
from agents.runs.admission import submit_job
from agents.models import Agent
from audit.actors import SYSTEM

agent = Agent.objects.get()
def submit(_):
    submit_job(agent, actor=SYSTEM)
    connection.close()
print(flush=True)
sys.stdin.read()
list(ThreadPoolExecutor(5).map(submit, range(20)))
"""


def count_permits(organization):
    return get_redis().zcard(build_redis_key("slots", organization.id))


def test_trigger_over_concurrency_limit_is_skipped_and_not_billed(plan, agent, submit_job):
    update_fields(plan, max_concurrent_runs=2)

    *runs, skipped_run = (submit_job(agent) for _ in range(3))

    assert [run.status for run in runs] == ["queued", "queued"]
    assert (skipped_run.status, skipped_run.cause, skipped_run.credits) == (
        "skipped",
        "max_concurrent_runs",
        0,
    )
    assert "concurrency limit" in skipped_run.reason
    assert not UsageRecord.objects.exists()
    assert not Entry.objects.filter(run_id=skipped_run.id).exists()


def test_skipped_triggers_are_grouped_by_agent_limit_and_hour(
    plan, make_agent, submit_job, time_machine
):
    time_machine.move_to(timezone.now().replace(minute=10))
    update_fields(plan, max_concurrent_runs=1)
    agent, other = make_agent(), make_agent()
    submit_job(agent)

    skipped_run_ids = {submit_job(agent, number).id for number in range(3)}
    other_agent_run = submit_job(other)
    time_machine.shift(timedelta(hours=1))
    next_hour_run = submit_job(agent)

    skipped_run = Run.objects.get(id__in=skipped_run_ids)
    assert (
        skipped_run.skipped_count,
        other_agent_run.skipped_count,
        next_hour_run.skipped_count,
    ) == (3, 1, 1)
    assert sorted(decision.input for decision in skipped_run.decisions.all()) == [0, 1, 2]


def test_finished_run_releases_permit_but_counts_toward_hourly_limit(
    plan, agent, submit_job, actor
):
    update_fields(plan, max_concurrent_runs=1, max_runs_per_hour=2)
    for _ in range(2):
        cancel_run(submit_job(agent), actor=actor)

    decision = admission.submit_job(agent, actor=actor)

    assert (decision.run.status, decision.cause) == ("skipped", "max_runs_per_hour")
    assert 3500 < decision.retry_after <= 3600


def test_hourly_limit_uses_sliding_window(plan, organization, agent, submit_job):
    update_fields(plan, max_runs_per_hour=2)
    old, recent = submit_job(agent), submit_job(agent)
    now = get_redis().time()[0]
    timestamps = {str(old.id): now - 3601, str(recent.id): now - 3500}
    get_redis().zadd(build_redis_key("hour", organization.id), timestamps)

    assert [submit_job(agent).status for _ in range(2)] == ["queued", "skipped"]


def test_skipped_triggers_do_not_count_toward_hourly_limit(plan, agent, submit_job, actor):
    update_fields(plan, max_concurrent_runs=1, max_runs_per_hour=2)
    first = submit_job(agent)
    assert {submit_job(agent).status for _ in range(5)} == {"skipped"}

    cancel_run(first, actor=actor)

    assert submit_job(agent).status == "queued"


def test_limits_are_per_organization(plan, agent, make_agent, submit_job):
    update_fields(plan, max_concurrent_runs=1)
    other_agent = make_agent(project=make_project(plan=plan))

    assert [submit_job(target_agent).status for target_agent in (agent, other_agent)] == [
        "queued",
        "queued",
    ]


@pytest.mark.parametrize("limit", ["max_concurrent_runs", "max_runs_per_hour"])
def test_limits_are_exact_under_requests_from_several_processes(limit, plan, agent, service_env):
    update_fields(plan, **{limit: 17})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": service_env}
    processes = [
        subprocess.Popen([sys.executable, "-c", SUBMITTER_SCRIPT], **pipes) for _ in range(3)
    ]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    assert [process.wait(60) for process in processes] == [0, 0, 0]

    outcomes = Counter(Decision.objects.values_list("outcome", flat=True))
    assert outcomes == {"fired": 17, "suppressed": 43}
    assert sum(skipped_run.skipped_count for skipped_run in Run.objects.filter(cause=limit)) == 43


@pytest.mark.parametrize("limit", ["max_concurrent_runs", "max_runs_per_hour"])
def test_limits_are_enforced_after_redis_data_loss(limit, plan, agent, submit_job, services):
    update_fields(plan, **{limit: 3})
    submit_job(agent)
    services.flush_redis()
    submit_job(agent)
    services.restart_redis()

    assert [submit_job(agent).status for _ in range(2)] == ["queued", "skipped"]


def test_semaphores_from_previous_redis_process_are_rebuilt(plan, organization, agent, submit_job):
    update_fields(plan, max_concurrent_runs=1)
    submit_job(agent)
    get_redis().delete(build_redis_key("slots", organization.id))
    get_redis().set(build_redis_key("whole", organization.id), "an earlier process")

    assert submit_job(agent).status == "skipped"


def test_redis_outage_blocks_admission_but_not_cancellation(agent, submit_job, actor, services):
    run = submit_job(agent)
    services.redis.kill()

    with pytest.raises(ServiceUnavailableError, match="Redis"):
        submit_job(agent)
    assert cancel_run(run, actor=actor).status == "canceled"
    assert Decision.objects.count() == 1


def test_permit_of_rolled_back_run_is_released(plan, organization, agent, submit_job):
    update_fields(plan, max_concurrent_runs=1, max_runs_per_hour=1)

    def leak_permit():
        with transaction.atomic():
            assert submit_job(agent).status == "queued"
            transaction.set_rollback(True)
        assert count_permits(organization) == 1

    leak_permit()
    repair_semaphores()
    assert count_permits(organization) == 0
    leak_permit()
    assert submit_job(agent).status == "queued"


def test_delayed_run_acquires_permit_when_due_before_new_triggers(
    plan, make_agent, submit_job, actor
):
    update_fields(plan, max_concurrent_runs=1)
    agent = make_agent(coalesce_seconds=600)
    delayed, immediate = submit_job(agent, subject="a"), submit_job(agent)
    assert (delayed.has_permit, immediate.has_permit) == (False, True)

    update_fields(delayed, due_at=timezone.now())
    grant_all_permits()
    assert not Run.objects.get(id=delayed.id).has_permit
    cancel_run(immediate, actor=actor)

    assert Run.objects.get(id=delayed.id).has_permit
    assert submit_job(agent).status == "skipped"
