"""The access, argument and approval checks that precede a platform or external tool call."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from agents.models import Step
from agents.runtime.context import Context
from agents.runtime.handlers import Completed, Operation, Suspended
from agents.runtime.interrupt_steps import (
    get_answered_interrupt,
    satisfies_gate,
    suspend_at_gate,
)
from agents.tools.base import ExternalTool, Json, PlatformTool, Tool, ToolCall, ToolError
from agents.tools.calls import (
    TOOL_ERRORS,
    build_error_result,
    read_workspace_file,
    validate_arguments,
)
from agents.tools.registry import get_effective_gates
from common.db.pooling import release_connection
from common.schemas import validate_trusted_schema

NOT_LISTED_MESSAGE = "is not on this agent's access list"


async def prepare_call(context: Context, step: Step, tool: PlatformTool | None) -> Any:
    """Run `tool.prepare` outside the step's transaction. Return its result or its tool error."""
    if not tool or not tool.prepare or check_arguments(step, tool.parameters):
        return None
    context.fence.check_policy()
    context.save_files()
    try:
        if step.name not in get_effective_gates(context.run):
            raise ToolError(f"The tool {step.name} {NOT_LISTED_MESSAGE}.")
        return await Operation(partial(tool.prepare, _build_call(context, step)), uses_sandbox=True)
    except TOOL_ERRORS as error:
        return error


def authorize_call(
    context: Context, step: Step, tool: Tool | None, prepared: Any = None
) -> ToolCall | Completed | Suspended:
    """Return the call if it is authorized, or else its refusal or the interrupt for its gate."""
    context.enforce_tool_call_ceiling()
    gate = get_effective_gates(context.run).get(step.name)
    if tool is None or gate is None:
        error_message = NOT_LISTED_MESSAGE if tool else "does not exist"
        return _refuse_call({"error": f"The tool {step.name} {error_message}."})
    step.kind = tool.kind
    if isinstance(tool, ExternalTool) and tool.disabled_reason:
        return _refuse_call({"error": f"The tool {step.name} is disabled. {tool.disabled_reason}"})
    if validation_error := validate_arguments(tool, step.request):
        return _refuse_call(_build_argument_error(step, validation_error))

    interrupt = get_answered_interrupt(context, step)
    if interrupt and not interrupt.approved:
        message = "A person rejected this call, so it was not executed."
        return _refuse_call({"rejected": True, "message": message, "note": interrupt.note})
    if isinstance(prepared, TOOL_ERRORS):
        return _refuse_call(build_error_result(prepared))
    call = _build_call(context, step, prepared)
    if satisfies_gate(interrupt, gate):
        return replace(call, approved_preview=interrupt.approved_preview if interrupt else None)
    try:
        preview = tool.preview(call) if tool.preview else None
    except TOOL_ERRORS as error:
        return _refuse_call(build_error_result(error))
    return suspend_at_gate(context, step, gate, preview)


def _refuse_call(result: Json) -> Completed:
    return Completed(result, tool_calls=1)


def check_arguments(step: Step, schema: Json) -> Json | None:
    """Return an error result if `step.request` does not match the built-in `schema`, or None."""
    error_message = validate_trusted_schema(schema, step.request)
    return _build_argument_error(step, error_message) if error_message else None


def _build_argument_error(step: Step, error_message: str) -> Json:
    return {"error": f"Invalid arguments for {step.name}: {error_message}"}


def _build_call(context: Context, step: Step, prepared: Any = None) -> ToolCall:
    read, write = partial(read_workspace_file, context.workspace), partial(_write_file, context)
    return ToolCall(context.run, step.request, read, write, prepared=prepared)


def _write_file(context: Context, path: str, content: Iterable[bytes]) -> None:
    release_connection()
    if error_message := context.sandbox.put_file(path, content):
        raise ToolError(error_message)
