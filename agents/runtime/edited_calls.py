"""Executes a gated call with the arguments that a user edited, and reports them to the program.

The step keeps the digest of the program's call, so a resume or replay still matches it.
"""

from dataclasses import replace
from functools import partial

from agents.models import Step
from agents.runtime.activity import Activity
from agents.runtime.context import Context
from agents.runtime.handlers import Completed, Handler, Outcome, Transaction
from agents.runtime.interrupt_steps import get_answered_interrupt
from agents.tools.base import Json
from common.db.jsontext import is_same_json

EDITED_MESSAGE = "A person edited this call before approving it. It was made with `arguments`."


async def execute_with_edits(
    handler: Handler, context: Context, step: Step, activity: Activity
) -> Outcome | Transaction:
    """Run `handler`, after replacing `step.request` with the approved arguments."""
    if not (report := build_edit_report(context, step)):
        return await handler(context, step, activity)
    step.request = report["arguments"]
    outcome = await handler(context, step, activity)
    if isinstance(outcome, Transaction):
        return replace(outcome, decide=partial(_decide_and_report, outcome, report))
    return _add_report(outcome, report)


def build_edit_report(context: Context, step: Step) -> Json:
    """Return the fields to add to the result of `step`. They are empty if it was not edited."""
    interrupt = get_answered_interrupt(context, step)
    if not (interrupt and interrupt.approved and interrupt.tool):
        return {}
    # After a gate becomes stricter, the second request has the edited arguments as its own.
    arguments = interrupt.approved_arguments
    if is_same_json(arguments, context.calls[step.call_path].request):
        return {}
    message = EDITED_MESSAGE
    if (interrupt.approved_preview or {}).get("text") != (interrupt.preview or {}).get("text"):
        message += " The document's text differs from the text that you submitted."
    return {"edited": True, "arguments": arguments, "message": message, "note": interrupt.note}


def _decide_and_report(transaction: Transaction, report: Json) -> Outcome:
    return _add_report(transaction.decide(), report)


def _add_report(outcome: Outcome, report: Json) -> Outcome:
    if isinstance(outcome, Completed):
        return replace(outcome, result=report | outcome.result)
    return outcome
