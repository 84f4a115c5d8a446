"""The state steps. Each reads or writes the store in the transaction that journals it."""

from collections.abc import Callable

from django.core.exceptions import ValidationError

from agents.models import Run, Step
from agents.runs.state import delete_state, get_state_entry, list_state_keys, set_state
from agents.runtime.activity import Activity
from agents.runtime.context import Context
from agents.runtime.handlers import Completed, Handler, Transaction
from agents.tools.base import Json, build_parameters_schema
from agents.tools.calls import build_error_result

KEYS_PER_STEP = 1000

_STRING_SCHEMA = {"type": "string"}
KEY_PARAMETERS = build_parameters_schema({"key": _STRING_SCHEMA})
SET_PARAMETERS = build_parameters_schema(
    {"key": _STRING_SCHEMA, "value": {"description": "Any JSON."}}
)
LIST_PARAMETERS = build_parameters_schema(
    optional={"prefix": _STRING_SCHEMA, "after": _STRING_SCHEMA}
)


def _build_handler(operation: Callable[[Run, Json], Json]) -> Handler:
    """Return a handler that calls `operation(run, request)` in the step's transaction."""

    async def execute_step(context: Context, step: Step, activity: Activity) -> Transaction:
        def perform_operation() -> Completed:
            try:
                return Completed(operation(context.run, step.request))
            except ValidationError as error:
                return Completed(build_error_result(error))

        return Transaction(perform_operation)

    return execute_step


@_build_handler
def execute_get(run: Run, request: Json) -> Json:
    entry = get_state_entry(run.agent_id, request["key"])
    return {"found": True, "value": entry.value} if entry else {"found": False}


@_build_handler
def execute_set(run: Run, request: Json) -> Json:
    set_state(run, request["key"], request["value"])
    return {"stored": True}


@_build_handler
def execute_delete(run: Run, request: Json) -> Json:
    return {"deleted": delete_state(run.agent_id, request["key"])}


@_build_handler
def execute_list(run: Run, request: Json) -> Json:
    prefix, after = request.get("prefix", ""), request.get("after", "")
    keys = list_state_keys(run.agent_id, prefix, after, KEYS_PER_STEP + 1)
    return {"keys": keys[:KEYS_PER_STEP], "has_more": len(keys) > KEYS_PER_STEP}
