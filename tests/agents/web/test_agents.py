import pytest

from agents.definitions.agents import edit_agent, set_minimum_gate
from agents.models import Run
from tests.agents.web.factories import assert_access, finalize_run_as
from tests.support.domain import update_fields
from tests.support.pages import count_queries, read_text


@pytest.mark.parametrize("tab", ["", "definition/", "versions/"])
def test_agent_pages_require_project_membership(
    tab, owner_client, viewer_client, outsider_client, agent
):
    assert_access(
        f"/agents/{agent.id}/{tab}",
        allowed=[owner_client, viewer_client],
        not_found=[outsider_client],
    )


@pytest.mark.parametrize("action", ["run", "on", "off", "archive", "restore"])
def test_agent_actions_require_editor_role(
    action, editor_client, viewer_client, outsider_client, agent
):
    url = f"/agents/{agent.id}/{action}/"
    assert_access(
        url,
        method="post",
        allowed=[editor_client],
        forbidden=[viewer_client],
        not_found=[outsider_client],
    )
    assert url not in viewer_client.get(f"/agents/{agent.id}/definition/").text


def test_agent_list_shows_recent_runs_and_filters_by_name(
    viewer_client, outsider_client, make_agent, submit_job
):
    digest, _ = make_agent(name="Digest"), make_agent(name="Sorter")
    finalize_run_as(submit_job(digest), "failed")
    finalize_run_as(submit_job(digest), "succeeded")

    response = viewer_client.get("/agents/?name=dig")

    assert response.context["page"].rows == [digest]
    assert "Newest first: succeeded, failed" in response.text
    assert "No agents yet" in read_text(outsider_client.get("/agents/"))


def test_running_disabled_agent_shows_suppression_reason(editor_client, agent):
    editor_client.post(f"/agents/{agent.id}/off/")
    assert "The run was not started." in read_text(editor_client.post(f"/agents/{agent.id}/run/"))
    assert not Run.objects.exists()

    editor_client.post(f"/agents/{agent.id}/on/")
    assert editor_client.post(f"/agents/{agent.id}/run/").url == f"/runs/{Run.objects.get().id}/"


def test_run_again_prefills_previous_input(editor_client, agent, make_agent, submit_job):
    url, input = f"/agents/{agent.id}/run/", {"text": "é\0\ud800"}
    editor_client.post(url, {"input": '{"text": "é\\u0000\\ud800"}'})
    run = Run.objects.get()

    prefilled_input = editor_client.get(url, {"like": run.id}).context["form"]["input"].value()
    editor_client.post(url, {"input": prefilled_input})

    assert [(run.trigger, run.input) for run in Run.objects.all()] == [("manual", input)] * 2
    other = submit_job(make_agent(), "not this agent's")
    assert "not this agent" not in editor_client.get(url, {"like": other.id}).text


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("{oops", "not valid JSON"),
        ("NaN", "NaN"),
        ("[" * 9000, "nested"),
        ("9" * 9000, "not valid JSON"),
    ],
    ids=["syntax", "nan", "deep", "huge"],
)
def test_invalid_input_shows_error_and_is_preserved(text, expected_error, editor_client, agent):
    response = editor_client.post(f"/agents/{agent.id}/run/", {"input": text})

    assert expected_error in response.context["form"].errors["input"][0]
    assert text in response.text
    assert not Run.objects.exists()


def test_run_over_limit_is_skipped_with_reason(owner_client, plan, agent, submit_job):
    update_fields(plan, max_concurrent_runs=1)
    submit_job(agent)

    page_text = read_text(owner_client.post(f"/agents/{agent.id}/run/"))

    skipped = Run.objects.get(status="skipped")
    assert skipped.reason in page_text
    assert f"1 trigger {skipped.reason}" in read_text(owner_client.get(f"/agents/{agent.id}/"))
    assert "Skipped: limit reached" in read_text(owner_client.get(f"/runs/{skipped.id}/"))


def test_archived_agent_is_unlisted_and_restored_disabled(editor_client, agent):
    editor_client.post(f"/agents/{agent.id}/archive/")
    assert editor_client.get("/agents/").context["page"].rows == []
    assert editor_client.get("/agents/?show=archived").context["page"].rows == [agent]

    editor_client.post(f"/agents/{agent.id}/restore/")
    agent.refresh_from_db()
    assert (agent.archived_at, agent.enabled) == (None, False)


def test_definition_shows_effective_gate_of_each_tool(viewer_client, project, make_agent, actor):
    agent = make_agent(tools={"documents_publish": "allow"})
    set_minimum_gate(project, "documents_publish", "approve", actor=actor)

    text = read_text(viewer_client.get(f"/agents/{agent.id}/definition/"))

    assert "Publish a document Approve" in text


def test_versions_page_shows_diff_of_each_edit(viewer_client, make_agent, actor):
    agent = make_agent(prompt="Be brief.\nBe <kind>.")
    changes = {"prompt": "Be brief.\nBe <fair>.", "tools": {"world": "allow"}, "max_tokens": 5000}
    edit_agent(agent, changes, actor=actor)

    text = read_text(viewer_client.get(f"/agents/{agent.id}/versions/"))

    assert "-Be <kind>.+Be <fair>." in text
    assert "None → world (allow)" in text
    assert "Default → 5,000" in text


@pytest.mark.parametrize("tab", ["", "versions/"])
def test_agent_pages_use_constant_query_count(tab, owner_client, agent, actor, submit_job):
    counts = set()
    for number in range(3):
        submit_job(edit_agent(agent, {"name": f"Name {number}"}, actor=actor))
        counts.add(count_queries(owner_client, f"/agents/{agent.id}/{tab}"))

    assert len(counts) == 1
