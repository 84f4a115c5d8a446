"""External tool calls: commit a marker, send the request with no lock held, commit the result.

A read-only call has no marker, so it is repeated if its attempt ends before the result commits.
"""

import hashlib
from functools import partial
from uuid import UUID

from agents.models import Step
from agents.runs.started_calls import UNKNOWN_OUTCOME, clear_started_call, record_started_call
from agents.runtime.activity import Activity
from agents.runtime.context import Context
from agents.runtime.edited_calls import build_edit_report
from agents.runtime.gates import authorize_call
from agents.runtime.handlers import Completed, Operation, Outcome, Transaction
from agents.tools.base import ExternalCallContext, ExternalTool, Json, ToolCall, ToolError
from agents.tools.calls import TOOL_ERRORS, build_error_result
from common.outbound import OutboundError, OutboundSession
from inference import Aborted

INTERRUPTED_MESSAGE = "The run was interrupted during this call."
UNKNOWN_OUTCOME_MESSAGE = (
    "Its outcome is unknown: it may or may not have taken effect. It was not repeated. "
    "Check before you try it again."
)


async def execute_external_step(
    context: Context, step: Step, tool: ExternalTool, activity: Activity
) -> Outcome | Transaction:
    writes_file = tool.writes_file(step.request)
    if not writes_file:
        context.save_files_early()
    idempotency_key = build_idempotency_key(step)
    with context.fence.begin_work():
        if not isinstance(call := authorize_call(context, step, tool), ToolCall):
            return call
        if error_result := _validate_preview(tool, call):
            return Completed(error_result, tool_calls=1)
        if not tool.is_read_only:
            unknown_result = _build_unknown_result(INTERRUPTED_MESSAGE, idempotency_key)
            start_call(context, step, build_edit_report(context, step) | unknown_result)

    activity.has_started = True
    send = Operation(partial(_send_call, context, tool, call, idempotency_key), writes_file)
    if not tool.is_read_only:
        return finish_call(step, await send)
    context.uncounted_tool_calls += 1
    try:
        return Completed(await send, tool_calls=1)
    finally:
        context.uncounted_tool_calls -= 1


def build_idempotency_key(step: Step) -> str:
    digest = hashlib.sha256(f"{step.run_id}:{step.call_path}:{step.digest}".encode()).digest()
    return str(UUID(bytes=digest[:16], version=4))


def start_call(context: Context, step: Step, interrupted_result: Json) -> None:
    """Mark `step` as started and count it, whether or not a result arrives.

    Call inside the fence. The marker takes over the unsaved checkpoint, so that a run that ends
    during the call stores it only once.
    """
    step.checkpoint, context.unsaved_checkpoint = context.unsaved_checkpoint, None
    record_started_call(step, interrupted_result)
    context.run.tool_calls += 1
    context.run.crash_count = 0
    context.fence.write_counters()


def finish_call(step: Step, result: Json) -> Transaction:
    def clear_marker() -> Completed:
        clear_started_call(step)
        return Completed(result)

    return Transaction(clear_marker, has_finished_work=True)


def _validate_preview(tool: ExternalTool, call: ToolCall) -> Json | None:
    try:
        preview = tool.preview(call)
        if call.approved_preview not in (None, preview):
            raise ToolError("The tool changed after this call was approved, so it was not called.")
    except TOOL_ERRORS as error:
        return build_error_result(error)
    return None


def _send_call(context: Context, tool: ExternalTool, call: ToolCall, idempotency_key: str) -> Json:
    with OutboundSession(tool.timeout_seconds) as session, context.abort.calling(session.abort):
        try:
            if context.abort.is_set():
                raise Aborted
            return tool.send(call, ExternalCallContext(session, idempotency_key))
        except TOOL_ERRORS as error:
            if context.abort.is_set():
                raise Aborted from None
            if isinstance(error, OutboundError) and session.request_sent and not tool.is_read_only:
                return _build_unknown_result(str(error), idempotency_key)
            return build_error_result(error)


def _build_unknown_result(cause: str, idempotency_key: str) -> Json:
    return {
        "error": f"{cause} {UNKNOWN_OUTCOME_MESSAGE}",
        "outcome": UNKNOWN_OUTCOME,
        "idempotency_key": idempotency_key,
    }
