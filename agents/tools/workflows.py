"""The tools that start a run of an agent."""

from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Q

from agents.models import Agent
from agents.runs.children import MAX_CHILDREN, start_child_run
from agents.tools.base import Json, PlatformTool, ToolCall, ToolError, build_parameters_schema
from agents.tools.lookups import PAGE_SIZE, parse_id
from common.db.jsontext import validate_json
from common.text import make_printable
from content.actions.events import build_event, emit_events
from content.models import EventSource


def start_agent(call: ToolCall) -> Json:
    """Commit an event for the target agent. Admission processes the event later."""
    agent, input = _get_target_agent(call), _get_valid_input(call)
    event = build_event(
        "agent.start",
        actor=call.actor,
        source=EventSource.AGENT,
        subject=make_printable(call.arguments.get("subject", "")),
        data=input,
        depth=call.depth,
        target_agent_id=agent.id,
    )
    emit_events(call.run.project_id, [event])
    return {"agent": str(agent.id), "name": agent.name, "event": str(event.id)}


def start_child(call: ToolCall) -> Json:
    """Start a child run. A suppressed trigger returns its error, so that its decision commits."""
    agent, input = _get_target_agent(call), _get_valid_input(call)
    if call.run.child_count >= MAX_CHILDREN:
        raise ToolError(
            f"The run reached the limit of {MAX_CHILDREN:,} child runs. Give each child more work."
        )
    decision = start_child_run(call.run, agent, input)
    if decision.run_id:
        return {"run": str(decision.run_id)}
    error = f"No child run of “{agent.name}” was started. {decision.reason}"
    return {"error": error, "cause": decision.cause}


def preview_start(call: ToolCall) -> Json:
    agent = _get_target_agent(call)
    return {"title": f"Start “{agent.name}”", "agent": str(agent.id)}


def _get_valid_input(call: ToolCall) -> Any:
    input = call.arguments.get("input")
    try:
        validate_json(input)
    except ValidationError as error:
        raise ValidationError({"input": error}) from None
    return input


def _get_target_agent(call: ToolCall) -> Agent:
    # The name may be reassigned while an interrupt is pending, so an approved call uses the ID in
    # the preview.
    name = make_printable((call.approved_preview or call.arguments)["agent"])
    is_match = Q(id=parse_id(name)) | Q(name=name)
    project_agents = Agent.objects.filter(project=call.run.project_id)
    agents = project_agents.filter(archived_at=None)
    match list(agents.filter(is_match)[:PAGE_SIZE]):
        case [agent]:
            return agent
        case [] if project_agents.filter(is_match).exists():
            raise ToolError(f"The agent “{name}” is archived. Restore it, or name another agent.")
        case []:
            other_agents = agents.exclude(id=call.run.agent_id).order_by("name")[:PAGE_SIZE]
            agent_names = ", ".join(f"“{other.name}”" for other in other_agents) or "none"
            raise ToolError(f"This project has no agent “{name}”. Its other agents: {agent_names}.")
        case matching_agents:
            ids = ", ".join(str(agent.id) for agent in matching_agents)
            raise ToolError(f"Several agents are named “{name}”. Pass one of their ids: {ids}.")


AGENT_SCHEMA = {"type": "string", "maxLength": 200, "description": "Its name or id."}
INPUT_SCHEMA = {"description": "Any JSON, for the other agent."}

START_AGENT = PlatformTool(
    "agents_start",
    "Start another of the project's agents",
    "Request a run of another agent in this project. Returns immediately, without waiting "
    "for the run or reporting whether it was admitted.",
    build_parameters_schema(
        {"agent": AGENT_SCHEMA},
        {
            "input": INPUT_SCHEMA,
            "subject": {
                "type": "string",
                "maxLength": 200,
                "description": "Requests with the same subject may be coalesced into one run.",
            },
        },
    ),
    start_agent,
    preview_start,
)
CALL_AGENT = PlatformTool(
    "agents_call",
    "Run one of the project's agents, and wait for its result",
    "Run an agent of this project as a child run, and return its result when it ends. Its tokens "
    "count toward your ceiling. Calls that you make in one turn run concurrently.",
    build_parameters_schema({"agent": AGENT_SCHEMA}, {"input": INPUT_SCHEMA}),
    start_child,
    preview_start,
)
TOOLS = [START_AGENT, CALL_AGENT]
