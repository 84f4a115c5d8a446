from datetime import timedelta
from uuid import uuid4

from django.utils import timezone

from tests.agents.web.factories import create_open_interrupt
from tests.support.api import read_problem
from tests.support.domain import update_fields

PUBLISH_CODE = "def main(run): return run.tool('documents_publish', id=run.input)"


def test_gated_call_exposes_arguments_and_executes_after_approval(
    api, project, run_agent, execute_due_runs
):
    id = api.post("documents/", {"project": project.id, "title": "News"}).json()["id"]
    run = run_agent(PUBLISH_CODE, id, tools={"documents_publish": "confirm"})

    [interrupt] = api.list(f"interrupts/?run={run.id}&state=pending")
    assert (interrupt["kind"], interrupt["tool"]) == ("confirmation", "documents_publish")
    assert interrupt["arguments"] == {"id": id}
    assert interrupt["deadline"] > interrupt["created_at"]

    answered_interrupt = api.post(
        f"interrupts/{interrupt['id']}/approve/", {"note": "Fine."}
    ).json()

    assert (
        answered_interrupt["state"],
        answered_interrupt["approved"],
        answered_interrupt["note"],
    ) == ("answered", True, "Fine.")
    read_problem(api.post(f"interrupts/{interrupt['id']}/reject/"), 409)
    assert execute_due_runs(run).status == "succeeded"
    assert api.get(f"documents/{id}/").json()["state"] == "published"


def test_approval_requires_approver_and_confirmation_requires_editor(
    make_api_client, make_member, make_interrupt, execute_due_runs
):
    confirmation, approval = make_interrupt("confirm"), make_interrupt("approve")
    update_fields(approval, deadline=timezone.now() + timedelta(hours=1))
    viewer, editor, approver = (
        make_api_client(make_member(role)) for role in ("viewer", "editor", "approver")
    )

    def list_ids(api, assignee):
        return [row["id"] for row in api.list(f"interrupts/?waiting_for={assignee}&limit=1")]

    ids_by_deadline = [str(approval.id), str(confirmation.id)]
    assert list_ids(approver, "me") == list_ids(viewer, "anyone") == ids_by_deadline
    assert (list_ids(editor, "me"), list_ids(viewer, "me")) == ([str(confirmation.id)], [])
    read_problem(viewer.post(f"interrupts/{confirmation.id}/approve/"), 403)
    read_problem(editor.post(f"interrupts/{approval.id}/approve/"), 403)

    editor.post(f"interrupts/{confirmation.id}/approve/")
    approver.post(f"interrupts/{approval.id}/reject/", {"note": "Not today."})

    assert (execute_due_runs(confirmation.run).result, execute_due_runs(approval.run).result) == (
        True,
        False,
    )
    assert list_ids(viewer, "anyone") == []


def test_answer_after_deadline_returns_409(api, make_interrupt):
    interrupt = update_fields(make_interrupt(), deadline=timezone.now())

    assert (
        "is closed" in read_problem(api.post(f"interrupts/{interrupt.id}/approve/"), 409)["detail"]
    )


def test_bulk_response_reports_each_result(make_api_client, make_member, agent, submit_job):
    editor = make_api_client(make_member("editor"))
    confirmation = create_open_interrupt(submit_job(agent))
    approval = create_open_interrupt(submit_job(agent), "approval")
    question = create_open_interrupt(submit_job(agent), question="Count?", schema={"minimum": 1})
    responses = [
        {"id": confirmation.id, "approved": False, "note": "No."},
        {"id": confirmation.id, "approved": True},
        {"id": approval.id, "approved": True},
        {"id": uuid4(), "approved": True},
        {"id": question.id, "approved": True, "value": 0},
        {"id": question.id, "approved": False, "value": 1},
        {"id": question.id, "approved": True, "value": None},
    ]

    results = editor.post("interrupts/answer/", {"responses": responses}).json()["results"]

    assert [result["status"] for result in results] == [200, 409, 403, 404, 400, 400, 200]
    assert [result["id"] for result in results] == [str(item["id"]) for item in responses]
    assert results[4]["errors"] == {"value": ["0 is less than the minimum of 1"]}
    assert [row["id"] for row in editor.list("interrupts/?state=pending")] == [str(approval.id)]
    read_problem(editor.post("interrupts/answer/", {"responses": responses * 30}), 400)
