"""Describes what a run is waiting for, to its pages, the API and the admin."""

from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from django.db.models import F

from agents.models import Interrupt, Run, Wait, WaitKind
from agents.models.interrupts import OPEN_INTERRUPT_STATES
from common.web.formatting import format_duration


@dataclass(frozen=True)
class OpenWait:
    id: UUID
    call_path: str
    kind: str
    description: str
    created_at: datetime
    until: datetime | None
    """When the timer fires or the wait times out, unless the run's deadline is earlier."""
    interrupt: UUID | None = None
    child: UUID | None = None
    event_type: str | None = None
    event_subject: str | None = None


def list_open_waits(run: Run) -> list[OpenWait]:
    """Return the unresolved waits of `run`, ordered by `until`. A running run can have some."""
    if not (run.is_nonterminal and run.started_at):
        return []
    unresolved_waits = run.waits.filter(resolved_at=None).defer("result").order_by("created_at")
    waits = list(unresolved_waits.annotate(child_name=F("child__agent__name")))
    interrupts = {}
    if any(wait.kind == WaitKind.PERSON for wait in waits):
        open_interrupts = run.interrupts.filter(state__in=OPEN_INTERRUPT_STATES)
        interrupts = {
            interrupt.call_path: interrupt
            for interrupt in open_interrupts.only(
                "run", "call_path", "kind", "tool", "schema", "deadline"
            )
        }
    open_waits = [_build_open_wait(wait, interrupts.get(wait.call_path)) for wait in waits]
    return sorted(open_waits, key=lambda wait: (wait.until is None, wait.until or wait.created_at))


def describe_event_filter(event_filter: str, subject: str | None) -> str:
    return event_filter if subject is None else f"{event_filter} with subject “{subject}”"


def _build_open_wait(wait: Wait, interrupt: Interrupt | None) -> OpenWait:
    return OpenWait(
        wait.id,
        wait.call_path,
        wait.kind,
        _describe_wait(wait, interrupt),
        wait.created_at,
        interrupt.deadline if interrupt else wait.wake_at,
        interrupt.id if interrupt else None,
        wait.child_id,
        wait.event_filter or None,
        wait.event_subject,
    )


def _describe_wait(wait: Wait, interrupt: Interrupt | None) -> str:
    if interrupt:
        return interrupt.response_type.capitalize() + (
            f" of {interrupt.tool}" if interrupt.tool else ""
        )
    if wait.kind == WaitKind.TIMER and wait.wake_at:
        return f"Sleep of {format_duration(wait.wake_at - wait.created_at)}"
    if wait.kind == WaitKind.EVENT:
        return f"Event {describe_event_filter(wait.event_filter, wait.event_subject)}"
    if child_name := getattr(wait, "child_name", None):
        return f"Child run of {child_name}"
    return wait.get_kind_display()
