"""The `request_input` step: a question whose response is a value that matches a JSON Schema."""

from django.core.exceptions import ValidationError

from agents.models import Interrupt, InterruptKind, Step
from agents.runs.interrupts import validate_input_value
from agents.runtime.activity import Activity
from agents.runtime.context import Context
from agents.runtime.handlers import Completed, Suspended
from agents.runtime.interrupt_steps import (
    APPROVAL_SCHEMA,
    QUESTION_SCHEMA,
    ask_question,
    get_question_result,
)
from agents.tools.base import Json, build_parameters_schema
from common.schemas import validate_schema_definition, validate_schema_references

TEXT_SCHEMA = {"type": "string"}
PARAMETERS = build_parameters_schema(
    {"question": QUESTION_SCHEMA},
    {
        "schema": {"type": "object", "description": "The value's JSON Schema. Default: a string."},
        "default": {"description": "The value that the person starts from."},
        "approval": APPROVAL_SCHEMA,
    },
)


async def execute_input_request(
    context: Context, step: Step, activity: Activity
) -> Completed | Suspended:
    if outcome := get_question_result(context, step):
        return outcome
    schema = step.request.get("schema", TEXT_SCHEMA)
    if error_message := validate_schema_definition(schema) or validate_schema_references(schema):
        return Completed({"error": f"Invalid schema for request_input: {error_message}"})
    try:
        default_fields = _build_default_fields(context, step, schema)
    except ValidationError as error:
        return Completed({"error": f"Invalid default for request_input: {error.messages[0]}"})
    kind = InterruptKind.APPROVAL if step.request.get("approval") else InterruptKind.CONFIRMATION
    return ask_question(context, step, kind, schema=schema, **default_fields)


def _build_default_fields(context: Context, step: Step, schema: Json) -> Json:
    """Return the interrupt's fields for its default. Raise ValidationError if that is invalid."""
    if earlier_interrupt := _get_original_response(context, step):
        return {"default": earlier_interrupt.value, "has_default": True}
    source = step.request if "default" in step.request else schema
    if "default" not in source:
        return {}
    try:
        validate_input_value(schema, source["default"])
    except ValidationError:
        if source["default"] is None:
            return {}
        raise
    return {"default": source["default"], "has_default": True}


def _get_original_response(context: Context, step: Step) -> Interrupt | None:
    """Return the approval of the same question in the run that this one was forked from."""
    if not context.run.forked_from_id:
        return None
    return Interrupt.objects.filter(
        run=context.run.forked_from_id,
        call_path=step.call_path,
        step__digest=step.digest,
        approved=True,
    ).first()
