"""The one-line summary and the status badge of a step.

Step requests come from the agent's program, so this module assumes nothing about their structure.
"""

from agents.models import AttemptOutcome, Step, StepKind
from agents.runs.open_waits import describe_event_filter
from agents.runtime.commits import WAIT_STARTED_RESULT
from common.web.formatting import format_duration, format_json
from sandbox.guest.shell import DEFAULT_TIMEOUT_SECONDS

LIMIT_LABELS = {"memory": "Out of memory", "processes": "Process limit", "disk": "Disk full"}
RESUME_LABELS = {
    "fork": "Forked from another run",
    AttemptOutcome.SUSPENDED: "Resumed after a wait",
    AttemptOutcome.WORKER_SHUTDOWN: "Resumed after a worker shutdown",
    AttemptOutcome.CRASHED: "Resumed after a sandbox or worker crash",
    AttemptOutcome.LOST: "Resumed after a worker heartbeat timeout",
}


def is_wait_start(step: Step) -> bool:
    """Return True if `step` only stores the files that changed before a wait began."""
    return step.call is None and step.result == WAIT_STARTED_RESULT


def summarize_step(step: Step) -> str:
    if is_wait_start(step):
        return "Files saved before the wait"
    return _summarize_workflow_step(step) or _summarize_ordinary_step(step)


def _summarize_workflow_step(step: Step) -> str:
    match step.name, step.request, step.result:
        case "sleep", _, {"slept_seconds": int(seconds) | float(seconds)}:
            return f"Slept for {format_duration(seconds)}"
        case "agents_call", _, {"name": str(name), "result": value}:
            return f"{name} returned {format_json(value)}"
        case "agents_call", {"agent": str(agent)}, _:
            return agent
        case "wait_for_event", _, {"event": {"type": str(event_type), "subject": subject}}:
            return f"Received {describe_event_filter(event_type, subject or None)}"
        case "wait_for_event", {"type": str(event_filter)} as request, {"event": None}:
            return f"No event matched {describe_event_filter(event_filter, request.get('subject'))}"
        case "request_input", {"question": str(question)}, _:
            return question
        case "get_state", {"key": str(key)}, {"found": False}:
            return f"{key} is not set"
        case ("get_state", {"key": str(key)}, {"value": value}) | (
            "set_state",
            {"key": str(key), "value": value},
            _,
        ):
            return f"{key} = {format_json(value)}"
        case "get_state" | "delete_state", {"key": str(key)}, _:
            return key
    return ""


def _summarize_ordinary_step(step: Step) -> str:
    match step.kind, step.request, step.result:
        case StepKind.CACHE, {"after": after}, _ if step.call is None:
            return RESUME_LABELS.get(after, "Resumed")
        case StepKind.MODEL, _, {"text": str(text)} if text.strip():
            return text.replace("**", "").replace("`", "").lstrip("# \n")
        case StepKind.MODEL, _, {"tool_calls": [_, *_] as calls}:
            return "Calls " + ", ".join(call["name"] for call in calls)
        case _, _, {"now": value} | {"value": value} if step.kind != StepKind.TOOL:
            return value if isinstance(value, str) else format_json(value)
        case (_, {"command": str(text)} | {"path": str(text)} | {"question": str(text)}, _):
            return text
        case StepKind.INTERRUPT, {"tool": str(tool)}, _:
            return f"Request to use {tool}"
        case StepKind.TOOL, _, {"title": str(title), "revision": int(revision)}:
            return f"{title}, revision {revision}"
        case StepKind.TOOL | StepKind.WAIT, dict(request), _:
            return ", ".join(f"{name}={format_json(value)}" for name, value in request.items())
    return ""


def get_status_badge(step: Step) -> tuple[str, str] | None:
    """Return the badge's `(label, style)`, or None if `step` has an ordinary successful result."""
    match step.kind, step.result:
        case StepKind.TOOL, {"outcome": "unknown"}:
            return "Outcome unknown", "warn"
        case _, {"interrupted": True} if step.call is None:
            return "Interrupted", "warn"
        case _, {"error": error} if error:
            return "Error", "bad"
        case (StepKind.TOOL, {"rejected": True}) | (StepKind.INTERRUPT, {"approved": False}):
            return "Rejected", "bad"
        case StepKind.INTERRUPT, {"edited": True}:
            return "Edited and approved", "good"
        case _, {"edited": True}:
            return "Edited", "info"
        case StepKind.INTERRUPT, {"approved": True}:
            return "Approved", "good"
        case StepKind.INTERRUPT, None:
            return "Unanswered", "warn"
        case StepKind.WAIT, {"timed_out": True}:
            return "Timed out", "plain"
        case StepKind.TOOL, {"timed_out": True}:
            return f"Timed out after {_get_timeout_seconds(step):g} s", "warn"
        case StepKind.TOOL, {"exit_code": int(code), "limit": limit} if code:
            return LIMIT_LABELS.get(str(limit), f"Exit {code}"), "warn"
        case StepKind.TOOL, {"exit_code": int(code)} if code:
            return f"Exit {code}", "warn"
    return None


def _get_timeout_seconds(step: Step) -> float:
    if step.request is None:  # The request is too large for the timeline, and was not loaded.
        return step.duration_ms // 1000
    return float(step.request.get("timeout_seconds", DEFAULT_TIMEOUT_SECONDS))
