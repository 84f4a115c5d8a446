"""The tools that a model call offers to the model."""

from dataclasses import dataclass
from typing import Any

from agents.models import Run
from agents.runtime.builtin_tools import BUILTIN_TOOLS
from agents.runtime.egress.policy import load_policy
from agents.runtime.interrupt_steps import APPROVAL_SCHEMA, QUESTION_SCHEMA
from agents.tools.base import ExternalTool, Tool, build_parameters_schema
from agents.tools.registry import get_effective_gates, get_tools_by_name
from agents.tools.workflows import CALL_AGENT
from inference import ToolSpec
from sandbox import SANDBOX_TOOLS

MIN_BUDGET_FOR_WORKFLOW_TOOLS = 16_000
"""With fewer tokens, the definitions of these tools would leave too few for the conversation."""

ASK_PERSON = ToolSpec(
    "ask_person",
    "Pause until a person answers a yes-or-no question, optionally with a note. This can take "
    "hours, so ask only what you cannot decide. An answer unlocks no tool: a tool that needs "
    "approval requests it automatically.",
    build_parameters_schema({"question": QUESTION_SCHEMA}, {"approval": APPROVAL_SCHEMA}),
)


@dataclass(frozen=True)
class OfferedTools:
    specs: list[ToolSpec]
    listed_tools: dict[str, Tool]
    """The enabled tools on the agent's access list, by name."""

    def can_overlap(self, name: str, arguments: Any) -> bool:
        """Return True for a child run, or a call that changes nothing that another could read."""
        if name in BUILTIN_TOOLS:
            return BUILTIN_TOOLS[name].is_concurrent
        tool = self.listed_tools.get(name)
        return tool is CALL_AGENT or (
            isinstance(tool, ExternalTool)
            and (tool.is_read_only or tool.has_read_only_hint)
            and not tool.writes_file(arguments)
        )


NO_TOOLS = OfferedTools([], {})


def load_offered_tools(run: Run, token_budget: int) -> OfferedTools:
    """`token_budget` is the lower of the run's `max_tokens` and its model's context window."""
    workflow_tools = BUILTIN_TOOLS.values() if token_budget >= MIN_BUDGET_FOR_WORKFLOW_TOOLS else []
    listed_tools = {
        name: tool
        for name, tool in sorted(
            get_tools_by_name(run.project_id, get_effective_gates(run)).items()
        )
        if not (isinstance(tool, ExternalTool) and tool.disabled_reason)
    }
    suffixes = {"shell": load_policy(run).build_tool_description()} if run.version.hosts else {}
    specs = [
        *(
            ToolSpec(tool.name, tool.description + suffixes.get(tool.name, ""), tool.parameters)
            for tool in SANDBOX_TOOLS.values()
        ),
        ASK_PERSON,
        *(ToolSpec(tool.name, tool.description, tool.parameters) for tool in workflow_tools),
        *(ToolSpec(tool.name, tool.description, tool.parameters) for tool in listed_tools.values()),
    ]
    return OfferedTools(specs, listed_tools)
