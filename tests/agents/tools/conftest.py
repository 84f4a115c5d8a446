import pytest

from agents.tools.base import ToolCall
from agents.tools.registry import BUILT_IN_TOOLS
from common.schemas import validate_trusted_schema


@pytest.fixture
def run(agent, submit_job):
    return submit_job(agent)


@pytest.fixture
def build_tool_call(run):
    """Return a function that builds `(tool, call)` for a built-in tool, without a sandbox."""

    def build_tool_call(name, arguments, **fields):
        (tool,) = (tool for tool in BUILT_IN_TOOLS if tool.name == name)
        assert validate_trusted_schema(tool.parameters, arguments) is None
        return tool, ToolCall(run, arguments, read_file=None, write_file=None, **fields)

    return build_tool_call


@pytest.fixture
def execute_tool(build_tool_call):
    def execute_tool(name, /, approved_preview=None, **arguments):
        tool, call = build_tool_call(name, arguments, approved_preview=approved_preview)
        return tool.perform(call)

    return execute_tool


@pytest.fixture
def preview_tool(build_tool_call):
    def preview_tool(name, /, **arguments):
        tool, call = build_tool_call(name, arguments)
        return tool.preview(call)

    return preview_tool
