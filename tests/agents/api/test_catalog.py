from agents.tools.registry import get_minimum_gates, get_tools
from tests.support.api import read_problem


def test_tool_list_includes_gates(api, project):
    tools = {tool["name"]: tool for tool in api.list(f"projects/{project.id}/tools/")}

    assert list(tools) == list(get_tools(project.id))
    publish = tools["documents_publish"]
    assert (publish["proposed_gate"], publish["least_gate"]) == ("confirm", "allow")
    assert "id" in publish["parameters"]["required"]


def test_only_approver_can_set_minimum_gate(make_api_client, make_member, project):
    path, gate = f"projects/{project.id}/tools/documents_publish/", {"least_gate": "approve"}
    approver = make_api_client(make_member("approver"))

    read_problem(make_api_client(make_member("editor")).patch(path, gate), 403)
    read_problem(approver.patch(path, {"least_gate": "never"}), 400)
    read_problem(approver.patch(f"projects/{project.id}/tools/teleport/", gate), 404)
    assert get_minimum_gates(project.id) == {}

    assert approver.patch(path, gate).json()["least_gate"] == "approve"
    assert get_minimum_gates(project.id) == {"documents_publish": "approve"}


def test_model_list_contains_plan_models_without_urls(api, project, plan, connect_model):
    plan.allowed_models.add(connect_model())
    connect_model(name="expensive", is_default=False)

    [model] = api.list(f"projects/{project.id}/models/")

    assert (model["name"], model["output_rate"]) == ("compatible:scripted", "15.000000")
    assert "127.0.0.1" not in str(model)
