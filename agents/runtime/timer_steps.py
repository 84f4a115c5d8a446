"""The `sleep` step."""

from datetime import timedelta
from functools import partial

from agents.models import Step, WaitKind
from agents.runs.waits import create_wait
from agents.runtime.activity import Activity
from agents.runtime.context import Context
from agents.runtime.handlers import Completed, Suspended
from agents.tools.base import build_parameters_schema

MAX_WAIT_SECONDS = 366 * 86400
SECONDS_SCHEMA = {"type": "number", "minimum": 0, "maximum": MAX_WAIT_SECONDS}
SLEEP_PARAMETERS = build_parameters_schema({"seconds": SECONDS_SCHEMA})


async def execute_sleep(context: Context, step: Step, activity: Activity) -> Completed | Suspended:
    if context.waits.get_resolved(step, WaitKind.TIMER):
        return Completed({"slept_seconds": step.request["seconds"]}, is_instant=True)
    wake_at = step.started_at + timedelta(seconds=step.request["seconds"])
    return Suspended(partial(create_wait, step, WaitKind.TIMER, wake_at=wake_at))
