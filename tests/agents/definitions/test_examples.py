"""Tests that create each example agent unmodified through the API and run it in a sandbox."""

import json

import pytest

from agents.definitions.examples import load_examples
from agents.models import Agent
from content.actions.documents import create_document, publish_document
from content.models import Document
from tests.support.model_server import build_call_turn, build_text_turn


@pytest.fixture
def install_example(api, project):
    def install_example(slug):
        response = api.post("agents/", {"project": project.id, **load_examples()[slug].definition})
        assert response.status_code == 201, response.json()
        return Agent.objects.get(id=response.json()["id"])

    return install_example


def test_each_example_has_a_summary():
    summaries = {slug: example.summary for slug, example in load_examples().items()}

    assert list(summaries) == ["classifier", "digest", "editor", "research", "support-triage"]
    assert all(summary[0].isupper() and summary.endswith(".") for summary in summaries.values())


def test_classifier_labels_message(
    install_example, connect_model, model_server, submit_job, execute_due_runs
):
    connect_model()
    classification = {"label": "billing", "urgent": True, "summary": "They were charged twice."}
    model_server.enqueue_turns(build_text_turn(json.dumps(classification)))

    run = execute_due_runs(
        submit_job(install_example("classifier"), {"text": "I was charged twice."})
    )

    assert (run.status, run.result) == ("succeeded", classification)
    assert "I was charged twice." in model_server.requests[0].messages[0]["text"]


def test_digest_creates_draft_from_published_documents(
    install_example, project, actor, connect_model, model_server, submit_job, execute_due_runs
):
    connect_model()
    document = publish_document(
        create_document(project, "News", "We moved.", actor=actor), actor=actor
    )
    model_server.enqueue_turns(
        build_call_turn("world"),
        build_call_turn("documents_list", state="published", changed_since="2020-01-01T00:00:00Z"),
        build_call_turn("documents_read", id=str(document.id), revision=1),
        build_call_turn("documents_create", title="Digest for today", body="## News\n\nWe moved."),
        build_text_turn("Digest for today covers 1 document."),
    )

    run = execute_due_runs(submit_job(install_example("digest")))

    messages = model_server.requests[-1].messages
    world_result, list_result, read_result, _ = (
        json.loads(m["text"]) for m in messages if m["role"] == "tool"
    )
    assert (world_result["recent_runs"], list_result["documents"][0]["id"]) == (
        [],
        str(document.id),
    )
    assert read_result["body"] == "We moved."
    assert (run.status, Document.objects.get(state="draft").title) == (
        "succeeded",
        "Digest for today",
    )


def test_editor_scans_entire_long_document_and_handles_rejection(
    install_example, project, actor, submit_job, execute_due_runs, answer_interrupt
):
    body = "All is well here.\n" * 4000 + "See [the map]().\n"
    publish_document(create_document(project, "Guide", body, actor=actor), actor=actor)
    run = execute_due_runs(submit_job(install_example("editor")))
    assert run.interrupts.get().arguments["reason"] == "Line 4001: empty link `[the map]()`"

    answer_interrupt(run, False)

    assert "**Guide** has errors. Unpublishing was rejected." in execute_due_runs(run).result
    assert Document.objects.get().state == "published"
