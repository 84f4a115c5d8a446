"""Chooses the handler for each call of a program."""

import secrets

from django.utils import timezone

from agents.models import Step, StepKind
from agents.runtime.activity import Activity
from agents.runtime.builtin_tools import BUILTIN_TOOLS
from agents.runtime.context import Context
from agents.runtime.gates import check_arguments
from agents.runtime.handlers import Completed, Handler, Outcome, Transaction
from agents.runtime.interrupt_steps import execute_question, renew_consent
from agents.runtime.model_steps import ModelSteps
from agents.runtime.tool_steps import execute_tool_step

_system_random = secrets.SystemRandom()


class Dispatcher:
    def __init__(self, context: Context) -> None:
        self._handlers_by_kind: dict[str, Handler] = {
            StepKind.MODEL: ModelSteps(context).execute_step,
            StepKind.INTERRUPT: execute_question,
            StepKind.CLOCK: _read_clock,
            StepKind.RANDOM: _generate_random_number,
        }

    def get_handler(self, step: Step) -> Handler:
        return self._handlers_by_kind.get(step.kind, _execute_tool)


async def _read_clock(context: Context, step: Step, activity: Activity) -> Completed:
    return Completed({"now": timezone.now().isoformat()}, is_instant=True)


async def _generate_random_number(context: Context, step: Step, activity: Activity) -> Completed:
    return Completed({"value": _system_random.random()}, is_instant=True)


async def _execute_tool(context: Context, step: Step, activity: Activity) -> Outcome | Transaction:
    builtin_tool = BUILTIN_TOOLS.get(step.name)
    step.kind = builtin_tool.kind if builtin_tool else StepKind.TOOL
    if (not builtin_tool or builtin_tool.has_effects) and (renewal := renew_consent(context, step)):
        return renewal
    if not builtin_tool:
        return await execute_tool_step(context, step, activity)
    if error_result := check_arguments(step, builtin_tool.parameters):
        return Completed(error_result, is_instant=True)
    return await builtin_tool.handler(context, step, activity)
