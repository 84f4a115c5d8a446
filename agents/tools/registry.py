"""Registry of platform tools, and resolution of each run's gates."""

from collections.abc import Collection
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db.models import F

from agents.models import AgentVersion, Gate, MinimumGate, Run
from agents.models.agents import get_strictest_gate
from agents.tools import document_reading, document_writing, media, workflows, world
from agents.tools.base import Tool
from agents.tools.endpoints import build_endpoint_tool
from agents.tools.mcp_servers import build_mcp_tool
from agents.tools.web_fetch import WEB_FETCH
from common.text import truncate_text
from connections.models import ENDPOINT_PREFIX, MCP_PREFIX, HttpEndpoint, McpTool

BUILT_IN_TOOLS: list[Tool] = [
    *document_reading.TOOLS,
    *document_writing.TOOLS,
    *media.TOOLS,
    *world.TOOLS,
    *workflows.TOOLS,
    WEB_FETCH,
]


def get_tools(project_id: UUID) -> dict[str, Tool]:
    """Return the tools available to the project's agents, keyed by name."""
    tools = [*BUILT_IN_TOOLS, *_list_endpoint_tools(project_id), *_list_mcp_tools(project_id)]
    return {tool.name: tool for tool in tools}


def get_tools_by_name(project_id: UUID, names: Collection[str]) -> dict[str, Tool]:
    """Return the tools in `names` that exist, keyed by name. Built-in tools need no query."""
    tools = list(BUILT_IN_TOOLS)
    if endpoint_names := [
        name.removeprefix(ENDPOINT_PREFIX) for name in names if name.startswith(ENDPOINT_PREFIX)
    ]:
        tools += _list_endpoint_tools(project_id, name__in=endpoint_names)
    if mcp_names := [name for name in names if name.startswith(MCP_PREFIX)]:
        tools += _list_mcp_tools(project_id, name__in=mcp_names)
    return {tool.name: tool for tool in tools if tool.name in names}


def _list_endpoint_tools(project_id: UUID, **filters: Any) -> list[Tool]:
    endpoints = HttpEndpoint.objects.filter(project=project_id, **filters).order_by("name")
    return [build_endpoint_tool(endpoint) for endpoint in endpoints]


def _list_mcp_tools(project_id: UUID, **filters: Any) -> list[Tool]:
    tools = McpTool.objects.filter(server__project=project_id, **filters).select_related("server")
    return [build_mcp_tool(tool) for tool in tools]


def get_effective_gates(run: Run) -> dict[str, Gate]:
    """Return the gate of each tool listed in both `run.version` and the agent's latest version.

    The gate is the strictest of the two versions' gates and the project's minimum.
    """
    run_gates = run.version.tools
    if not run_gates:
        return {}
    latest_gates = AgentVersion.objects.values_list("tools", flat=True).get(
        agent=run.agent_id, agent__version=F("id")
    )
    minimum_gates = get_minimum_gates(run.project_id)
    return {
        name: get_strictest_gate(gate, latest_gates[name], minimum_gates.get(name, gate))
        for name, gate in sorted(run_gates.items())
        if name in latest_gates
    }


def get_minimum_gates(project_id: UUID) -> dict[str, str]:
    return dict(MinimumGate.objects.filter(project=project_id).values_list("tool", "gate"))


def clean_access_list(project_id: UUID, tools: Any) -> dict[str, str]:
    """Validate the user-supplied access list `tools`, and return it without "off" entries."""
    if not isinstance(tools, dict):
        raise ValidationError('Expected an object of tool names and gates: {"world": "allow"}.')
    available_tools = get_tools(project_id)
    for name, gate in tools.items():
        if name not in available_tools:
            names = ", ".join(available_tools)
            raise ValidationError(
                f"There is no tool named {truncate_text(name, 80)}. Choose from {names}."
            )
        if gate not in ("off", *Gate.values):
            raise ValidationError(f"The gate of {name} must be off, allow, confirm or approve.")
    return {name: gate for name, gate in tools.items() if gate != "off"}
