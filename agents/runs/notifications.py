"""Notifications about runs and interrupts.

Payloads exclude all agent input and output, and a run's `reason`, which can quote them.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any
from uuid import UUID

from django.conf import settings

from agents.models import Interrupt, Run, Status
from notifications.actions.outbox import Notification, enqueue_notifications
from notifications.models import Topic

STATUS_DESCRIPTIONS: dict[str, str] = {
    Status.SUCCEEDED: "succeeded",
    Status.FAILED: "failed",
    Status.TIMED_OUT: "timed out",
    Status.HALTED: "was halted",
    Status.CANCELED: "was canceled",
    Status.EXPIRED: "expired",
    Status.SKIPPED: "was skipped",
}


def enqueue_run_notifications(organization_id: UUID, runs: Sequence[Run]) -> None:
    enqueue_notifications(
        organization_id,
        [
            Notification(
                Topic(f"run.{run.status}"), run.project_id, partial(_build_run_payload, run)
            )
            for run in runs
        ],
    )


def enqueue_interrupt_notification(interrupt: Interrupt, topic: Topic) -> None:
    notification = Notification(
        topic, interrupt.project_id, partial(_build_interrupt_payload, interrupt, topic)
    )
    enqueue_notifications(interrupt.run.organization_id, [notification])


def _build_run_identifiers(run: Run) -> dict[str, Any]:
    return {
        "project": str(run.project_id),
        "agent": str(run.agent_id),
        "agent_name": run.agent.name,
        "run": str(run.id),
    }


def _build_run_payload(run: Run) -> dict[str, Any]:
    cause = f" ({run.cause.replace('_', ' ')})" if run.cause not in ("", run.status) else ""
    return {
        **_build_run_identifiers(run),
        "status": run.status,
        "cause": run.cause,
        "fault": run.fault,
        "trigger": run.trigger,
        "tokens": run.tokens,
        "tool_calls": run.tool_calls,
        "credits": f"{run.credits:f}",
        "summary": f"A run of {run.agent.name} {STATUS_DESCRIPTIONS[run.status]}{cause}.",
        "url": f"{settings.PUBLIC_URL}/runs/{run.id}/",
    }


def _build_interrupt_payload(interrupt: Interrupt, topic: Topic) -> dict[str, Any]:
    verb = "still needs" if topic == Topic.INTERRUPT_ESCALATED else "needs"
    purpose = f" to use {interrupt.tool}" if interrupt.tool else ""
    return {
        **_build_run_identifiers(interrupt.run),
        "interrupt": str(interrupt.id),
        "kind": interrupt.kind,
        "tool": interrupt.tool,
        "deadline": interrupt.deadline.isoformat(),
        "summary": f"{interrupt.run.agent.name} {verb} your {interrupt.response_type}{purpose}.",
        "url": f"{settings.PUBLIC_URL}/attention/{interrupt.id}/",
    }
