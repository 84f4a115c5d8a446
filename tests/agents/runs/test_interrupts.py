from dataclasses import replace
from datetime import timedelta
from uuid import uuid4

import pytest
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.utils import timezone

from agents.models import Interrupt, Run
from agents.runs.attempts import claim_run
from agents.runs.finalization import cancel_run
from agents.runs.interrupt_emails import send_interrupt_emails
from agents.runs.interrupts import (
    answer_interrupt,
    create_interrupt,
    escalate_interrupts,
    expire_runs,
)
from audit.actors import SYSTEM
from audit.models import Entry
from billing.models import UsageRecord
from common.errors import ConflictError
from tests.support.concurrency import run_concurrently
from tests.support.domain import update_fields
from tests.support.runs import suspend_at_interrupt
from tests.support.stack import get_free_port

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def make_interrupt(make_agent, submit_job):
    """Return a factory that creates a run and returns the interrupt that it is waiting on."""

    @transaction.atomic
    def make_interrupt(kind="confirmation", **definition):
        submit_job(make_agent(**definition))
        return suspend_at_interrupt(claim_run(uuid4(), "").run, kind, question="Private words?")

    return make_interrupt


def get_interrupt_state(interrupt):
    interrupt = Interrupt.objects.get(id=interrupt.id)
    return interrupt.state, interrupt.approved, interrupt.run.status


def test_waiting_run_releases_permit_and_resumes_before_new_triggers(
    plan, make_interrupt, agent, submit_job, actor
):
    update_fields(plan, max_concurrent_runs=1, max_runs_per_hour=3)
    interrupt = make_interrupt()
    other_run = submit_job(agent)
    assert other_run.status == "queued"

    answer_interrupt(interrupt, approved=True, actor=actor)
    assert claim_run(uuid4(), "").run == other_run
    assert claim_run(uuid4(), "") is None
    cancel_run(other_run, actor=actor)
    assert submit_job(agent).cause == "max_concurrent_runs"
    assert claim_run(uuid4(), "").run == interrupt.run

    cancel_run(interrupt.run, actor=actor)
    assert submit_job(agent).status == "queued", "A resumption uses none of the hourly allowance."


def test_first_response_wins_and_is_audited(make_interrupt, actor):
    interrupt = make_interrupt()

    answer_interrupt(interrupt, approved=False, note="Not yet.", actor=actor)

    with pytest.raises(ConflictError, match="already rejected"):
        answer_interrupt(interrupt, approved=True, actor=actor)
    assert get_interrupt_state(interrupt) == ("answered", False, "queued")
    entry = Entry.objects.get(run_id=interrupt.run_id)
    assert (entry.action, entry.reason) == ("interrupt.rejected", "Not yet.")


def test_only_human_actor_can_answer_interrupt(make_interrupt, actor):
    interrupt = make_interrupt()
    for non_human_actor in (SYSTEM, replace(actor, kind="agent")):
        with pytest.raises(PermissionDenied):
            answer_interrupt(interrupt, approved=True, actor=non_human_actor)


def test_unanswered_interrupt_escalates_then_expires(make_interrupt, actor, time_machine):
    interrupt = make_interrupt(attention_seconds=100)
    started_at = timezone.now()

    def run_tick_after(seconds):
        time_machine.move_to(started_at + timedelta(seconds=seconds))
        expire_runs()
        escalate_interrupts()
        return get_interrupt_state(interrupt)

    assert run_tick_after(40) == ("pending", None, "waiting")
    assert run_tick_after(60) == ("escalated", None, "waiting")
    assert run_tick_after(101) == ("expired", None, "expired")
    with pytest.raises(ConflictError, match="is closed"):
        answer_interrupt(interrupt, approved=True, actor=actor)


def test_escalated_interrupt_can_be_answered(make_interrupt, actor):
    interrupt = update_fields(make_interrupt(), escalate_at=timezone.now())
    escalate_interrupts()

    answer_interrupt(interrupt, approved=True, actor=actor)

    assert get_interrupt_state(interrupt) == ("answered", True, "queued")


def test_response_after_deadline_is_rejected_before_expiry_task_runs(make_interrupt, actor):
    interrupt = update_fields(make_interrupt(), deadline=timezone.now())

    with pytest.raises(ConflictError, match="is closed"):
        answer_interrupt(interrupt, approved=True, actor=actor)


def test_interrupt_deadline_is_capped_at_run_deadline(make_interrupt):
    interrupt = make_interrupt(deadline_seconds=60)

    assert interrupt.deadline == interrupt.run.deadline


def test_canceling_run_expires_its_interrupt(make_interrupt, actor):
    interrupt = make_interrupt()

    cancel_run(interrupt.run, actor=actor)

    assert get_interrupt_state(interrupt) == ("expired", None, "canceled")
    with pytest.raises(ConflictError, match="Canceled by"):
        answer_interrupt(interrupt, approved=True, actor=actor)


def test_concurrent_response_and_expiry_have_one_outcome(make_interrupt, actor):
    for lead_ms in range(0, 45, 3):
        interrupt = update_fields(
            make_interrupt(), deadline=timezone.now() + timedelta(milliseconds=lead_ms)
        )

        def expire_at_deadline(interrupt=interrupt):
            while timezone.now() <= interrupt.deadline:
                pass
            expire_runs()

        answered, expired = run_concurrently(
            lambda interrupt=interrupt: answer_interrupt(interrupt, approved=True, actor=actor),
            expire_at_deadline,
        )

        assert expired is None
        assert (type(answered), *get_interrupt_state(interrupt)) in [
            (Interrupt, "answered", True, "queued"),
            (ConflictError, "expired", None, "expired"),
        ]
        if interrupt.run.id in Run.objects.filter(status="queued").values_list("id", flat=True):
            cancel_run(interrupt.run, actor=actor)
    assert UsageRecord.objects.count() == 15


def test_concurrent_response_and_cancel_have_one_outcome(make_interrupt, actor):
    for _ in range(15):
        interrupt = make_interrupt()

        answered, canceled = run_concurrently(
            lambda interrupt=interrupt: answer_interrupt(interrupt, approved=True, actor=actor),
            lambda interrupt=interrupt: cancel_run(interrupt.run, actor=actor),
        )

        assert isinstance(canceled, Run)
        assert (type(answered), *get_interrupt_state(interrupt)) in [
            (Interrupt, "answered", True, "canceled"),
            (ConflictError, "expired", None, "canceled"),
        ]
    assert UsageRecord.objects.count() == 15
    assert claim_run(uuid4(), "") is None


@pytest.mark.parametrize(
    ("kind", "roles"),
    [("confirmation", ["approver", "editor", "owner"]), ("approval", ["approver", "owner"])],
)
def test_authorized_roles_are_emailed_once_and_owners_again_on_escalation(
    kind, roles, make_interrupt, make_member, mailoutbox
):
    for role in ("viewer", "editor", "approver"):
        make_member(role)
    interrupt = make_interrupt(kind, name="Line one\nBcc: x@example.com")

    def send_and_list_roles():
        mailoutbox.clear()
        send_interrupt_emails()
        return sorted(message.to[0].split("-")[0] for message in mailoutbox)

    assert send_and_list_roles() == roles
    text = mailoutbox[0].message().as_string()
    assert f"/attention/{interrupt.id}/" in text
    assert "Private words" not in text
    assert send_and_list_roles() == []
    update_fields(interrupt, escalate_at=timezone.now())
    escalate_interrupts()
    assert send_and_list_roles() == ["owner"]


def test_failed_email_is_retried(make_interrupt, settings, mailoutbox, time_machine):
    make_interrupt()
    original_backend = settings.EMAIL_BACKEND
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", get_free_port()
    send_interrupt_emails()

    settings.EMAIL_BACKEND = original_backend
    time_machine.move_to(timezone.now() + timedelta(minutes=3))
    send_interrupt_emails()

    assert len(mailoutbox) == 1


def test_many_requests_of_one_run_share_emails_and_expire_together(
    make_interrupt, actor, mailoutbox, time_machine
):
    first = make_interrupt(attention_seconds=100)
    run = first.run
    for position in range(1, 30):
        step = run.steps.create(position=position, call_path=f"0.{position}.0", request={})
        create_interrupt(run, step, kind="confirmation", question="Another?")
    answer_interrupt(first, approved=True, actor=actor)

    def run_tick_after(seconds):
        time_machine.move_to(first.created_at + timedelta(seconds=seconds))
        expire_runs()
        escalate_interrupts()
        send_interrupt_emails()
        return len(mailoutbox)

    assert [run_tick_after(seconds) for seconds in (30, 40, 90, 95, 200)] == [1, 1, 2, 2, 2]
    for message in mailoutbox:
        assert "has 29 open requests" in message.body
        assert f"/attention/?run={run.id}" in message.body
    assert run.interrupts.filter(state="expired").count() == 29
