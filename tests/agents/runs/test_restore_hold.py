"""Tests of the restore hold, which suspends a restored installation until `corral release`."""

from datetime import timedelta
from uuid import uuid4

import pytest
from django.core.exceptions import PermissionDenied
from django.core.management import call_command
from django.utils import timezone

from agents import tasks
from agents.controls.kill_switches import clear_kill_switch, set_kill_switch
from agents.models import Attempt, Decision, KillSwitch, Run
from agents.runs.attempts import claim_run
from agents.runs.finalization import cancel_run
from agents.runs.forks import replay_run
from agents.runs.interrupts import answer_interrupt
from agents.runs.restore_hold import get_restore_hold, set_restore_hold
from agents.triggers.diagnosis import diagnose_agent
from audit.actors import Actor, ActorKind
from billing.models import MonthlyLimit, SpendNotice
from common.errors import ConflictError
from notifications.actions.endpoints import create_endpoint
from notifications.models import Delivery, NotificationEndpoint
from tests.support.pages import read_text
from tests.support.waiting import wait_for

STAFF = Actor(ActorKind.STAFF, "Staff")


def run_control_tasks():
    for task in (
        tasks.process_tick,
        tasks.run_sweep,
        tasks.deliver_notifications,
        tasks.deliver_spend_notices,
    ):
        task()


def list_statuses():
    return sorted(Run.objects.values_list("status", flat=True))


@pytest.mark.parametrize("has_control_worker", [True, False])
def test_nonterminal_runs_are_suspended_and_finish_after_release(
    has_control_worker, make_interrupt, agent, submit_job, execute_due_runs, actor
):
    answered, unanswered = make_interrupt(), make_interrupt()
    submit_job(agent)
    claim_run(uuid4(), "")
    yesterday = timezone.now() - timedelta(days=1)
    Attempt.objects.update(created_at=yesterday, last_heartbeat_at=yesterday)
    submit_job(agent)

    set_restore_hold()
    answer_interrupt(answered, approved=True, actor=actor)
    if has_control_worker:
        run_control_tasks()
    execute_due_runs()
    assert set(list_statuses()) <= {"queued", "running", "waiting"}

    call_command("release")
    answer_interrupt(unanswered, approved=True, actor=actor)
    run_control_tasks()
    execute_due_runs()
    assert list_statuses() == ["succeeded"] * 4


def test_jobs_are_suppressed_and_events_are_deferred(make_agent, submit_job, api, project):
    agent = make_agent(events=["ticket"])
    set_restore_hold()

    assert submit_job(agent) is None
    api.post("events/", {"project": project.id, "type": "ticket"})
    run_control_tasks()
    assert "corral release" in Decision.objects.get(cause="kill_switch").reason
    assert list_statuses() == []

    clear_kill_switch(get_restore_hold(), actor=STAFF)
    run_control_tasks()
    assert list_statuses() == ["queued"]


def test_notifications_and_email_are_deferred_until_release(
    make_interrupt, start_http_server, project, actor, mailoutbox
):
    fields = {"name": "Chat", "url": start_http_server().url, "topics": ["interrupt.asked"]}
    create_endpoint(project, actor=actor, **fields)
    make_interrupt()
    SpendNotice.objects.create(
        organization=project.organization,
        month=timezone.now().date().replace(day=1),
        limit=MonthlyLimit.QUOTA,
        limit_value=100,
        percent=80,
        email_due_at=timezone.now(),
    )
    set_restore_hold()

    run_control_tasks()
    assert (
        NotificationEndpoint.objects.get().available_at <= timezone.now()
    )  # No sender has leased it.
    assert (mailoutbox, Delivery.objects.get().attempt_count) == ([], 0)

    call_command("release")
    run_control_tasks()
    assert len(mailoutbox) == 2
    wait_for(Delivery.objects.filter(state="delivered").exists)


def test_restore_hold_is_independent_of_other_kill_switches(make_interrupt, actor):
    interrupt = make_interrupt()
    set_restore_hold()
    set_restore_hold()  # Simulates restoring a backup taken during a restore hold.

    with pytest.raises(PermissionDenied):
        clear_kill_switch(get_restore_hold(), actor=actor)
    set_kill_switch(None, reason="Incident", actor=STAFF)
    call_command("release")

    assert Run.objects.get(id=interrupt.run_id).status == "halted"
    assert KillSwitch.objects.get().reason == "Incident"


def test_kill_switch_page_shows_release_command(client, owner, organization):
    set_restore_hold()
    client.force_login(owner)

    response = client.get("/kill-switches/")

    assert "corral release" in read_text(response)
    assert "Only staff can lift it" in read_text(response)
    assert list(response.context["organizations"]) == [organization]


def test_replay_is_rejected_and_diagnosis_reports_restore_hold(agent, submit_job, actor):
    run = cancel_run(submit_job(agent), actor=actor)
    set_restore_hold()

    with pytest.raises(ConflictError, match="corral release"):
        replay_run(run)
    details = {finding.code: finding.detail for finding in diagnose_agent(agent)}
    assert "corral release" in details["kill_switch"]
