import pytest

from agents.definitions.agents import edit_agent
from agents.models import Run
from agents.tools.base import ToolError
from agents.triggers.subscriptions import consume_events
from tests.support.domain import make_project


def test_start_agent_emits_event_for_later_admission(execute_tool, make_agent):
    target_agent = make_agent(name="Helper")

    execute_tool("agents_start", agent="Helper", input={"page": 3})

    assert not target_agent.runs.exists()
    consume_events()
    started = target_agent.runs.get()
    assert (started.trigger, started.input, started.depth) == ("agent", {"page": 3}, 1)
    assert Run.objects.count() == 2


def test_target_must_match_one_agent_in_same_project(execute_tool, make_agent):
    foreign = make_agent(name="Foreign", project=make_project())
    same_name_agents = [make_agent(name="Twin") for _ in range(2)]

    for name in ("Foreign", str(foreign.id)):
        with pytest.raises(ToolError, match=r"Its other agents: “Twin”, “Twin”\.$"):
            execute_tool("agents_start", agent=name)
    with pytest.raises(ToolError, match="Several agents"):
        execute_tool("agents_start", agent="Twin")
    assert execute_tool("agents_start", agent=str(same_name_agents[1].id))["agent"] == str(
        same_name_agents[1].id
    )


def test_approval_applies_to_previewed_agent_after_rename(
    execute_tool, preview_tool, make_agent, actor
):
    target_agent = make_agent(name="Helper")
    approved_preview = preview_tool("agents_start", agent="Helper")
    edit_agent(target_agent, {"name": "Renamed"}, actor=actor)
    make_agent(name="Helper")

    assert execute_tool("agents_start", approved_preview, agent="Helper")["agent"] == str(
        target_agent.id
    )
