"""Emails an agent's creator once when its scheduled runs start to fail or be skipped."""

from collections.abc import Iterable
from datetime import timedelta

from django.conf import settings
from django.core.mail import EmailMessage
from django.utils import timezone

from accounts.access import list_owners, list_users_with_permission
from accounts.models import Permission
from agents.models import Run, ScheduleAlert, Status
from common.due_mail import send_due_mail

ALERT_STATUSES = (Status.FAILED, Status.TIMED_OUT, Status.SKIPPED)
MIN_ALERT_INTERVAL = timedelta(hours=1)
"""The minimum lifetime of an alert, which limits email from an agent that fails intermittently."""


def update_schedule_alerts(runs: Iterable[Run]) -> None:
    if not settings.HAS_MAIL:
        return
    alerts, recovered_agent_ids = [], []
    for run in runs:
        if run.status in ALERT_STATUSES:
            is_skipped = run.status == Status.SKIPPED
            alerts.append(ScheduleAlert(agent=run.agent, is_skipped=is_skipped, run_id=run.id))
        elif run.status == Status.SUCCEEDED:
            recovered_agent_ids.append(run.agent_id)
    ScheduleAlert.objects.bulk_create(alerts, ignore_conflicts=True)
    if recovered_agent_ids:
        old_alerts = ScheduleAlert.objects.filter(
            created_at__lte=timezone.now() - MIN_ALERT_INTERVAL
        )
        old_alerts.filter(agent__in=recovered_agent_ids).delete()


def send_schedule_alerts() -> None:
    send_due_mail(
        ScheduleAlert.objects.select_related("agent__project__organization"), _build_emails
    )


def _build_emails(alert: ScheduleAlert) -> list[EmailMessage]:
    """Return the email for the agent's creator, or for the owners if the creator lost access."""
    agent, project = alert.agent, alert.agent.project
    creator = list_users_with_permission(project, Permission.AGENT_READ).filter(
        id=agent.created_by_id
    )
    name = " ".join(agent.name.split())
    state = "is being skipped" if alert.is_skipped else "is failing"
    body = (
        f"The scheduled agent {name}, in the project {project.name}, {state}.\n\n"
        f"View the run:\n{settings.PUBLIC_URL}/runs/{alert.run_id}/\n\n"
        "No further alerts are sent for this agent until a scheduled run succeeds.\n"
    )
    recipients = creator or list_owners(project.organization)
    return [
        EmailMessage(f"[Corral] {name} {state}", body, to=[recipient.email])
        for recipient in recipients
    ]
