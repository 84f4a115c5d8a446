import pytest

from agents.models import Decision
from agents.triggers.subscriptions import consume_events
from content.actions.documents import edit_document, publish_document
from corral.sample import create_sample_project


@pytest.fixture
def sample_project(worker, organization, owner):
    return create_sample_project(organization, owner)


def test_manual_sample_run_checks_documents_without_model_or_interrupt(
    sample_project, submit_job, execute_due_runs
):
    consume_events()
    assert not Decision.objects.exists()

    run = execute_due_runs(submit_job(sample_project.agents.get()))

    assert (run.status, run.tokens) == ("succeeded", 0)
    assert "**Start here** has no errors." in run.result
    assert "- Line 6: placeholder `TODO`\n- Line 1: repeated word `the the`" in run.result


def test_tutorial_steps_produce_documented_results(
    sample_project, actor, execute_due_runs, answer_interrupt, execute_replay
):
    def publish_and_run_agent(document):
        publish_document(document, actor=actor)
        consume_events()
        return execute_due_runs(Decision.objects.filter(outcome="fired").latest("created_at").run)

    document = sample_project.documents.get(state="draft")
    run = publish_and_run_agent(document)
    assert answer_interrupt(run).tool == "documents_unpublish"
    run = execute_due_runs(run)
    document.refresh_from_db()
    assert (run.status, document.state) == ("succeeded", "draft")
    assert run.credits > 0
    assert execute_replay(run).matched

    fixed = document.body.replace("the the", "the").replace("TODO", "9:00 to 13:00")
    run = publish_and_run_agent(edit_document(document, body=fixed, actor=actor))
    assert run.result == "**Spring opening hours** has no errors."
