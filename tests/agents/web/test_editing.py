import pytest

from agents.definitions.agents import edit_agent
from agents.definitions.examples import load_examples
from agents.models import Agent, AgentVersion
from agents.tools.registry import get_minimum_gates
from tests.agents.web.factories import assert_access
from tests.support.domain import make_project
from tests.support.pages import read_text

NO_TOOLS_WARNING = "runs can succeed without changing anything"


def submit_form(client, url, **changes):
    """Load the form at `url`, and post its initial values overridden by `changes`."""
    context = client.get(url).context
    values = {field.name: field.value() for field in context["form"]}
    values |= {"version": context.get("base_version"), **changes}
    data = {name: value for name, value in values.items() if value is not None}
    return client.post(url, data)


def has_no_tools_warning(response):
    return NO_TOOLS_WARNING in response.text and 'id="no-tools" hidden' not in response.text


@pytest.fixture
def new_url(project):
    return f"/agents/new/{project.id}/"


def test_agent_forms_require_editor_role(
    editor_client, viewer_client, outsider_client, agent, new_url
):
    for url in (new_url, f"/agents/{agent.id}/edit/"):
        for method in ("get", "post"):
            assert_access(
                url,
                method=method,
                allowed=[editor_client],
                forbidden=[viewer_client],
                not_found=[outsider_client],
            )


def test_project_chooser_is_shown_only_for_multiple_projects(
    owner_client, viewer_client, owner, new_url
):
    assert owner_client.get("/agents/new/").url == new_url
    second = make_project(owner)
    assert str(second.id) in owner_client.get("/agents/new/").text
    assert "You aren't an editor" in read_text(viewer_client.get("/agents/new/"))


def test_name_and_prompt_create_agent_without_tools(editor_client, new_url):
    assert has_no_tools_warning(editor_client.get(new_url))

    submit_form(editor_client, new_url, name="Digest", prompt="Sum up.\r\nBriefly.")

    agent = Agent.objects.get()
    assert (agent.created_by, agent.version.prompt) == (editor_client.user, "Sum up.\nBriefly.")
    assert (agent.version.code, agent.version.tools) == ("", {})
    assert has_no_tools_warning(editor_client.get(f"/agents/{agent.id}/edit/"))


def test_publish_tool_defaults_to_confirm_gate(editor_client, new_url):
    enabled_tools = {"use_documents_publish": True, "use_documents_read": True}
    submit_form(editor_client, new_url, name="Editor", prompt="Edit.", **enabled_tools)

    agent = Agent.objects.get()
    assert agent.version.tools == {"documents_publish": "confirm", "documents_read": "allow"}
    response = editor_client.get(f"/agents/{agent.id}/edit/")
    assert "2 platform tools" in response.text
    assert not has_no_tools_warning(response)


@pytest.mark.parametrize(
    ("field", "value", "expected_error"),
    [
        ("code", "def main(run:\n", "Line 1"),
        ("code", "x = 1", "main(run)"),
        ("code", " ", "Enter the agent's code"),
        ("name", "a\0b", "Null"),
        ("schedule", "whenever", "five"),
        ("timezone", "Mars/Base", "Mars/Base"),
        ("max_tokens", "9" * 30, "less than"),
        ("time_limit_seconds", "soon", "such as 90 s"),
        ("time_limit_seconds", "2 d", "86400"),
        ("gate_world", "never", "valid choice"),
    ],
)
def test_invalid_value_shows_field_error_and_preserves_input(
    field, value, expected_error, editor_client, new_url
):
    fields = {"name": "Kept", "program": "code", "prompt": "Kept too", field: value}
    response = submit_form(editor_client, new_url, **fields)

    assert expected_error in response.context["form"].errors[field][0]
    assert "Kept too" in response.text
    assert not Agent.objects.exists()


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("1h30m", 5400), ("2 Hours", 7200), ("1 min 5 s", 65)]
)
def test_duration_field_parses_units(text, seconds, editor_client, agent):
    submit_form(editor_client, f"/agents/{agent.id}/edit/", time_limit_seconds=text)
    assert Agent.objects.get().version.time_limit_seconds == seconds


def test_unchanged_form_creates_no_version(editor_client, make_agent):
    agent = make_agent(
        prompt="\nGo.\n",
        tools={"documents_publish": "allow"},
        schedule="0 9 * * 1-5",
        events=["document.published", "ticket.opened"],
        deadline_seconds=90061,
        max_tokens=1000,
    )

    assert submit_form(editor_client, f"/agents/{agent.id}/edit/").status_code == 302
    assert agent.versions.count() == 1


def test_stale_edit_does_not_overwrite_newer_version(editor_client, agent, actor):
    url = f"/agents/{agent.id}/edit/"
    edit_agent(agent, {"name": "Theirs"}, actor=actor)

    assert submit_form(editor_client, url, name="", version="1").context["base_version"] == "1"
    conflict_response = submit_form(editor_client, url, name="Mine", version="1")
    assert "saved version 2 while you were editing" in read_text(conflict_response)
    assert Agent.objects.get().name == "Theirs"

    submit_form(editor_client, url, name="Mine", version=conflict_response.context["base_version"])
    assert Agent.objects.get().name == "Mine"


def test_minimum_gates_require_approver_and_appear_in_agent_form(
    approver_client, editor_client, outsider_client, project, new_url
):
    url = f"/projects/{project.id}/gates/"
    assert_access(url, allowed=[editor_client], not_found=[outsider_client])
    assert submit_form(editor_client, url, documents_publish="confirm").status_code == 403

    submit_form(approver_client, url, documents_publish="approve")

    assert get_minimum_gates(project.id) == {"documents_publish": "approve"}
    assert "The project requires approve" in read_text(editor_client.get(new_url))


@pytest.mark.parametrize("slug", load_examples())
def test_template_creates_agent_with_its_definition(slug, editor_client, new_url):
    assert f"?template={slug}" in editor_client.get(new_url).text

    submit_form(editor_client, f"{new_url}?template={slug}")

    expected = AgentVersion(**load_examples()[slug].definition)
    assert Agent.objects.get().version.definition == expected.definition


def test_new_agent_defaults_to_user_timezone(editor_client, new_url):
    editor_client.cookies["zone"] = "Asia/Tokyo"
    submit_form(editor_client, new_url, name="Digest", prompt="Sum up.", schedule="0 9 * * *")
    assert Agent.objects.get().version.timezone == "Asia/Tokyo"
