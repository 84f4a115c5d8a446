"""The `wait_for_event` step."""

from datetime import timedelta
from functools import partial

from agents.event_filters import parse_filter
from agents.models import Step, Wait, WaitKind
from agents.runs.event_matching import deliver_to_new_wait
from agents.runs.waits import create_wait, resolve_waits
from agents.runtime.activity import Activity
from agents.runtime.context import Context
from agents.runtime.handlers import Completed, Suspended, Transaction
from agents.runtime.timer_steps import SECONDS_SCHEMA
from agents.tools.base import Json, build_parameters_schema
from common.text import make_printable, truncate_text
from content.models import Event

MAX_TYPE_LENGTH = 200
WAIT_PARAMETERS = build_parameters_schema(
    {"type": {"type": "string", "maxLength": 1000, "description": "* is a wildcard."}},
    {"subject": {"type": "string", "maxLength": 200}, "timeout_seconds": SECONDS_SCHEMA},
)


async def execute_event_wait(
    context: Context, step: Step, activity: Activity
) -> Completed | Transaction:
    if error := _validate_request(step.request):
        return Completed({"error": f"Invalid arguments for {step.name}: {error}"}, is_instant=True)
    if not (wait := context.waits.get_resolved(step, WaitKind.EVENT)):
        return Transaction(partial(_start_wait, context, step))
    events = Event.objects.filter(project=context.run.project_id)
    event = events.get(number=wait.result) if wait.result else None
    return Completed(_receive_event(context, event), is_instant=True)


def _validate_request(request: Json) -> str:
    """Return the error in the arguments that the schema cannot check, or an empty string."""
    prefix = f"type {truncate_text(request['type'], 80)!r} is invalid."
    try:
        pattern = parse_filter(request["type"]).pattern
    except ValueError as error:
        return f"{prefix} {error}"
    if len(pattern) > MAX_TYPE_LENGTH:
        return f"{prefix} An event type has at most {MAX_TYPE_LENGTH} characters."
    if make_printable(subject := request.get("subject", "")) != subject:
        return f"subject {subject!r} contains NUL or an unpaired surrogate."
    return ""


def _start_wait(context: Context, step: Step) -> Completed | Suspended:
    run, timeout_seconds = context.run, step.request.get("timeout_seconds")
    # The wait has no `wake_at` yet, so it accepts any event that is already in the stream.
    wait = Wait(
        call_path=step.call_path,
        event_filter=step.request["type"],
        event_subject=step.request.get("subject"),
    )
    event, other_deliveries = deliver_to_new_wait(run, wait)
    if other_deliveries:
        resolve_waits(other_deliveries)
    if event or timeout_seconds == 0:
        return Completed(_receive_event(context, event))
    return Suspended(
        partial(
            create_wait,
            step,
            WaitKind.EVENT,
            wake_at=timeout_seconds and step.started_at + timedelta(seconds=timeout_seconds),
            event_key=wait.parsed_filter.build_index_key(run.project_id),
            event_filter=wait.event_filter,
            event_subject=wait.event_subject,
            event_cursor=wait.event_cursor,
        )
    )


def _receive_event(context: Context, event: Event | None) -> Json:
    """Return the step's result, and apply the depth that the delivery stored to the loaded run."""
    if event is None:
        return {"event": None, "timed_out": True}
    context.run.depth = max(context.run.depth, event.depth)
    return {"event": {"type": event.type, "subject": event.subject, "data": event.data}}
