"""`run.wait_for_event` in real containers. tests/agents/triggers covers the matching rules."""

import json

from agents.controls.reconciliation import list_discrepancies
from agents.models.runs import MAX_CHAIN_DEPTH
from agents.runs.finalization import cancel_run
from agents.runs.forks import fork_run
from tests.support.manual import read_example
from tests.support.model_server import build_call_turn, build_text_turn
from tests.support.runs import fire_next_timer, list_containers
from tests.support.triggers import consume_all_events, send_test_events
from tests.support.waiting import wait_for


def send_reply(project, data, subject=""):
    send_test_events(project, "ticket.replied", data, subject)
    consume_all_events()


def test_documented_example_resumes_on_its_event_or_times_out(
    run_agent, execute_due_runs, execute_replay, api, project
):
    code = read_example("docs/workflows.md", "ticket.replied")
    run, unanswered_run = (run_agent(code, {"ticket": ticket}) for ticket in (7, 8))
    assert api.get(f"runs/{run.id}/").json()["waiting_for"] == "event"
    assert (run.status, run.has_permit, run.interrupts.count()) == ("waiting", False, 0)
    wait_for(lambda: not list_containers())

    event = {"type": "ticket.replied", "subject": "7", "data": {"text": "Thanks"}}
    assert api.post("events/", {"project": project.id, **event}).status_code == 202
    consume_all_events()
    fire_next_timer(unanswered_run)
    run = execute_due_runs(run)

    assert (run.result, run.tool_calls) == ("The customer wrote: Thanks", 0)
    assert execute_due_runs(unanswered_run).result == "No reply."
    assert execute_replay(run).matched
    assert list_discrepancies() == []


def test_each_branch_receives_a_different_event_as_a_json_mapping(
    run_agent, execute_due_runs, project
):
    code = """
        def main(run):
            events = run.map(lambda _: run.wait_for_event("ticket.*"), range(3))
            return [events[0], events[1].type, events[1].subject, events[1].data, events[2]["data"]]
    """
    run = run_agent(code)
    assert run.reason.endswith("UTC, and for 2 more.")
    send_reply(project, {"error": "first"})
    assert execute_due_runs(run).status == "waiting"
    send_reply(project, "second", "7")
    send_reply(project, None)

    first_event = {"type": "ticket.replied", "subject": "", "data": {"error": "first"}}
    assert execute_due_runs(run).result == [first_event, "ticket.replied", "7", "second", None]


def test_largest_and_deepest_event_data_is_delivered_intact(
    run_agent, execute_due_runs, api, project
):
    code = """
        def main(run):
            text, nested = [run.wait_for_event("a").data for _ in range(2)]
            return [len(text), text[:2], str(nested).count("[")]
    """
    run = run_agent(code)
    for data in ("\0é" + "x" * 1_000_000, json.loads("[" * 100 + "]" * 100)):
        response = api.post("events/", {"project": project.id, "type": "a", "data": data})
        assert response.status_code == 202, response.content
    consume_all_events()
    assert execute_due_runs(run).result == [1_000_002, "\0é", 100]


def test_continue_and_fork_receive_each_event_once(run_agent, execute_due_runs, project, actor):
    code = "def main(run): return [run.wait_for_event('ticket.replied').data for _ in range(4)]"
    run = run_agent(code)
    send_reply(project, "journaled")
    execute_due_runs()
    send_reply(project, "delivered but not journaled")
    run = cancel_run(run, actor=actor)
    send_reply(project, "after the cancel")

    continued_run = execute_due_runs(fork_run(run, actor=actor).run)
    send_reply(project, "after Continue")
    continued_run = execute_due_runs(continued_run)

    expected = ["journaled", "delivered but not journaled", "after the cancel", "after Continue"]
    assert continued_run.result == expected
    second_wait = continued_run.steps.filter(kind="wait")[1]
    fork = fork_run(continued_run, second_wait.position, actor=actor).run
    assert execute_due_runs(fork).result == expected


def test_loop_of_changes_and_waits_stops_at_the_depth_limit(run_agent):
    code = """
        def main(run):
            for count in range(20):
                run.tool("documents_publish", id=run.tool("documents_create", title="Loop")["id"])
                if not run.wait_for_event("document.published", timeout_seconds=0.05):
                    return count
    """
    run = run_agent(code, tools={"documents_create": "allow", "documents_publish": "allow"})
    assert (run.result, run.depth) == (MAX_CHAIN_DEPTH, MAX_CHAIN_DEPTH)


def test_invalid_argument_raises_in_the_program(run_agent):
    code = r"""
        def main(run):
            errors = []
            for name, values in run.input.items():
                for value in values:
                    try:
                        run.wait_for_event(**{"type": "a", name: value})
                    except run.Error as error:
                        errors.append((name, str(error)))
            return errors
    """
    invalid_values = {
        "type": ["", None, 5, "a,b", "a b", "a 'b", "document.edited", "agent.start", "a" * 201],
        "subject": [["7"], True, "x" * 201, "\0"],
        "timeout_seconds": [-1, "5", 10**12],
    }
    errors = run_agent(code, invalid_values).result
    assert len(errors) == sum(map(len, invalid_values.values()))
    for name, error in errors:
        assert name in error.removeprefix("Invalid arguments for wait_for_event"), error


def test_prompt_agent_waits_with_a_tool(
    connect_model, model_server, run_agent, execute_due_runs, project
):
    connect_model()
    call = build_call_turn("wait_for_event", type="ticket.replied", subject="7")
    model_server.enqueue_turns(call, build_text_turn("Done."))
    run = run_agent(prompt="Wait.")
    assert run.waiting_for == "event"
    send_reply(project, "Thanks", "7")

    assert execute_due_runs(run).result == "Done."
    [message] = run.steps.filter(kind="model").last().request["messages"]
    assert json.loads(message["content"])["event"]["data"] == "Thanks"
