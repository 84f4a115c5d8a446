"""Interrupt steps: an agent's own question, a tool gate, or a fork's renewal of approvals."""

import json
from functools import partial
from typing import Any

from agents.models import Gate, Interrupt, InterruptKind, Status, Step, StepKind
from agents.runs.finalization import TerminalState
from agents.runs.interrupts import create_interrupt
from agents.runtime.activity import Activity
from agents.runtime.context import Context
from agents.runtime.exceptions import RunTerminatedError
from agents.runtime.handlers import Completed, Suspended
from agents.tools.base import Json, build_parameters_schema
from common.schemas import validate_trusted_schema
from common.text import make_printable

MAX_QUESTION_LENGTH = 20_000
QUESTION_SCHEMA = {"type": "string", "minLength": 1, "maxLength": MAX_QUESTION_LENGTH}
APPROVAL_SCHEMA = {"type": "boolean", "description": "Only an approver or owner may answer."}
INTERRUPT_KIND_BY_GATE = {
    Gate.CONFIRM: InterruptKind.CONFIRMATION,
    Gate.APPROVE: InterruptKind.APPROVAL,
}
RENEWAL_MESSAGE = (
    "This request was approved in the original run. A fork inherits no approvals, so it asks "
    "again before it uses a tool. Rejecting cancels the fork."
)
NOT_RENEWED = TerminalState(
    Status.CANCELED, "not_renewed", "The request to renew the fork's approvals was rejected."
)


async def execute_question(
    context: Context, step: Step, activity: Activity
) -> Completed | Suspended:
    """Ask the agent's own question. The response is the step's result."""
    validation_error = validate_trusted_schema(
        build_parameters_schema({"question": QUESTION_SCHEMA}), step.request
    )
    if step.name not in InterruptKind.values:
        validation_error = "its kind must be confirmation or approval"
    if validation_error:
        return Completed({"error": f"Invalid question: {validation_error}."}, is_instant=True)
    return get_question_result(context, step) or ask_question(context, step, step.name)


def get_question_result(context: Context, step: Step) -> Completed | None:
    """Return the response to the question of `step`, or None if it has not been asked."""
    if not (interrupt := get_answered_interrupt(context, step)):
        return None
    step.started_at = interrupt.created_at
    return Completed(interrupt.step.result)


def ask_question(context: Context, step: Step, kind: str, **interrupt_fields: Any) -> Suspended:
    # Results are replayed in journal order. If no other step can commit first, the response can
    # fill in this step. Otherwise it is journaled separately, when the program receives it.
    entry = step if context.is_serial else _build_request_entry(step, step.name, step.request)
    question = make_printable(step.request["question"])
    return _build_suspension(context, entry, kind, question=question, **interrupt_fields)


def suspend_at_gate(context: Context, step: Step, gate: Gate, preview: Json | None) -> Suspended:
    """Return the outcome that journals an interrupt for `gate` instead of the tool step."""
    request = {"tool": step.name, "arguments": step.request}
    entry = _build_request_entry(step, INTERRUPT_KIND_BY_GATE[gate], request)
    return _build_suspension(context, entry, entry.name, preview=preview, **request)


def renew_consent(context: Context, step: Step) -> Suspended | None:
    """Return None if the run inherited no approvals, or if a user has approved them again.

    An agent's own question is not linked to a call, so it may apply to any tool call. The program
    already received `approved=True`, so a rejection cancels the run.
    """
    if not (approvals := context.inherited_approvals):
        return None
    interrupt = context.run.interrupts.filter(call_path="").first()
    if interrupt is None:
        needs_approver = any(
            approval.name == InterruptKind.APPROVAL or approval.request.get("approval")
            for approval in approvals
        )
        kind = InterruptKind.APPROVAL if needs_approver else InterruptKind.CONFIRMATION
        questions = dict.fromkeys(map(_describe_approval, approvals))
        request = {"question": make_printable("\n\n".join(questions))}
        entry = _build_request_entry(step, kind, request)
        entry.call_path = ""  # The response applies to the whole run.
        return _build_suspension(context, entry, kind, preview={"text": RENEWAL_MESSAGE}, **request)
    if interrupt.is_open:
        return Suspended(partial(context.run.waits.get, call_path=""))
    if not interrupt.approved:
        raise RunTerminatedError(NOT_RENEWED)
    approvals.clear()
    return None


def get_answered_interrupt(context: Context, step: Step) -> Interrupt | None:
    """Return the latest answered interrupt with the run, call path and digest of `step`."""
    if not context.waits.has_waited:
        return None
    interrupts = context.run.interrupts.filter(call_path=step.call_path, step__digest=step.digest)
    return interrupts.exclude(approved=None).order_by("step__position").last()


def satisfies_gate(interrupt: Interrupt | None, gate: Gate) -> bool:
    if gate == Gate.ALLOW:
        return True
    if interrupt is None or not interrupt.approved:
        return False
    return interrupt.kind == InterruptKind.APPROVAL or gate == Gate.CONFIRM


def _describe_approval(step: Step) -> str:
    """Return the question of `step`, followed by the value that it received, if any."""
    question: str = step.request["question"]
    if "value" not in step.result:
        return question
    return f"{question}\nResponse: {json.dumps(step.result['value'], ensure_ascii=False)}"


def _build_request_entry(step: Step, name: str, request: Json) -> Step:
    """Return a journal entry that records a request about `step`, and is no call's result."""
    return Step(
        run_id=step.run_id,
        call_path=step.call_path,
        kind=StepKind.INTERRUPT,
        name=name,
        digest=step.digest,
        request=request,
    )


def _build_suspension(
    context: Context, entry: Step, kind: str, **interrupt_fields: Any
) -> Suspended:
    create_wait = partial(create_interrupt, context.run, entry, kind=kind, **interrupt_fields)
    return Suspended(create_wait, entry)
