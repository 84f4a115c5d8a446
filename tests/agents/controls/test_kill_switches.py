from functools import partial

import pytest
from django.core.exceptions import PermissionDenied, ValidationError

from agents.controls.kill_switches import clear_kill_switch, set_kill_switch
from agents.models import KillSwitch, Run
from agents.runs import admission
from agents.runs.forks import fork_run, replay_run
from audit.trail import INSTALLATION_ID
from billing.models import UsageRecord
from common.errors import ConflictError
from tests.support.concurrency import run_concurrently
from tests.support.domain import make_project
from tests.support.runs import get_activity, list_containers
from tests.support.staff import get_latest_entry
from tests.support.waiting import wait_for


def reload_run(run):
    return Run.with_replays.get(id=run.id)


@pytest.mark.parametrize(("scope", "halted_count"), [("agent", 1), ("organization", 2), (None, 3)])
def test_kill_switch_blocks_its_scope_until_lifted(
    make_agent,
    submit_job,
    actor,
    staff_member,
    django_capture_on_commit_callbacks,
    scope,
    halted_count,
):
    agents = [make_agent(), make_agent(), make_agent(project=make_project())]
    runs = [submit_job(agent) for agent in agents]
    target = {"agent": agents[0], "organization": runs[0].organization}.get(scope)
    with django_capture_on_commit_callbacks(execute=True):
        switch = set_kill_switch(target, reason="It loops.", actor=staff_member)

    unaffected_count = 3 - halted_count
    assert [reload_run(run).status for run in runs] == ["halted"] * halted_count + [
        "queued"
    ] * unaffected_count
    assert (
        reload_run(runs[0]).reason
        == f"The {scope or 'installation'}'s kill switch is on: It loops."
    )
    decisions = [admission.submit_job(agent, None, actor=actor) for agent in agents]
    assert [decision.outcome for decision in decisions] == ["suppressed"] * halted_count + [
        "fired"
    ] * unaffected_count
    assert fork_run(reload_run(runs[0]), actor=actor).cause == "kill_switch"
    entry = get_latest_entry("kill_switch.set")
    assert entry.organization_id == (runs[0].organization_id if scope else INSTALLATION_ID)
    assert (entry.reason, entry.actor_id) == ("It loops.", staff_member.id)

    clear_kill_switch(switch, actor=staff_member)
    assert (submit_job(agents[0]).status, reload_run(runs[0]).status) == ("queued", "halted")


def test_kill_switch_halts_running_runs_waiting_runs_and_replays(
    make_agent, submit_job, run_agent, execute_in_background, organization, actor
):
    finished_run = run_agent()
    waiting = run_agent("def main(run):\n    run.confirm('Go on?')")
    running = submit_job(make_agent("def main(run):\n    run.shell('sleep 600')"))
    with execute_in_background():
        wait_for(lambda: get_activity(running))
        replay = replay_run(finished_run)
        set_kill_switch(organization, reason="Stop.", actor=actor)
        halted = [reload_run(run) for run in (waiting, running, replay)]
    assert {(run.status, run.cause) for run in halted} == {("halted", "kill_switch")}
    assert reload_run(finished_run).status == "succeeded"
    assert not waiting.interrupts.get().is_open
    assert UsageRecord.objects.get(run_id=running.id).sandbox_seconds > 0
    wait_for(lambda: not list_containers())
    with pytest.raises(ConflictError, match="kill switch is on"):
        replay_run(finished_run)


def test_staff_and_owner_kill_switches_are_independent(agent, organization, actor, staff_member):
    staff_switch = set_kill_switch(organization, reason="Abuse", actor=staff_member)
    owner_switch = set_kill_switch(organization, reason="Ours", actor=actor)
    clear_kill_switch(owner_switch, actor=actor)
    with pytest.raises(PermissionDenied, match="Only staff can lift"):
        clear_kill_switch(staff_switch, actor=actor)
    with pytest.raises(PermissionDenied, match="Only staff can stop"):
        set_kill_switch(None, reason="All", actor=actor)
    with pytest.raises(ConflictError, match="already been lifted"):
        clear_kill_switch(owner_switch, actor=actor)
    assert admission.submit_job(agent, None, actor=actor).reason.endswith("Abuse")


@pytest.mark.parametrize("reason", ["", " \n", "x" * 501])
def test_blank_or_overlong_reason_is_rejected(agent, actor, reason):
    with pytest.raises(ValidationError, match="Enter a reason"):
        set_kill_switch(agent, reason=reason, actor=actor)


def test_concurrent_requests_create_one_kill_switch(transactional_db, staff_member):
    switches = run_concurrently(
        *[partial(set_kill_switch, None, reason="Stop.", actor=staff_member)] * 6
    )
    assert set(switches) == {KillSwitch.objects.get()}
