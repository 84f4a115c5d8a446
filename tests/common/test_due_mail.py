"""Tests of each queued email type, with an SMTP server that rejects one of three recipients."""

from collections import Counter
from datetime import timedelta

import pytest
from django.urls import reverse
from django.utils import timezone

from accounts.models import OrganizationMember
from agents.models import Interrupt, ScheduleAlert
from agents.runs.interrupt_emails import send_interrupt_emails
from agents.runs.interrupts import escalate_interrupts
from agents.runs.schedule_alerts import send_schedule_alerts
from billing.models import MonthlyLimit, SpendNotice
from common.due_mail import RETRY_AFTER, RETRY_PERIOD
from notifications.actions.spend_emails import send_notice_emails
from tests.support.domain import make_user, update_fields
from tests.support.smtp import run_smtp_server


@pytest.fixture
def smtp(settings):
    with run_smtp_server(settings) as server:
        yield server


@pytest.fixture
def recipients(owner, organization):
    owners = [make_user("owner"), make_user("owner")]
    for user in owners:
        OrganizationMember.objects.create(organization=organization, user=user, role="owner")
    return [owner.email, *(user.email for user in owners)]


@pytest.fixture
def send_notice(organization, recipients, time_machine):
    SpendNotice.objects.create(
        organization=organization,
        month=timezone.now().date().replace(day=1),
        limit=MonthlyLimit.QUOTA,
        limit_value=100,
        percent=80,
        email_due_at=timezone.now(),
    )

    def send_after_delay(delay=RETRY_AFTER):
        time_machine.move_to(timezone.now() + delay + timedelta(seconds=1))
        send_notice_emails()

    return send_after_delay


@pytest.mark.parametrize("command", ["RCPT", "DATA"])
@pytest.mark.parametrize("index", range(3))
def test_5xx_is_final_and_affects_no_other_recipient(command, index, smtp, recipients, send_notice):
    smtp.statuses[command, recipients[index]] = 550

    send_notice()
    send_notice()

    assert Counter(smtp.attempted_recipients) == Counter(recipients)
    assert set(smtp.accepted_recipients) == set(recipients) - {recipients[index]}
    assert SpendNotice.objects.get().email_due_at is None


@pytest.mark.parametrize(
    ("command", "status"), [("RCPT", 450), ("RCPT", 421), ("DATA", 451), ("RCPT", None)]
)
def test_temporary_failure_is_retried_for_its_recipient_only(
    command, status, smtp, recipients, send_notice
):
    smtp.statuses[command, recipients[1]] = status
    send_notice()
    send_notice()
    assert sorted(smtp.accepted_recipients) == sorted(recipients[::2])

    smtp.statuses.clear()
    send_notice()

    assert Counter(smtp.accepted_recipients) == Counter(recipients)
    assert SpendNotice.objects.get().email_due_at is None


def test_retries_end_after_the_retry_period(smtp, recipients, send_notice):
    smtp.statuses["RCPT", recipients[0]] = 450

    send_notice()
    send_notice(RETRY_PERIOD)

    assert SpendNotice.objects.get().email_due_at is None


def test_failed_quit_sends_no_duplicate(smtp, recipients, send_notice):
    smtp.statuses = {("QUIT", recipient): None for recipient in recipients}

    send_notice()
    send_notice()

    assert Counter(smtp.accepted_recipients) == Counter(recipients)


@pytest.mark.parametrize("status", [530, 553])
def test_mail_is_retried_after_authentication_error_or_rejected_sender(
    smtp, recipients, send_notice, status
):
    smtp.statuses["MAIL", ""] = status
    send_notice()
    smtp.statuses.clear()
    send_notice()

    assert Counter(smtp.accepted_recipients) == Counter(recipients)


def test_interrupt_and_escalation_are_each_delivered_once_per_recipient(
    smtp, recipients, make_interrupt
):
    interrupt = make_interrupt()
    smtp.statuses["RCPT", recipients[1]] = 450
    send_interrupt_emails()
    Interrupt.objects.update(email_due_at=timezone.now())
    send_interrupt_emails()
    assert Counter(smtp.accepted_recipients) == Counter(recipients[::2])

    update_fields(interrupt, escalate_at=timezone.now())
    escalate_interrupts()
    send_interrupt_emails()

    assert Counter(smtp.accepted_recipients) == Counter(recipients[::2] * 2)


def test_schedule_alert_is_delivered_once_to_other_owners(smtp, recipients, make_agent):
    agent = make_agent(creator=make_user("former-member"))
    ScheduleAlert.objects.create(agent=agent, is_skipped=False, run_id=agent.id)
    smtp.statuses["RCPT", recipients[1]] = 550

    send_schedule_alerts()

    assert Counter(smtp.accepted_recipients) == Counter(recipients[::2])
    assert ScheduleAlert.objects.get().email_due_at is None


def test_rejected_invitation_or_password_reset_is_attempted_once(
    smtp, api, client, owner, project, django_capture_on_commit_callbacks
):
    addresses = ["guest@example.com", owner.email]
    smtp.statuses = {("RCPT", address): 550 for address in addresses}
    invitation = {"email": addresses[0], "role": "viewer", "project": project.id}

    with django_capture_on_commit_callbacks(execute=True):
        assert api.post("invitations/", invitation).status_code == 201
    assert client.post(reverse("account_reset_password"), {"email": owner.email}).status_code == 302

    assert smtp.attempted_recipients == addresses
