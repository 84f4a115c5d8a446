"""External call steps (`web_fetch` and registered endpoints), tested against loopback servers."""

import json
import random
import threading

import pytest
from django.db import connection, transaction
from django.utils import timezone

from agents.models import Run, StartedCall
from agents.runs.attempts import requeue_run
from agents.runs.files import open_workspace
from agents.runs.finalization import cancel_run
from agents.runs.forks import fork_run
from agents.runs.transitions import lock_run
from agents.tools.base import build_parameters_schema
from agents.tools.registry import get_tools
from connections.actions.connections import edit_connection
from connections.actions.mcp_servers import update_definitions
from connections.models import HttpEndpoint, McpServer
from tests.support.http_server import MockResponse, build_tool_listing
from tests.support.runs import read_files
from tests.support.waiting import wait_for

SECRET = "sk-live-0123456789"
JSON_HEADERS = {"Content-Type": "application/json"}
CALL_TOOLS_PROGRAM = """
    def main(run):
        open("note", "w").write("kept")
        return [run.step("tool", name, arguments) for name, arguments in run.input]
"""


@pytest.fixture
def submit_tool_calls(make_agent, submit_job):
    """Return a function that queues a run which executes `calls` and returns their results."""

    def submit_tool_calls(*calls, gate="allow"):
        return submit_job(
            make_agent(CALL_TOOLS_PROGRAM, tools={name: gate for name, _ in calls}), calls
        )

    return submit_tool_calls


def count_checked_out_connections():
    connection.close()
    pool_stats = connection.pool.get_stats()
    return pool_stats["pool_size"] - pool_stats["pool_available"]


def test_external_tools_propose_confirm_gate(make_connection, project):
    make_connection(HttpEndpoint, "http://127.0.0.1/")
    tools = get_tools(project.id)
    assert {tools[name].proposed_gate for name in ("web_fetch", "http_crm")} == {"confirm"}


def test_web_fetch_returns_results_and_replay_sends_no_requests(
    start_http_server, submit_tool_calls, execute_due_runs, execute_replay
):
    private = start_http_server(host="127.0.0.2")
    pages = {
        "/old": MockResponse(status=301, headers={"Location": "/new"}),
        "/new": MockResponse("Bonjour à tous"),
        "/logo": MockResponse(b"\x89PNG", headers={"Content-Type": "image/png"}),
        "/sneaky": MockResponse(status=302, headers={"Location": private.url}),
    }
    site = start_http_server(lambda request: pages.get(request.path, MockResponse(status=404)))
    links = [
        {"url": f"{site.url}/old"},
        {"url": f"{site.url}/gone", "method": "HEAD"},
        {"url": f"{site.url}/logo"},
        {"url": f"{site.url}/new", "max_bytes": 3},
        {"url": f"{site.url}/sneaky"},
        {"url": "example"},
        {"url": site.url, "method": "POST"},
    ]

    run = execute_due_runs(submit_tool_calls(*(("web_fetch", link) for link in links)))

    moved, not_found, logo, truncated, private_redirect, malformed, post = run.result
    assert (moved["url"], moved["status"]) == (f"{site.url}/new", 200)
    assert (moved["text"], not_found["status"]) == ("Bonjour à tous", 404)
    assert (logo["content_type"], logo["binary"], "text" in logo) == ("image/png", True, False)
    assert (truncated["text"], truncated["truncated"]) == ("Bon", True)
    assert "not a public address" in private_redirect["error"]
    assert "outcome" not in private_redirect
    assert "must begin with https://" in malformed["error"]
    assert "Invalid arguments" in post["error"]
    assert (run.tool_calls, private.connections) == (7, 0)
    connection_count = site.connections
    assert execute_replay(run).matched
    assert site.connections == connection_count


def test_confirmed_endpoint_call_sends_secret_and_idempotency_key(
    start_http_server, make_connection, submit_tool_calls, execute_due_runs, answer_interrupt
):
    def echo_authorization(request):
        return MockResponse(
            json.dumps({"you": request.headers["Authorization"]}), 201, JSON_HEADERS
        )

    site = start_http_server(echo_authorization, tls=True)
    make_connection(
        HttpEndpoint,
        site.url + "/tickets/{id}/notes",
        parameters=build_parameters_schema({"id": {"type": "integer"}, "text": {"type": "string"}}),
        headers={"X-Version": "2"},
        secret_headers={"Authorization": f"Bearer {SECRET}"},
    )

    run = execute_due_runs(submit_tool_calls(("http_crm", {"id": 7, "text": "Hi"}), gate="confirm"))
    assert (run.status, site.connections) == ("waiting", 0)
    assert run.interrupts.get().preview == {"title": f"POST {site.url}/tickets/7/notes"}
    answer_interrupt(run)
    run = execute_due_runs(run)

    [request] = site.requests
    assert (request.path, json.loads(request.body)) == ("/tickets/7/notes", {"text": "Hi"})
    assert request.headers["Authorization"] == f"Bearer {SECRET}"
    assert (request.headers["X-Version"], len(request.headers["Idempotency-Key"])) == ("2", 36)
    assert run.result == [
        {"status": 201, "content_type": "application/json", "json": {"you": "*" * 25}}
    ]
    assert not StartedCall.objects.exists()
    assert read_files(open_workspace(run)) == {"note": b"kept"}


def test_endpoint_url_change_invalidates_confirmation(
    start_http_server, make_connection, submit_tool_calls, execute_due_runs, answer_interrupt, actor
):
    site = start_http_server()
    endpoint = make_connection(HttpEndpoint, f"{site.url}/preview")
    run = execute_due_runs(submit_tool_calls(("http_crm", {}), gate="confirm"))
    edit_connection(endpoint, {"url": f"{site.url}/delete"}, actor=actor)
    answer_interrupt(run)

    assert "changed after this call was approved" in execute_due_runs(run).result[0]["error"]
    assert site.connections == 0


def test_endpoint_failures_are_distinguished_and_idempotency_keys_are_unique(
    start_http_server, make_connection, submit_tool_calls, execute_due_runs
):
    redirect_target = start_http_server()
    replies = {
        "/broken": MockResponse("Oops", 500),
        "/moved": MockResponse(status=307, headers={"Location": redirect_target.url}),
    }
    site = start_http_server(lambda request: replies.get(request.path))
    make_connection(
        HttpEndpoint, site.url + "/{what}", parameters=build_parameters_schema({"what": {}})
    )
    make_connection(HttpEndpoint, start_http_server(host="127.0.0.2").url, name="private")
    calls = [
        ("http_crm", {"what": path_segment})
        for path_segment in ("broken", "broken", "moved", "silent", "..")
    ]

    run = execute_due_runs(submit_tool_calls(*calls, ("http_private", {}), ("http_missing", {})))

    server_error, _, moved, no_response, path_traversal, refused, missing = run.result
    assert (server_error["error"], server_error["text"]) == (
        "The endpoint returned HTTP 500.",
        "Oops",
    )
    assert "Redirects are not followed" in moved["error"]
    keys = [request.headers["Idempotency-Key"] for request in site.requests]
    assert len(keys) == len(set(keys)) == 4
    assert (no_response["outcome"], no_response["idempotency_key"]) == ("unknown", keys[-1])
    assert path_traversal == {
        "error": "An argument in the URL's path can't have a . or .. segment."
    }
    assert (list(refused), redirect_target.connections) == (["error"], 0)
    assert missing == {"error": "The tool http_missing does not exist."}


def test_external_call_releases_database_connection_and_cancel_aborts_it(
    start_http_server,
    make_connection,
    submit_tool_calls,
    execute_in_background,
    execute_due_runs,
    actor,
    execute_replay,
):
    site = start_http_server(lambda request: site.closing.wait() and None)
    make_connection(HttpEndpoint, site.url, timeout_seconds=300)
    run = submit_tool_calls(("http_crm", {}))
    baseline_count = max(count_checked_out_connections(), 1)  # The heartbeat uses one.

    with execute_in_background():
        wait_for(lambda: site.requests)
        wait_for(lambda: count_checked_out_connections() <= baseline_count)
        cancel_run(run, actor=actor)

    run = Run.objects.get(id=run.id)
    step = run.steps.get()
    assert (run.status, run.tool_calls, step.result["outcome"]) == ("canceled", 1, "unknown")
    assert step.result["idempotency_key"] == site.requests[0].headers["Idempotency-Key"]
    assert read_files(open_workspace(run)) == {"note": b"kept"}
    assert execute_replay(run).matched
    continued = execute_due_runs(fork_run(run, actor=actor).run)
    assert (continued.result, len(site.requests)) == ([step.result], 1)


def test_response_after_run_termination_is_ignored(
    start_http_server, make_connection, submit_tool_calls, execute_due_runs, actor
):
    def cancel_then_respond(request):
        cancel_run(run, actor=actor)
        connection.close()
        responded.set()
        return MockResponse("done")

    responded = threading.Event()
    make_connection(HttpEndpoint, start_http_server(cancel_then_respond).url)
    run = submit_tool_calls(("http_crm", {}))
    execute_due_runs()

    assert responded.wait(30)
    assert [step.result["outcome"] for step in run.steps.all()] == ["unknown"]


@pytest.mark.parametrize(
    ("model_class", "name"), [(HttpEndpoint, "http_crm"), (McpServer, "mcp_crm_a")]
)
def test_undecryptable_secret_is_platform_error_and_sends_no_request(
    model_class,
    name,
    start_http_server,
    make_connection,
    submit_tool_calls,
    execute_due_runs,
    settings,
):
    site = start_http_server()
    saved_connection = make_connection(model_class, site.url, secret_headers={"X-Key": SECRET})
    if model_class is McpServer:
        update_definitions(saved_connection, build_tool_listing("a"))
    run = submit_tool_calls((name, {}))
    settings.ENCRYPTION_KEY = "another key"

    def finish_run():
        Run.objects.filter(id=run.id, status="queued").update(due_at=timezone.now())
        return execute_due_runs(run).finished_at

    wait_for(finish_run)

    run.refresh_from_db()
    assert (run.status, run.fault, run.tool_calls, site.connections) == ("failed", "platform", 0, 0)


@pytest.mark.parametrize("name", ["web_fetch", "http_crm"])
def test_interrupted_read_only_call_is_repeated_and_counted_once(
    name,
    start_http_server,
    make_connection,
    make_agent,
    submit_job,
    execute_due_runs,
    answer_interrupt,
    execute_replay,
):
    def requeue_on_first_request(request):
        if len(site.requests) == 1:
            with transaction.atomic():
                requeue_run(lock_run(run.id))
            connection.close()
        return MockResponse(f"Request {len(site.requests)}")

    site = start_http_server(requeue_on_first_request)
    make_connection(HttpEndpoint, site.url, method="GET")
    agent = make_agent(CALL_TOOLS_PROGRAM, tools={name: "confirm"}, max_tool_calls=1)
    run = execute_due_runs(
        submit_job(agent, [[name, {"url": site.url} if name == "web_fetch" else {}]])
    )
    answer_interrupt(run)

    execute_due_runs()
    run = execute_due_runs(run)

    assert (run.status, run.result[0]["text"], run.tool_calls) == ("succeeded", "Request 2", 1)
    assert read_files(open_workspace(run)) == {"note": b"kept"}
    assert execute_replay(run).matched


def test_saved_response_bodies_are_checkpointed_and_restored_on_resume(
    start_http_server,
    make_connection,
    run_agent,
    answer_interrupt,
    execute_due_runs,
    execute_replay,
):
    image = random.Random(0).randbytes(1_500_000)
    replies = {"/image": MockResponse(image), "/export": MockResponse(f"%PDF-1.7 {SECRET}", 201)}
    site = start_http_server(lambda request: replies[request.path])
    make_connection(HttpEndpoint, f"{site.url}/export", secret_headers={"X-Key": SECRET})
    code = """
        def main(run):
            open("note", "w").write("kept")
            export = run.tool("http_crm", save_to="out/report.pdf")
            image = run.tool("web_fetch", url=run.input, save_to="image.png")
            rejected = run.step("tool", "web_fetch", {"url": run.input, "save_to": "out"})
            run.confirm("Continue?")
            return [export["path"], image["size"], len(open("image.png", "rb").read()), rejected]
    """
    run = run_agent(code, f"{site.url}/image", tools={"http_crm": "allow", "web_fetch": "allow"})
    answer_interrupt(run)

    run = execute_due_runs(run)

    assert run.result[:3] == ["out/report.pdf", len(image), len(image)]
    assert "nothing was saved to out" in run.result[3]["error"]
    expected_files = {
        "note": b"kept",
        "image.png": image,
        "out/report.pdf": b"%PDF-1.7 " + b"*" * 18,
    }
    assert read_files(open_workspace(run)) == expected_files
    assert execute_replay(run).matched
    assert (len(site.requests), site.requests[0].body) == (3, b"{}")
