"""The workflow tools that every agent has. They need no access list entry and are not counted."""

from dataclasses import dataclass

from agents.models import StepKind
from agents.runtime import event_steps, input_steps, state_steps, timer_steps
from agents.runtime.handlers import Handler
from agents.tools.base import Json


@dataclass(frozen=True)
class BuiltinTool:
    name: str
    description: str
    """Sent to the model with every request, so keep it short."""
    parameters: Json
    """The handler receives only a request that matches this schema."""
    kind: StepKind
    handler: Handler
    has_effects: bool = False
    """If True, a fork must have its inherited approvals renewed before it calls the tool."""
    is_concurrent: bool = False
    """If True, a prompt agent's call may overlap the other calls of the same model turn."""


BUILTIN_TOOLS = {
    tool.name: tool
    for tool in [
        BuiltinTool(
            "sleep",
            "Pause the run, at no cost. Use this instead of a shell command to wait.",
            timer_steps.SLEEP_PARAMETERS,
            StepKind.WAIT,
            timer_steps.execute_sleep,
        ),
        BuiltinTool(
            "wait_for_event",
            "Pause, at no cost, until the project has a matching event since this run began.",
            event_steps.WAIT_PARAMETERS,
            StepKind.WAIT,
            event_steps.execute_event_wait,
        ),
        BuiltinTool(
            "get_state",
            "Read a key from your state, which persists across runs.",
            state_steps.KEY_PARAMETERS,
            StepKind.TOOL,
            state_steps.execute_get,
        ),
        BuiltinTool(
            "set_state",
            "Store a value of up to 1 MB in your state, for later runs.",
            state_steps.SET_PARAMETERS,
            StepKind.TOOL,
            state_steps.execute_set,
            has_effects=True,
        ),
        BuiltinTool(
            "delete_state",
            "Delete a key from your state.",
            state_steps.KEY_PARAMETERS,
            StepKind.TOOL,
            state_steps.execute_delete,
            has_effects=True,
        ),
        BuiltinTool(
            "list_state_keys",
            "List your state's keys in order. If has_more, pass the last key as after.",
            state_steps.LIST_PARAMETERS,
            StepKind.TOOL,
            state_steps.execute_list,
        ),
        BuiltinTool(
            "request_input",
            "Pause until a person provides or corrects a value. This can take hours.",
            input_steps.PARAMETERS,
            StepKind.INTERRUPT,
            input_steps.execute_input_request,
            is_concurrent=True,
        ),
    ]
}
