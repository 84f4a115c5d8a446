"""Steps that overlap, from `run.map` and from one turn of a prompt agent."""

import threading

import pytest

from agents.controls.reconciliation import list_discrepancies
from agents.models import Run
from agents.runs.finalization import cancel_run
from agents.runs.forks import fork_run
from billing.models import Charge, LostCall, TokenReservation
from connections.models import HttpEndpoint
from tests.support.domain import update_fields
from tests.support.http_server import MockResponse
from tests.support.manual import read_example
from tests.support.model_server import build_error_turn, build_multi_call_turn, build_text_turn
from tests.support.runs import list_activities
from tests.support.waiting import wait_for

MAP_MODEL_CALLS = """
    def main(run):
        return run.map(lambda index: run.model(f"item {index}"), range(run.input), concurrency=100)
"""


def get_prompt(request):
    return request.messages[-1]["text"]


def echo_prompt(request, **options):
    return build_text_turn(get_prompt(request), **options)


def test_hundred_model_calls_are_in_flight_together(
    connect_model, model_server, run_agent, execute_replay
):
    connect_model()
    barrier = threading.Barrier(100, timeout=60)
    model_server.respond = lambda request: (barrier.wait(), echo_prompt(request))[1]

    run = run_agent(MAP_MODEL_CALLS, 100)

    assert run.result == [f"item {index}" for index in range(100)], run.reason
    assert (run.iterations, run.tokens) == (100, model_server.tokens_served)
    assert set(run.steps.values_list("call_path", flat=True)) == {f"0.{i}.0" for i in range(100)}
    assert execute_replay(run).matched
    assert list_discrepancies() == []


@pytest.mark.parametrize(
    ("ceiling", "limit", "expected_count"), [("max_tokens", 1500, None), ("max_iterations", 7, 7)]
)
def test_overlapping_model_calls_stop_at_the_ceiling_and_all_are_billed_exactly(
    connect_model, model_server, run_agent, ceiling, limit, expected_count
):
    connect_model(max_output_tokens=200)
    model_server.respond = lambda _: build_text_turn("word " * 100)

    run = run_agent(MAP_MODEL_CALLS, 30, **{ceiling: limit})

    assert (run.status, run.cause) == ("halted", ceiling)
    assert run.tokens == model_server.tokens_served <= 1500
    assert run.iterations == len(model_server.requests) == (expected_count or run.iterations) > 5
    assert list_discrepancies() == []


def test_branches_take_turns_when_their_reservations_do_not_fit_together(
    connect_model, model_server, run_agent
):
    connect_model(max_output_tokens=1000)
    model_server.respond = echo_prompt
    topics = [f"topic {index}" for index in range(20)]
    code = read_example("docs/workflows.md", "def summarize")
    run = run_agent(code, {"topics": topics}, max_tokens=3000)
    assert run.result == [f"Summarize {topic} in one sentence." for topic in topics]
    assert {request.max_output_tokens for request in model_server.requests} == {1000}


def test_overlapping_reads_stop_at_the_tool_call_ceiling(start_http_server, run_agent):
    site = start_http_server()
    code = "def main(run): run.map(lambda _: run.tool('web_fetch', url=run.input), range(9))"
    run = run_agent(code, site.url, tools={"web_fetch": "allow"}, max_tool_calls=4)
    assert (run.cause, run.tool_calls, len(site.requests)) == ("max_tool_calls", 4, 4)


def test_cancel_journals_and_settles_every_unfinished_step(
    connect_model,
    model_server,
    start_http_server,
    make_connection,
    make_agent,
    submit_job,
    execute_in_background,
    actor,
):
    connect_model()
    model_server.respond = lambda _: build_text_turn("one two three", stall_after=2)
    site = start_http_server(lambda _: site.closing.wait() and None)
    make_connection(HttpEndpoint, site.url)
    code = """
        def main(run):
            run.map(lambda i: run.model("Go.") if i < 3 else run.tool("http_crm"), range(5))
    """
    run = submit_job(make_agent(code, tools={"http_crm": "allow"}))

    with execute_in_background():
        wait_for(lambda: len(site.requests) == 2 and model_server.stalled_count == 3)
        wait_for(lambda: sum(bool(each["output"]) for each in list_activities(run)) == 3)
        cancel_run(run, actor=actor)

    steps = {step.call_path: step for step in run.steps.all()}
    assert sorted(steps) == [f"0.{index}.0" for index in range(5)]
    assert all(step.result["interrupted"] for step in steps.values())
    assert all(steps[f"0.{index}.0"].request["messages"] for index in range(3))
    assert [steps[path].result["outcome"] for path in ("0.3.0", "0.4.0")] == ["unknown"] * 2
    assert Charge.objects.filter(interrupted=True).count() == 3
    assert not TokenReservation.objects.exists()
    assert list_discrepancies() == []


def test_broken_stream_is_charged_to_its_own_step(connect_model, model_server, run_agent):
    connect_model("anthropic")
    broken_prompts = set()

    def respond(request):
        if get_prompt(request) in broken_prompts or get_prompt(request) == "item 1":
            return echo_prompt(request)
        broken_prompts.add(get_prompt(request))
        return build_text_turn("one two three", drop_after=2)

    model_server.respond = respond
    run = run_agent(MAP_MODEL_CALLS, 3)
    assert run.result == ["item 0", "item 1", "item 2"]
    assert not Charge.objects.exclude(model="").filter(position=None).exists()
    assert Charge.objects.exclude(model="").count() == 5
    assert list_discrepancies() == []


def test_branches_have_several_open_questions(
    run_agent, execute_due_runs, answer_interrupt, execute_replay, actor
):
    code = """
        def main(run):
            order = []
            def branch(name):
                approved = run.confirm(name)
                order.append(name)
                return approved and run.tool("documents_create", title=name)["title"]
            return [run.map(branch, "abc"), order]
    """
    run = run_agent(code, tools={"documents_create": "confirm"})
    assert (run.status, run.waiting_for) == ("waiting", "person")
    assert run.reason == "Waiting for responses to 3 requests."

    for question, approved in [("c", True), ("a", False), ("b", True), ("", True), ("", True)]:
        assert run.status == "waiting"
        answer_interrupt(run, approved, question=question, closed_at=None)
        run = execute_due_runs(run)

    assert run.result == [[False, "b", "c"], ["c", "a", "b"]]
    assert (run.interrupts.count(), run.project.documents.count()) == (5, 2)
    assert not run.waits.exists()
    assert execute_replay(run).matched


def test_fork_asks_once_to_renew_approvals_for_all_branches(
    run_agent, execute_due_runs, answer_interrupt, actor
):
    code = """
        def main(run):
            run.confirm("Go?")
            run.list_files()
            return run.map(lambda name: run.tool("documents_create", title=name)["title"], "ab")
    """
    run = run_agent(code, tools={"documents_create": "allow"})
    answer_interrupt(run)
    run = execute_due_runs(run)

    position = run.steps.get(name="list_files").position
    fork = execute_due_runs(fork_run(run, position, actor=actor).run)
    assert (fork.status, fork.interrupts.count()) == ("waiting", 1)
    answer_interrupt(fork)
    assert execute_due_runs(fork).result == ["a", "b"]


def test_prompt_agent_overlaps_reads_and_keeps_writes_in_order(
    connect_model, model_server, start_http_server, make_connection, run_agent
):
    connect_model()
    barrier = threading.Barrier(3, timeout=30)

    def respond(request):
        if request.method == "GET":
            barrier.wait()
        return MockResponse(request.path)

    site = start_http_server(respond)
    make_connection(HttpEndpoint, f"{site.url}/write")
    reads = [("web_fetch", {"url": f"{site.url}/{index}"}) for index in range(3)]
    model_server.enqueue_turns(
        build_multi_call_turn(("http_crm", {}), *reads, ("http_crm", {}), ("list_files", {})),
        build_text_turn("Done."),
    )

    run = run_agent(prompt="Go.", tools={"web_fetch": "allow", "http_crm": "allow"})

    assert run.result == "Done."
    assert [request.method for request in site.requests] == ["POST", *["GET"] * 3, "POST"]
    contents = [message["content"] for message in run.steps.last().request["messages"]]
    for content, path in zip(contents, ["/write", "/0", "/1", "/2", "/write"], strict=False):
        assert path in content


def test_spend_pause_halts_overlapping_steps(
    connect_model, model_server, make_agent, submit_job, execute_in_background, account
):
    connect_model()
    gate = threading.Event()
    model_server.respond = lambda request: echo_prompt(request, gate=gate)
    code = "def main(run): run.map(lambda _: [run.model('a'), run.now(), run.model('b')], range(3))"
    run = submit_job(make_agent(code))

    with execute_in_background():
        model_server.wait_until(lambda: model_server.stalled_count == 3)
        update_fields(account, paused_at=run.created_at)
        gate.set()

    assert Run.objects.get(id=run.id).status == "halted"
    assert len(model_server.requests) == 3
    assert list_discrepancies() == []


def test_call_that_a_shutdown_aborts_is_not_billed_although_a_ceiling_is_halting_the_run(
    connect_model, model_server, make_agent, submit_job, worker, execute_in_background, settings
):
    connect_model()
    model_server.respond = lambda _: build_text_turn("one two three", stall_after=2)
    run = submit_job(make_agent(MAP_MODEL_CALLS, max_iterations=1), 2)
    settings.HANDOVER_SECONDS = 0

    with execute_in_background():
        wait_for(lambda: any(each["output"] for each in list_activities(run)))
        worker.start_draining()

    run.refresh_from_db()
    assert (run.status, run.tokens) == ("queued", 0)
    assert LostCall.objects.count() == 1


def test_failure_during_worker_shutdown_ends_the_run(
    connect_model, model_server, make_agent, submit_job, execute_in_background, worker
):
    connect_model()
    gates = {name: threading.Event() for name in ("succeed", "fail", "last")}
    model_server.respond = lambda request: (
        build_error_turn(400, gate=gates["fail"])
        if get_prompt(request) == "fail"
        else echo_prompt(request, gate=gates[get_prompt(request)])
    )
    code = "def main(run): run.map(lambda name: [run.model(name), run.now()], run.input)"
    run = submit_job(make_agent(code), list(gates))

    with execute_in_background():
        model_server.wait_until(lambda: model_server.stalled_count == 3)
        worker.start_draining()
        for step_count, gate in enumerate(gates.values(), 1):
            gate.set()
            wait_for(run.steps.filter(position=step_count - 1).exists)

    assert Run.objects.get(id=run.id).cause == "model_error"
