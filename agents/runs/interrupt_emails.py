"""Email notifications for open interrupts."""

from datetime import timedelta

from django.conf import settings
from django.core.mail import EmailMessage

from accounts.access import list_owners, list_users_with_permission
from agents.models import Interrupt, InterruptState
from agents.models.runs import LARGE_RUN_FIELDS
from agents.runs.interrupt_queries import LARGE_INTERRUPT_FIELDS
from common.due_mail import send_due_mail

GROUPING_WINDOW = timedelta(hours=1)
"""An interrupt has no email of its own if its run opened a similar one this recently."""


def send_interrupt_emails() -> None:
    """Send the due interrupt emails. A failed email is retried while its interrupt is open."""
    interrupts = Interrupt.objects.select_related("project__organization", "run__agent").defer(
        *(name for name in LARGE_INTERRUPT_FIELDS if name != "schema"),
        *(f"run__{name}" for name in LARGE_RUN_FIELDS),
    )
    send_due_mail(interrupts, _build_emails, get_variant=lambda interrupt: interrupt.state)


def _build_emails(interrupt: Interrupt) -> list[EmailMessage]:
    """Return one email per recipient, omitting the question and the tool arguments.

    Only authenticated users may read those.
    """
    group = interrupt.run.interrupts.filter(state=interrupt.state)
    if interrupt.state != InterruptState.ESCALATED:
        group = group.filter(kind=interrupt.kind)  # Each kind has different recipients.
    created_at = interrupt.created_at
    if group.filter(
        created_at__gt=created_at - GROUPING_WINDOW, created_at__lt=created_at
    ).exists():
        return []
    project = interrupt.project
    agent_name = " ".join(interrupt.run.agent.name.split())
    subject = f"{agent_name} needs your {interrupt.response_type}"
    recipients = list_users_with_permission(project, interrupt.permission)
    if interrupt.state == InterruptState.ESCALATED:
        subject, recipients = f"Still unanswered: {subject}", list_owners(project.organization)
    request_text = f"wants to use {interrupt.tool}" if interrupt.tool else "has a question"
    path = f"/attention/{interrupt.id}/"
    if (count := group.count()) > 1:
        request_text, path = f"has {count} open requests", f"/attention/?run={interrupt.run_id}"
    body = (
        f"The agent {agent_name}, in the project {project.name}, {request_text}.\n\n"
        f"Review and answer:\n{settings.PUBLIC_URL}{path}\n\n"
        f"If nobody answers by {interrupt.deadline:%Y-%m-%d %H:%M} UTC, its run expires.\n"
    )
    return [
        EmailMessage(f"[Corral] {subject}", body, to=[recipient.email]) for recipient in recipients
    ]
