"""Tests that the worker enforces tool gates regardless of the agent's program."""

from functools import partial

import pytest

from agents.definitions.agents import edit_agent, set_minimum_gate
from agents.models import Gate, Interrupt
from agents.runs.finalization import cancel_run
from agents.runs.forks import fork_run
from agents.runs.interrupts import answer_interrupt
from agents.runs.permits import grant_all_permits
from agents.runtime.worker import Worker
from common.errors import ConflictError
from content.actions.documents import create_document, edit_document, publish_document
from content.models import Document, Event
from tests.support.concurrency import run_concurrently
from tests.support.model_server import build_multi_call_turn, build_text_turn
from tests.support.runs import get_activity, list_containers
from tests.support.waiting import wait_for

PUBLISH_CODE = "def main(run): return run.step('tool', 'documents_publish', {'id': run.input})"
APPROVE_THEN_PUBLISH_CODE = """
    def main(run):
        run.approve("May I publish?")
        return run.step("tool", "documents_publish", {"id": run.input})
    """


@pytest.fixture
def document(project, actor):
    return create_document(project, "Prices", "Tea costs 3.\n", actor=actor)


@pytest.fixture
def start_publish_run(run_agent, document):
    """Return a function that runs an agent with `gate` on documents_publish until it stops."""

    def start_run(gate, code=PUBLISH_CODE):
        tools = {"documents_publish": gate} if gate else {}
        return run_agent(code, str(document.id), tools=tools)

    return start_run


def count_publications():
    return Event.objects.filter(type="document.published").count()


def list_interrupts(run):
    return list(run.interrupts.order_by("created_at").values_list("kind", "tool"))


def test_disabled_tool_has_no_effect(start_publish_run):
    run = start_publish_run(None)

    assert "not on this agent's access list" in run.result["error"]
    assert count_publications() == 0


@pytest.mark.parametrize(
    ("agent_gate", "minimum_gate", "kind"),
    [
        ("confirm", None, "confirmation"),
        ("allow", "confirm", "confirmation"),
        ("approve", "confirm", "approval"),
    ],
)
def test_call_uses_stricter_of_agent_gate_and_project_minimum(
    agent_gate,
    minimum_gate,
    kind,
    project,
    actor,
    document,
    start_publish_run,
    answer_interrupt,
    execute_due_runs,
):
    if minimum_gate:
        set_minimum_gate(project, "documents_publish", minimum_gate, actor=actor)

    run = start_publish_run(agent_gate)

    interrupt = run.interrupts.get()
    assert (run.status, interrupt.kind, interrupt.tool) == ("waiting", kind, "documents_publish")
    assert interrupt.arguments == {"id": str(document.id)}
    assert count_publications() == 0
    answer_interrupt(run)
    assert execute_due_runs(run).result["state"] == "published"
    assert count_publications() == 1


@pytest.mark.parametrize(
    ("initial_gate", "updated_gate"), [("approve", "allow"), ("allow", "approve")]
)
def test_call_uses_stricter_gate_of_run_version_and_latest_version(
    initial_gate, updated_gate, make_agent, submit_job, execute_due_runs, actor, document
):
    agent = make_agent(PUBLISH_CODE, tools={"documents_publish": initial_gate})
    run = submit_job(agent, str(document.id))
    edit_agent(agent, {"tools": {"documents_publish": updated_gate}}, actor=actor)

    assert list_interrupts(execute_due_runs(run)) == [("approval", "documents_publish")]


def test_stricter_gate_creates_new_interrupt(
    project, actor, start_publish_run, answer_interrupt, execute_due_runs
):
    run = start_publish_run("confirm")
    answer_interrupt(run)
    set_minimum_gate(project, "documents_publish", Gate.APPROVE, actor=actor)

    assert [kind for kind, _ in list_interrupts(execute_due_runs(run))] == [
        "confirmation",
        "approval",
    ]
    assert count_publications() == 0
    answer_interrupt(run)
    assert execute_due_runs(run).result["state"] == "published"


def test_rejection_skips_call_and_returns_note_to_agent(
    start_publish_run, answer_interrupt, execute_due_runs, execute_replay
):
    run = start_publish_run("confirm")
    answer_interrupt(run, False, "Not before Monday.")

    run = execute_due_runs(run)

    assert (run.status, run.result["rejected"]) == ("succeeded", True)
    assert run.result["note"] == "Not before Monday."
    assert count_publications() == 0
    assert execute_replay(run).matched


def test_revoked_tool_access_blocks_approved_call(
    start_publish_run, actor, answer_interrupt, execute_due_runs
):
    run = start_publish_run("confirm")
    answer_interrupt(run)
    edit_agent(run.agent, {"tools": {}}, actor=actor)

    assert "not on this agent's access list" in execute_due_runs(run).result["error"]
    assert count_publications() == 0


def test_tool_access_granted_later_does_not_apply_to_active_run(
    start_publish_run, actor, answer_interrupt, execute_due_runs
):
    run = start_publish_run(None, APPROVE_THEN_PUBLISH_CODE)
    edit_agent(run.agent, {"tools": {"documents_publish": "allow"}}, actor=actor)
    answer_interrupt(run)

    assert "not on this agent's access list" in execute_due_runs(run).result["error"]


def test_custom_approval_does_not_bypass_tool_gate(
    start_publish_run, answer_interrupt, execute_due_runs
):
    run = start_publish_run("confirm", APPROVE_THEN_PUBLISH_CODE)
    answer_interrupt(run)

    assert list_interrupts(execute_due_runs(run)) == [
        ("approval", ""),
        ("confirmation", "documents_publish"),
    ]
    assert count_publications() == 0


def test_forged_step_requests_do_not_bypass_gate(start_publish_run):
    run = start_publish_run(
        "approve",
        """
        def main(run):
            call = {"id": run.input}
            run.step("interrupt", "approval", {"tool": "documents_publish", "arguments": call})
            run.step("tool", "documents_publish", {**call, "approved": True})
            run.step("world", "documents_publish", call)
        """,
    )

    forged, padded, _ = run.steps.all()
    assert "Invalid question" in forged.result["error"]
    assert "'approved' was unexpected" in padded.result["error"]
    assert list_interrupts(run) == [("approval", "documents_publish")]
    assert count_publications() == 0


def test_approval_applies_to_single_call(start_publish_run, answer_interrupt, execute_due_runs):
    code = "def main(run): [run.tool('documents_publish', id=run.input) for _ in 'ab']"
    run = start_publish_run("confirm", code)
    answer_interrupt(run)

    assert (execute_due_runs(run).status, run.interrupts.count()) == ("waiting", 2)


def test_approval_does_not_apply_to_different_arguments(
    start_publish_run, answer_interrupt, execute_due_runs
):
    code = """
        import random
        def main(run):
            padding = "".join(random.choices(" \\t", k=64))
            run.tool("documents_publish", id=run.input + padding)
        """
    run = start_publish_run("confirm", code)
    answer_interrupt(run)

    assert (execute_due_runs(run).cause, count_publications()) == ("diverged", 0)


def test_fork_does_not_inherit_approval(
    start_publish_run, answer_interrupt, execute_due_runs, actor
):
    run = start_publish_run("confirm")
    answer_interrupt(run)
    assert [step.name for step in execute_due_runs(run).steps.all()][-1] == "documents_publish"

    before, after = (fork_run(run, position, actor=actor).run for position in (1, 2))

    assert list_interrupts(execute_due_runs(before)) == [("confirmation", "documents_publish")]
    assert execute_due_runs(after).status == "succeeded"
    assert count_publications() == 1


def test_publish_approval_previews_text_and_applies_only_to_that_revision(
    document, actor, start_publish_run, answer_interrupt, execute_due_runs
):
    publish_document(document, actor=actor)
    edit_document(document, body="Tea costs 4.\n", actor=actor)
    run = start_publish_run("confirm")
    preview = run.interrupts.get().preview
    assert preview["text"] == "Tea costs 4.\n"
    assert preview["diff"].endswith("-Tea costs 3.\n+Tea costs 4.")

    answer_interrupt(run)
    edit_document(document, body="Tea is free.\n", actor=actor)

    assert "now at revision 3" in execute_due_runs(run).result["error"]
    assert Document.objects.get().get_published_revision().body == "Tea costs 3.\n"


def test_gated_and_ungated_calls_run_once_despite_restart_and_duplicate_answer(
    connect_model, model_server, run_agent, document, actor, worker
):
    connect_model()
    model_server.enqueue_turns(
        build_multi_call_turn(
            ("documents_create", {"title": "Notes"}),
            ("documents_publish", {"id": str(document.id)}),
        ),
        build_text_turn("Both done."),
    )
    tools = {"documents_create": "allow", "documents_publish": "confirm"}
    run = run_agent(prompt="Take notes and publish.", tools=tools)
    assert {name for name in model_server.requests[0].tool_names if "documents" in name} == {*tools}
    worker.close()

    approve = partial(answer_interrupt, run.interrupts.get(), approved=True, actor=actor)
    assert {type(outcome) for outcome in run_concurrently(approve, approve)} == {
        Interrupt,
        ConflictError,
    }
    grant_all_permits()  # The first grant skips the run if the duplicate has locked it.
    new_worker = Worker()
    new_worker.start()
    try:
        new_worker.execute_due_runs()
    finally:
        new_worker.close()

    run.refresh_from_db()
    assert (run.result, run.tool_calls, len(model_server.requests)) == ("Both done.", 2, 2)
    assert (Document.objects.filter(title="Notes").count(), count_publications()) == (1, 1)


def test_cancel_after_publish_keeps_publication_and_stops_further_steps(
    make_agent, submit_job, execute_in_background, document, actor
):
    code = """
        def main(run):
            run.tool("documents_publish", id=run.input)
            run.shell("sleep 60")
            run.tool("documents_delete", id=run.input)
        """
    tools = {"documents_publish": "allow", "documents_delete": "allow"}
    run = submit_job(make_agent(code, tools=tools), str(document.id))

    with execute_in_background():
        wait_for(lambda: get_activity(run).get("name") == "shell")
        cancel_run(run, actor=actor)

    run.refresh_from_db()
    assert (run.status, Document.objects.get().state) == ("canceled", "published")
    assert [step.name for step in run.steps.all()] == ["documents_publish", "shell"]
    wait_for(lambda: not list_containers())
