"""The `agents_call` step, which starts a child run and waits for its end."""

from datetime import timedelta
from functools import partial

from django.db import transaction
from django.utils import timezone

from agents.models import Step, WaitKind
from agents.runs.waits import create_wait
from agents.runtime.context import Context
from agents.runtime.gates import authorize_call
from agents.runtime.handlers import Completed, Outcome, Suspended, Transaction
from agents.tools.base import ToolCall
from agents.tools.calls import TOOL_ERRORS, build_error_result
from agents.tools.workflows import CALL_AGENT
from common.errors import ServiceUnavailableError

REDIS_RETRY_DELAY = timedelta(seconds=5)


def execute_agent_call(context: Context, step: Step) -> Completed | Transaction:
    if wait := context.waits.get_resolved(step, WaitKind.CHILD):
        return Completed(wait.result)
    return Transaction(partial(_start_child, context, step), needs_admission_lock=True)


def _start_child(context: Context, step: Step) -> Outcome:
    """Start the child. It commits with the parent's wait, so each call starts exactly one."""
    if not isinstance(call := authorize_call(context, step, CALL_AGENT), ToolCall):
        return call
    try:
        with transaction.atomic():
            result = CALL_AGENT.perform(call)
    except TOOL_ERRORS as error:
        result = build_error_result(error)
    except ServiceUnavailableError:  # Admission needs Redis.
        wake_at = timezone.now() + REDIS_RETRY_DELAY
        return Suspended(partial(create_wait, step, WaitKind.TIMER, wake_at=wake_at))
    if "error" in result:
        return Completed(result, tool_calls=1)
    # Count the call now, so that concurrent calls cannot exceed `max_tool_calls`.
    context.run.tool_calls += 1
    context.fence.write_counters()
    return Suspended(partial(create_wait, step, WaitKind.CHILD, child_id=result["run"]))
