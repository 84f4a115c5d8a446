"""Fixtures for staff users, who belong to no organization, and for every model in the admin."""

from datetime import timedelta
from decimal import Decimal

import pytest
import time_machine
from django.db import transaction
from django.utils import timezone
from django_celery_beat.models import IntervalSchedule, PeriodicTask

from accounts.access import build_staff_actor
from accounts.actions.invitations import create_invitation
from accounts.actions.staff import create_staff_token
from agents.controls.kill_switches import set_kill_switch
from agents.models import Attempt, Fault, Process, Run, SandboxProfile, Status
from agents.runs.finalization import TerminalState, finalize_run
from agents.runs.transitions import lock_run
from audit.actors import SYSTEM
from audit.models import Entry
from audit.trail import record_entry
from billing.charges import charge_sandbox_time
from billing.invoices import close_invoices
from billing.models import LostCall
from tests.support.api import ApiClient
from tests.support.domain import make_token, make_user, update_fields
from tests.support.pages import sign_in

PRIVATE_TEXT = "only-for-members"


def get_latest_entry(action):
    """Return the latest audit entry with `action` in any organization."""
    return Entry.objects.filter(action=action).latest("created_at")


@pytest.fixture
def staff(db):
    return make_user("staff", is_staff=True)


@pytest.fixture
def staff_member(staff):
    """Return the audit actor of the `staff` user."""
    return build_staff_actor(staff)


@pytest.fixture
def staff_client(staff):
    return sign_in(staff)


@pytest.fixture
def staff_api(staff):
    return ApiClient(create_staff_token(staff, "Billing", actor=SYSTEM)[1])


@pytest.fixture
def failed_run(make_agent, submit_job, connect_model, organization, owner, actor):
    """Return a failed run, and create rows of every other model that the admin lists.

    Each private field contains `PRIVATE_TEXT`.
    """
    connect_model()
    make_token(owner)
    create_invitation(organization, "new@example.com", "member", actor=actor)
    agent = make_agent(
        prompt=PRIVATE_TEXT, name="Digest", schedule="@daily", events=["document.published"]
    )
    run = submit_job(agent, {"text": PRIVATE_TEXT})
    update_fields(run, status=Status.RUNNING, subject=PRIVATE_TEXT)
    activity = {
        "call_path": "0",
        "position": 0,
        "kind": "model",
        "name": "model",
        "request": {"system": PRIVATE_TEXT},
        "output": PRIVATE_TEXT,
        "started_at": timezone.now().isoformat(),
    }
    Attempt.objects.create(run=run, number=1, worker_id=run.id, activities=[activity])
    LostCall.objects.create(
        organization_id=organization.id,
        run_id=run.id,
        call_path="0",
        model="compatible:scripted",
        cause=LostCall.Cause.WORKER_FAILURE,
        input_tokens=12_000,
        output_tokens=200,
        cost=Decimal("0.039"),
    )
    charge_sandbox_time(organization.id, run.id, timedelta(seconds=90), Decimal("0.1"))
    terminal_state = TerminalState.from_failure(
        Fault.PLATFORM, "model_error", f"The provider said: {PRIVATE_TEXT}"
    )
    with transaction.atomic():
        finalize_run(
            lock_run(run.id),
            terminal_state,
            result=PRIVATE_TEXT,
            log=PRIVATE_TEXT,
            traceback=PRIVATE_TEXT,
        )
    record_entry(organization.id, "interrupt.rejected", actor=actor, reason=PRIVATE_TEXT)

    set_kill_switch(make_agent(), reason="It loops.", actor=actor)
    SandboxProfile.objects.create(name="Large", hour_rate=Decimal("0.4"))
    Process.objects.create(
        kind="worker", host="worker-1", pid=7, thread_count=50, busy_thread_count=3
    )
    every_second = IntervalSchedule.objects.create(every=1, period="seconds")
    PeriodicTask.objects.create(name="agents.tick", task="agents.tick", interval=every_second)
    with time_machine.travel(timezone.now() + timedelta(days=32)):
        close_invoices()
    return Run.objects.get(id=run.id)
