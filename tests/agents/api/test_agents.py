import pytest

from agents.models import Agent
from tests.support.api import read_problem
from tests.support.domain import make_project, make_user, update_fields
from tests.support.sql import capture_statements

CODE = "def main(run):\n    return 1\n"
ALL_FIELDS = {
    "name": "Critic",
    "prompt": "  Review it.\n",
    "enabled": False,
    "tools": {"documents_publish": "approve", "world": "allow"},
    "schedule": "0 9 * * 1-5",
    "timezone": "Europe/Paris",
    "events": ["document.published"],
    "coalesce_seconds": 30,
    "max_tokens": 5000,
    "max_tool_calls": 0,
    "max_iterations": 4,
    "time_limit_seconds": 60,
    "deadline_seconds": 7200,
    "attention_seconds": 600,
    "escalate_seconds": 60,
}


@pytest.fixture
def post_agent(api, project):
    return lambda **fields: api.post("agents/", {"project": project.id, "name": "Critic", **fields})


def test_agent_is_created_from_project_name_and_prompt(api, post_agent, owner):
    response = post_agent(prompt="Review.")

    assert response.status_code == 201
    agent = response.json()
    assert (agent["enabled"], agent["tools"], agent["tool_count"]) == (True, {}, 0)
    assert (agent["version"], agent["created_by"]) == (1, owner.email)
    assert api.list("agents/") == [agent] == [api.get(f"agents/{agent['id']}/").json()]


def test_all_fields_round_trip(post_agent, connect_model):
    connect_model()

    agent = post_agent(**ALL_FIELDS, model="compatible:scripted").json()

    assert {name: agent[name] for name in ALL_FIELDS} == ALL_FIELDS
    assert (agent["tool_count"], agent["model"]) == (2, "compatible:scripted")


@pytest.mark.parametrize(
    "fields",
    [
        {"name": " "},
        {"name": "a\0"},
        {"project": "Website"},
        {"prompt": ""},
        {"prompt": "\ud800"},
        {"code": CODE},
        {"code": "def main(:", "prompt": ""},
        {"model": "openai:unheard-of"},
        {"tools": ["world"]},
        {"tools": {"teleport": "allow"}},
        {"tools": {"world": ["allow"]}},
        {"schedule": "every day"},
        {"timezone": "Mars/Olympus"},
        {"events": "document.published"},
        {"max_tokens": 10**30},
        {"max_token": 5},
        {"time_limit_seconds": 0},
        {"enabled": "perhaps"},
    ],
    ids=ascii,
)
def test_invalid_field_returns_field_error(fields, post_agent):
    problem = read_problem(post_agent(**{"prompt": "Review."} | fields), 400)

    assert list(problem["errors"]) == [next(iter(fields))]
    assert not Agent.objects.exists()


def test_edit_creates_version_but_disabling_does_not(api, agent):
    path = f"agents/{agent.id}/"

    assert api.patch(path, {"name": "Renamed"}).json()["version"] == 2
    disabled_agent = api.patch(path, {"enabled": False}).json()

    assert (disabled_agent["version"], disabled_agent["enabled"], disabled_agent["name"]) == (
        2,
        False,
        "Renamed",
    )
    assert [row["name"] for row in api.list(f"{path}versions/?limit=1")] == ["Renamed", agent.name]


def test_patch_with_unmodified_representation_changes_nothing(api, post_agent):
    agent = post_agent(**ALL_FIELDS).json()

    assert api.patch(f"agents/{agent['id']}/", agent).json() == agent


def test_agent_project_is_immutable(api, agent, owner):
    response = api.patch(f"agents/{agent.id}/", {"project": make_project(owner).id})

    assert list(read_problem(response, 400)["errors"]) == ["project"]


def test_archived_agent_is_excluded_from_default_list_until_restored(api, agent, submit_job):
    run, path = submit_job(agent), f"agents/{agent.id}/"

    assert api.post(f"{path}archive/").json()["archived_at"]

    assert api.get(f"runs/{run.id}/").json()["status"] == "canceled"
    assert (len(api.list("agents/")), len(api.list("agents/?archived=true"))) == (0, 1)
    read_problem(api.patch(path, {"name": "Renamed"}), 409)
    assert api.post(f"{path}restore/").json()["enabled"] is False
    assert len(api.list("agents/?enabled=false&archived=false")) == 1


def test_viewer_is_read_only_and_non_member_has_no_access(
    make_api_client, make_member, agent, project
):
    other_user = make_user()
    make_project(other_user)
    viewer, non_member = make_api_client(make_member("viewer")), make_api_client(other_user)
    body = {"project": project.id, "name": "Mine", "code": CODE}

    assert len(viewer.list("agents/")) == 1
    assert non_member.list(f"agents/?project={project.id}") == []
    read_problem(non_member.get(f"agents/{agent.id}/"), 404)
    for client, status in ((viewer, 403), (non_member, 404)):
        read_problem(client.post("agents/", body), status)
        read_problem(client.post("agents/apply/", body), status)
        read_problem(client.patch(f"agents/{agent.id}/", {"enabled": False}), status)
        read_problem(client.post(f"agents/{agent.id}/runs/"), status)


def test_token_permissions_are_intersection_of_scopes_and_user_role(
    make_api_client, owner, make_member, agent
):
    editor = make_member("editor")
    editor_api, jobs_path = make_api_client(editor), f"agents/{agent.id}/runs/"
    assert editor_api.post(jobs_path).status_code == 202

    editor.project_roles.update(role="viewer")

    read_problem(editor_api.post(jobs_path), 403)
    assert (
        "agent.write"
        in read_problem(make_api_client(owner, ["agent.read"]).post(jobs_path), 403)["detail"]
    )
    assert (
        "agent.read"
        in read_problem(make_api_client(owner, ["audit.read"]).get("runs/"), 403)["detail"]
    )


def test_endpoints_return_404_when_runtime_is_disabled(api, agent, organization):
    update_fields(organization, runtime_enabled=False)

    for path in ("agents/", f"agents/{agent.id}/", "runs/", "interrupts/"):
        read_problem(api.get(path), 404)


@pytest.mark.parametrize("path", ["agents/", "runs/"])
def test_list_query_count_is_constant(path, api, make_agent, submit_job):
    def count_queries():
        with capture_statements() as queries:
            api.get(path)
        assert not any("COUNT(" in query or "OFFSET" in query for query in queries)
        return len(queries)

    submit_job(make_agent())
    api.get(path)
    baseline_query_count = count_queries()
    for _ in range(4):
        submit_job(make_agent())

    assert count_queries() == baseline_query_count
