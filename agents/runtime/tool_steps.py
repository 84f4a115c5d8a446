"""Tool steps: built-in sandbox tools, and gated platform tools."""

from functools import partial

from django.db import connection, transaction

from agents.models import Step
from agents.runtime.activity import Activity
from agents.runtime.child_steps import execute_agent_call
from agents.runtime.context import Context
from agents.runtime.edited_calls import execute_with_edits
from agents.runtime.egress.shell_steps import NetworkedCommand
from agents.runtime.external_steps import execute_external_step
from agents.runtime.gates import (
    authorize_call,
    check_arguments,
    prepare_call,
)
from agents.runtime.handlers import Completed, Operation, Outcome, Transaction
from agents.tools.base import ExternalTool, Json, PlatformTool, ToolCall
from agents.tools.calls import TOOL_ERRORS, build_error_result
from agents.tools.registry import get_tools_by_name
from agents.tools.workflows import CALL_AGENT
from sandbox import SANDBOX_TOOLS


async def execute_tool_step(
    context: Context, step: Step, activity: Activity
) -> Outcome | Transaction:
    if step.name in SANDBOX_TOOLS:
        return await _execute_sandbox_tool(context, step, activity)
    return await execute_with_edits(_execute_listed_tool, context, step, activity)


async def _execute_listed_tool(
    context: Context, step: Step, activity: Activity
) -> Outcome | Transaction:
    tool = get_tools_by_name(context.run.project_id, [step.name]).get(step.name)
    if tool is CALL_AGENT:
        return execute_agent_call(context, step)
    if isinstance(tool, ExternalTool):
        return await execute_external_step(context, step, tool, activity)
    return await _execute_platform_tool(context, step, tool)


async def _execute_sandbox_tool(
    context: Context, step: Step, activity: Activity
) -> Completed | Transaction:
    """Run a sandbox tool. A crash rolls the files back, so running it again is safe."""
    context.fence.check_policy()
    context.enforce_tool_call_ceiling()
    if error_result := check_arguments(step, SANDBOX_TOOLS[step.name].parameters):
        return Completed(error_result, tool_calls=1)
    activity.has_started = True
    if step.name == "shell" and context.run.version.hosts:
        return await NetworkedCommand(context, step).execute_command(activity)
    run_tool = partial(
        context.sandbox.run_tool, step.name, step.request, activity.add_excerpt, then_save=True
    )
    return Completed(await Operation(run_tool, uses_sandbox=True), tool_calls=1)


async def _execute_platform_tool(
    context: Context, step: Step, tool: PlatformTool | None
) -> Outcome | Transaction:
    """Run `tool`. The fencing check, the side effect and the journal row share one transaction."""
    if tool and tool.writes_files:
        context.fence.check_policy()
        if not isinstance(call := authorize_call(context, step, tool), ToolCall):
            return call
        perform = partial(_call_platform_tool, tool, call)
        return Completed(await Operation(perform, uses_sandbox=True), tool_calls=1)

    prepared = await prepare_call(context, step, tool)

    def authorize_and_perform() -> Outcome:
        if not isinstance(call := authorize_call(context, step, tool, prepared), ToolCall):
            return call
        assert tool
        with transaction.atomic():
            return Completed(_call_platform_tool(tool, call), tool_calls=1)

    return Transaction(authorize_and_perform)


def _call_platform_tool(tool: PlatformTool, call: ToolCall) -> Json:
    try:
        return tool.perform(call)
    except TOOL_ERRORS as error:
        if connection.in_atomic_block:
            transaction.set_rollback(True)
        return build_error_result(error)
