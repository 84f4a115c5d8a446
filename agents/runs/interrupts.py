"""Creates, answers, escalates and expires interrupts."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.utils import timezone

from agents.models import (
    Interrupt,
    InterruptState,
    Run,
    Status,
    Step,
    Wait,
    WaitKind,
)
from agents.models.interrupts import OPEN_INTERRUPT_STATES
from agents.models.runs import LARGE_RUN_FIELDS
from agents.runs.finalization import (
    DEADLINE_EXCEEDED_STATE,
    TerminalState,
    finalize_runs,
)
from agents.runs.interrupt_queries import INTERRUPT_PAYLOAD_FIELDS
from agents.runs.notifications import enqueue_interrupt_notification
from agents.runs.policy import RunPolicy
from agents.runs.queues import list_runs_to_stop
from agents.runs.transitions import lock_run
from agents.runs.waits import create_wait, resume_runs
from audit.actors import Actor
from audit.trail import record_entry
from common.db.jsontext import is_same_json, validate_json
from common.errors import ConflictError
from common.schemas import validate_untrusted_schema
from common.text import make_printable
from notifications.models import Topic

MAX_NOTE_LENGTH = 2000
MAX_ESCALATIONS_PER_TICK = 200
MAX_QUEUE_EXPIRIES_PER_TICK = 100
UNANSWERED_STATE = TerminalState(
    Status.EXPIRED, "unanswered", "The request expired without a response."
)
NO_VALUE: Any = object()
"""Stands for an omitted value, since None is a valid one."""


@dataclass(frozen=True)
class CallEdit:
    """The arguments that replace those of a gated call, and the tool's preview for them."""

    arguments: dict[str, Any]
    preview: dict[str, Any] | None


def create_interrupt(run: Run, step: Step, **interrupt_fields: Any) -> Wait:
    """Create the interrupt that `step` of the locked `run` records, and return its wait."""
    now = timezone.now()
    deadline = now + timedelta(seconds=run.version.attention_seconds)
    deadline = min(deadline, run.deadline or deadline)
    escalate_seconds = run.version.escalate_seconds
    interrupt = Interrupt.objects.create(
        project_id=run.project_id,
        agent_id=run.agent_id,
        run=run,
        step=step,
        call_path=step.call_path,
        deadline=deadline,
        escalate_at=now
        + (timedelta(seconds=escalate_seconds) if escalate_seconds else (deadline - now) / 2),
        email_due_at=now,
        **interrupt_fields,
    )
    enqueue_interrupt_notification(interrupt, Topic.INTERRUPT_ASKED)
    return create_wait(step, WaitKind.PERSON)


def answer_interrupt(
    interrupt: Interrupt,
    *,
    approved: bool,
    note: str = "",
    value: Any = NO_VALUE,
    apply_edit: Callable[[], CallEdit | None] = lambda: None,
    actor: Actor,
) -> Interrupt:
    """Record the single allowed response to `interrupt`, and return the updated interrupt.

    `apply_edit` runs in the response's transaction, if the interrupt is still open.
    """
    if actor.user_id is None:
        raise PermissionDenied("Only a user can answer a request.")
    if len(note) > MAX_NOTE_LENGTH:
        message = f"The note has {len(note):,} characters. The maximum is {MAX_NOTE_LENGTH:,}."
        raise ValidationError({"note": message})
    value = _clean_value(interrupt, approved, value)
    with transaction.atomic():
        run = lock_run(interrupt.run_id)
        interrupt = Interrupt.objects.get(id=interrupt.id)
        require_open(interrupt)
        if edit := apply_edit():
            interrupt.edited_arguments, interrupt.edited_preview = edit.arguments, edit.preview
        interrupt.approved, interrupt.note, interrupt.value = approved, make_printable(note), value
        _save_response(run, interrupt, actor)
    # Finalizing takes locks that precede a document's, so it needs its own transaction.
    if block_reason := RunPolicy(run.organization_id).get_block_reason(run.agent_id):
        finalize_runs(Run.objects.filter(id=run.id), TerminalState.from_block_reason(block_reason))
    return interrupt


def require_open(interrupt: Interrupt) -> None:
    """Raise ConflictError if `interrupt` is answered, expired or past its deadline."""
    if interrupt.state == InterruptState.ANSWERED:
        verb = "approved" if interrupt.approved else "rejected"
        raise ConflictError(f"{interrupt.answered_by} has already {verb} this request.")
    if not interrupt.is_open or interrupt.deadline <= timezone.now():
        raise ConflictError(f"This request is closed. {interrupt.note or UNANSWERED_STATE.reason}")


def validate_input_value(schema: dict[str, Any], value: Any) -> None:
    """Raise ValidationError unless `value` is within the JSON limits and matches `schema`."""
    validate_json(value)
    if error_message := validate_untrusted_schema(schema, value):
        raise ValidationError(error_message)


def _clean_value(interrupt: Interrupt, approved: bool, value: Any) -> Any:
    """Return the value to store: `value`, the default, or None if `interrupt` takes no value."""
    try:
        if not (approved and interrupt.is_input_request):
            if value is not NO_VALUE:
                raise ValidationError("Only the approval of a request for input takes a value.")
            return None
        if value is not NO_VALUE:
            validate_input_value(interrupt.schema, value)
            return value
        if not interrupt.has_default:
            raise ValidationError("This request has no default, so a value is required.")
        return interrupt.default
    except ValidationError as error:
        raise ValidationError({"value": error}) from None


def _save_response(run: Run, interrupt: Interrupt, actor: Actor) -> None:
    """Close `interrupt`, journal its response, and unblock its call in the locked `run`."""
    now = timezone.now()
    interrupt.state, interrupt.answered_by = InterruptState.ANSWERED, actor.name[:500]
    interrupt.closed_at, interrupt.email_due_at = now, None
    interrupt.save()
    result = {"approved": interrupt.approved, "note": interrupt.note, "by": interrupt.answered_by}
    if interrupt.approved and interrupt.is_input_request:
        result["value"] = interrupt.value
    if interrupt.is_edited:
        result |= {"edited": True, "arguments": interrupt.edited_arguments}
    Step.objects.filter(id=interrupt.step_id).update(result=result)
    waits = run.waits.filter(kind=WaitKind.PERSON, call_path=interrupt.call_path)
    waits.filter(resolved_at=None).update(resolved_at=now)
    resume_runs({run.id})
    has_new_value = "value" in result and not is_same_json(interrupt.value, interrupt.default)
    record_entry(
        run.organization_id,
        "interrupt.approved" if interrupt.approved else "interrupt.rejected",
        actor=actor,
        run_id=run.id,
        reason=interrupt.note,
        interrupt=interrupt.id,
        kind=interrupt.kind,
        tool=interrupt.tool,
        edited=interrupt.is_edited or (interrupt.has_default and has_new_value),
    )


def escalate_interrupts() -> None:
    now = timezone.now()
    due_interrupts = Interrupt.objects.filter(
        state=InterruptState.PENDING, escalate_at__lte=now, deadline__gt=now
    ).order_by("escalate_at")
    deferred_fields = [
        "question",
        *INTERRUPT_PAYLOAD_FIELDS,
        *(f"run__{name}" for name in LARGE_RUN_FIELDS),
    ]
    for interrupt in due_interrupts.select_related("run__agent").defer(*deferred_fields)[
        :MAX_ESCALATIONS_PER_TICK
    ]:
        with transaction.atomic():
            if due_interrupts.filter(id=interrupt.id).update(
                state=InterruptState.ESCALATED, email_due_at=now
            ):
                enqueue_interrupt_notification(interrupt, Topic.INTERRUPT_ESCALATED)


def expire_runs() -> None:
    """Expire the runs whose own deadline or open interrupt's deadline has passed."""
    now = timezone.now()
    overdue_runs = Run.with_replays.filter(deadline__lte=now)
    run_ids = [run.id for run in list_runs_to_stop(overdue_runs, MAX_QUEUE_EXPIRIES_PER_TICK)]
    finalize_runs(Run.with_replays.filter(id__in=run_ids), DEADLINE_EXCEEDED_STATE)
    overdue_interrupts = Interrupt.objects.filter(
        state__in=OPEN_INTERRUPT_STATES, deadline__lte=now
    )
    # Without the list of ids, Postgres may scan all nonterminal runs.
    unanswered_runs = Run.objects.filter(
        id__in=list(overdue_interrupts.values_list("run", flat=True))
    )
    finalize_runs(unanswered_runs.filter(id__in=overdue_interrupts.values("run")), UNANSWERED_STATE)
