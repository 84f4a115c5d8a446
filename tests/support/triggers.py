"""Helpers that run the scheduler and the event consumer in the test process."""

from agents.triggers.events import send_events
from agents.triggers.schedules import fire_due_schedules
from agents.triggers.subscriptions import consume_events
from audit.actors import SYSTEM


def run_scheduler():
    while fire_due_schedules():
        pass


def consume_all_events():
    while consume_events():
        pass


def send_test_events(
    project, type="ticket.created", data=None, subject="", *, count=1, actor=SYSTEM
):
    fields = {"type": type, "data": data, "subject": subject}
    return send_events([(project, fields)] * count, actor=actor)


def list_outcomes(agent):
    """Return the cause of each decision of `agent`, or its outcome if it has none, oldest first."""
    return [
        decision.cause or decision.outcome for decision in agent.decisions.order_by("created_at")
    ]
