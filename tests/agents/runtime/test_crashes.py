"""Kill a worker immediately before and after each commit of a run that has every step kind."""

from collections import Counter
from datetime import timedelta

import pytest
from django.utils import timezone

from agents.controls.reconciliation import list_discrepancies
from agents.models import Attempt, Run, Step, StepKind
from agents.runs.attempts import recover_stalled_runs
from agents.runs.files import open_workspace
from agents.runs.permits import grant_all_permits
from agents.tools.approvals import respond_to_request
from agents.tools.document_approvals import DocumentReview
from audit.models import Entry
from billing.models import Charge, TokenReservation, UsageRecord
from connections.models import HttpEndpoint
from tests.support.crashing_worker import start_crashing_workers
from tests.support.domain import make_project
from tests.support.model_server import build_text_turn
from tests.support.runs import fire_next_timer, list_containers, read_files
from tests.support.state import read_state, seed_state
from tests.support.triggers import consume_all_events, send_test_events
from tests.support.waiting import wait_for

PROGRAM = """
    def main(run):
        def log(line):
            with open("log", "a") as file:
                print(line, file=file)

        log(run.now().year > 2000)
        log(0 <= run.random() < 1)
        title = run.model("Give a title.")
        run.shell("echo shell >> log; seq 20000 > numbers")
        document = run.tool("documents_create", title=title)["id"]
        media = run.tool("media_save", path="numbers")["id"]
        run.tool("media_copy", id=media, path="copy")
        run.step("tool", "http_crm", {})
        log(run.request_input("Continue?", {"type": "boolean"}, default=True))
        run.sleep(3600)
        log(run.wait_for_event("order.*").data + run.wait_for_event("order.*").data)
        run.set_state("existed", run.delete_state("obsolete"))
        run.tool("documents_publish", id=document)
        log(run.world()["documents"]["published"])
        return open("log").read().split()
"""
TOOLS = {
    **dict.fromkeys(["documents_create", "media_save", "media_copy", "http_crm", "world"], "allow"),
    "documents_publish": "confirm",
}


@pytest.fixture
def crm_server(start_http_server):
    return start_http_server()


@pytest.fixture
def run_with_crash(
    service_env,
    sandbox_image,
    connect_model,
    model_server,
    make_agent,
    submit_job,
    actor,
    make_connection,
    crm_server,
    owner,
):
    """Yield a function that runs `PROGRAM` to completion, killing the worker at `crash_boundary`.

    The function returns the run and the number of commit boundaries passed.
    """
    connect_model()
    model_server.respond = lambda request: build_text_turn("Release notes")

    def approve_with_edit(run):
        interrupt = run.interrupts.get(closed_at=None)
        review = DocumentReview(title="Corrected") if interrupt.tool else None
        respond_to_request(interrupt, approved=True, document=review, actor=actor)

    def send_two_events(run):
        """The consumer delivers the first event, and the worker finds the second."""
        for data in "ab":
            send_test_events(run.project, "order.paid", data)
        consume_all_events()

    resolvers = {"person": approve_with_edit, "timer": fire_next_timer, "event": send_two_events}

    def run_with_crash(crash_boundary):
        project = make_project(owner)
        make_connection(HttpEndpoint, f"{crm_server.url}/{project.id}", project=project)
        run = submit_job(make_agent(PROGRAM, tools=TOOLS, project=project))
        seed_state(run.agent, {"obsolete": 1})
        passed_count = 0
        while run.is_nonterminal:
            if run.status == "waiting":
                resolvers[run.waiting_for](run)
                grant_all_permits()
            if (boundary_count := run_worker(crash_boundary - passed_count)) is None:
                crash_boundary = -1
                stale_timestamp = timezone.now() - timedelta(minutes=1)
                Attempt.objects.filter(ended_at=None).update(last_heartbeat_at=stale_timestamp)
                recover_stalled_runs()
            passed_count += boundary_count or 0
            run = Run.objects.get(id=run.id)
        return run, passed_count

    with start_crashing_workers(
        service_env | {"CORRAL_OUTBOUND_NETWORKS": "127.0.0.1"}
    ) as run_worker:
        yield run_with_crash


def build_outcome_snapshot(run):
    project, steps = run.project, run.steps.exclude(kind="cache")
    steps = steps.exclude(call=None, kind__in=["model", "tool"])  # Interrupted, then repeated.
    model_charges = Charge.objects.filter(run_id=run.id).exclude(model="")
    audit_entries = Entry.objects.filter(run_id=run.id).order_by("created_at")
    return {
        "final_state": (run.status, run.reason, run.result),
        "files": read_files(open_workspace(run)),
        "journal": list(steps.values_list("call", "kind", "name")),
        "counters": (run.tool_calls, run.iterations),
        "documents": list(project.documents.values_list("title", "state", "revision")),
        "media": list(project.media.values_list("name", "sha256")),
        "events": list(project.events.order_by("number").values_list("type")),
        "state": read_state(run.agent),
        "interrupts": run.interrupts.count(),
        "charged calls": model_charges.count(),
        "usage records": UsageRecord.objects.filter(run_id=run.id).count(),
        "audit": list(audit_entries.values_list("action")),
        "reservations": TokenReservation.objects.count(),
    }


def test_crash_at_any_commit_preserves_result_files_and_side_effects(run_with_crash, crm_server):
    run, boundary_count = run_with_crash(-1)
    baseline = build_outcome_snapshot(run)
    assert baseline["final_state"] == (
        "succeeded",
        "",
        ["True", "True", "shell", "True", "ab", "1"],
    )
    assert baseline["files"].keys() == {"log", "numbers", "copy"}
    assert baseline["state"] == {"existed": True}
    assert baseline["documents"] == [("Corrected", "published", 2)]
    assert baseline["usage records"] == 1
    assert set(run.steps.values_list("kind", flat=True)) == set(StepKind.values)
    assert boundary_count > 2 * run.steps.count()

    for boundary in range(boundary_count):
        assert build_outcome_snapshot(run_with_crash(boundary)[0]) == baseline, (
            f"At boundary {boundary}"
        )
    assert Attempt.objects.filter(outcome="lost").count() > boundary_count / 2
    assert list_discrepancies() == []
    # An external call is sent at most once. Only a kill immediately after its start marker commits
    # leaves it unsent, with outcome "unknown".
    request_counts = Counter(request.path for request in crm_server.requests)
    endpoint_steps = Step.objects.filter(name="http_crm").select_related("run")
    outcomes = {
        (request_counts[f"/{step.run.project_id}"], step.result.get("outcome"))
        for step in endpoint_steps
    }
    assert outcomes == {(1, None), (1, "unknown"), (0, "unknown")}
    wait_for(lambda: not list_containers())
