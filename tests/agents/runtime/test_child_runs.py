"""`run.call_agent` and the tool `agents_call`, in real sandboxes."""

import json
import threading

import pytest
from redis import RedisError

from agents.controls.kill_switches import set_kill_switch
from agents.controls.reconciliation import list_discrepancies
from agents.definitions.agents import archive_agent
from agents.models import Decision, Run
from agents.runs.finalization import cancel_run
from agents.runs.forks import fork_run
from agents.runs.semaphores import Semaphores
from agents.tools import workflows
from billing.models import UsageRecord
from tests.support.domain import update_fields
from tests.support.manual import read_example
from tests.support.model_server import build_multi_call_turn, build_text_turn
from tests.support.runs import fire_next_timer
from tests.support.waiting import wait_for

TOOLS = {"agents_call": "allow"}
CALL_EACH = """
    def main(run):
        def call(name):
            try:
                return run.call_agent(name)
            except run.Error as error:
                return str(error)

        return run.map(call, run.input)
"""
ASK_MODEL = "def main(run): return run.model('Talk.')"


def test_parent_gets_results_without_deadlock_at_every_limit_of_one(
    plan, make_agent, submit_job, execute_due_runs, execute_replay, api
):
    update_fields(plan, max_concurrent_runs=1)
    code = """
        def main(run):
            if run.input < 2:
                return run.input
            return sum(run.map(lambda n: run.call_agent("Fibonacci", run.input - n), [1, 2]))
    """
    limits = {"max_concurrent_runs": 1, "max_concurrent_runs_per_subject": 1}
    agent = make_agent(code, name="Fibonacci", tools=TOOLS, **limits)
    run, successor = (submit_job(agent, number, subject="same") for number in (3, 0))

    run = execute_due_runs(run)

    assert (run.status, run.result, run.tool_calls, run.child_count) == ("succeeded", 2, 2, 2)
    assert Run.objects.get(id=successor.id).started_at > run.finished_at
    assert list(Decision.objects.values_list("outcome", flat=True)) == ["fired"] * 6
    assert UsageRecord.objects.count() == 6
    children = api.get(f"runs/?parent={run.id}").json()["results"]
    assert [(child["parent"], child["result"]) for child in children] == [(str(run.id), 1)] * 2
    assert execute_replay(run).matched
    assert Run.objects.count() == 6
    assert list_discrepancies() == []


def test_short_sleep_does_not_keep_the_permit_that_a_child_needs(plan, make_agent, run_agent):
    update_fields(plan, max_concurrent_runs=1)
    make_agent(name="Echo")
    code = """
        def main(run):
            run.map(lambda name: run.call_agent(name) if name else run.sleep(3), ["Echo", ""])
    """

    run = run_agent(code, tools=TOOLS)

    assert (run.steps.first().kind, run.children.get().status) == ("cache", "succeeded")


def test_call_without_a_successful_child_raises_a_specific_error(make_agent, run_agent, actor):
    make_agent("def main(run): raise KeyError('page')", name="Failing")
    make_agent(name="Disabled", enabled=False)
    archive_agent(make_agent(name="Archived"), actor=actor)
    set_kill_switch(make_agent(name="Killed"), reason="Looping", actor=actor)

    run = run_agent(
        CALL_EACH, ["Failing", "Disabled", "Archived", "Killed", "Unknown", 7], tools=TOOLS
    )

    failing, disabled, archived, killed, unknown, invalid = run.result
    child_id = run.children.get().id
    assert failing.startswith(f"The child run {child_id} of “Failing” ended with the status failed")
    assert "KeyError" in failing
    assert disabled == "No child run of “Disabled” was started. The agent is disabled."
    assert "“Archived” is archived" in archived
    assert "Looping" in killed
    assert "no agent “Unknown”" in unknown
    assert "Invalid arguments for agents_call: agent" in invalid
    causes = Decision.objects.filter(outcome="suppressed").values_list("cause", flat=True)
    assert sorted(causes) == ["agent_off", "kill_switch"]


def test_recursion_stops_at_the_depth_limit(make_agent, submit_job, execute_due_runs):
    code = "def main(run): return run.call_agent('Recursive')"
    run = submit_job(make_agent(code, name="Recursive", tools=TOOLS))

    run = execute_due_runs(update_fields(run, depth=4))

    assert (run.status, Run.objects.count()) == ("failed", 2)
    assert "maximum agent chain depth of 5" in run.reason


def test_calls_need_the_tool_and_respect_the_limits_on_calls_and_children(
    make_agent, run_agent, monkeypatch
):
    make_agent(name="Echo")

    assert "not on this agent's access list" in run_agent(CALL_EACH, ["Echo"]).result[0]
    run = run_agent(CALL_EACH, ["Echo"] * 3, tools=TOOLS, max_tool_calls=2)
    assert (run.status, run.cause, run.children.count()) == ("halted", "max_tool_calls", 2)
    monkeypatch.setattr(workflows, "MAX_CHILDREN", 1)
    first, second = run_agent(CALL_EACH, ["Echo"] * 2, tools=TOOLS).result
    assert first is None
    assert "limit of 1 child runs" in second


def test_gated_call_starts_a_child_only_if_approved(
    make_agent, run_agent, answer_interrupt, execute_due_runs
):
    make_agent("def main(run): return 'done'", name="Helper")
    run = run_agent(CALL_EACH, ["Helper"] * 2, tools={"agents_call": "confirm"})
    assert (run.waiting_for, run.children.count()) == ("person", 0)

    answer_interrupt(run, call_path="0.0.0")
    answer_interrupt(run, approved=False, note="Once is enough.", call_path="0.1.0")
    run = execute_due_runs(run)

    assert run.result[0] == "done"
    assert run.result[1].endswith("so it was not executed. Once is enough.")
    assert run.children.count() == 1


def test_largest_and_deepest_results_reach_the_parent(make_agent, run_agent):
    make_agent("def main(run): return 'x' * (2**20 - 100)", name="Large")
    make_agent("def main(run): return eval('[' * 99 + ']' * 99)", name="Deep")
    code = "def main(run): return run.map(lambda name: len(str(run.call_agent(name))), run.input)"

    assert run_agent(code, ["Large", "Deep"], tools=TOOLS).result == [2**20 - 100, 198]


def test_prompt_agent_starts_the_children_of_one_turn_together(
    connect_model, model_server, make_agent, run_agent, execute_due_runs, api
):
    connect_model()
    make_agent("def main(run): return run.sleep(60) or run.input * 2", name="Double")
    calls = [("agents_call", {"agent": "Double", "input": number}) for number in (1, 2)]
    model_server.enqueue_turns(build_multi_call_turn(*calls), build_text_turn("Done."))

    run = run_agent(prompt="Go.", tools=TOOLS)

    assert (run.reason, run.has_permit) == ("Waiting for 2 child runs.", False)
    assert api.get(f"runs/{run.id}/").json()["waiting_for"] == "child"
    for child in run.children.order_by("-created_at"):
        fire_next_timer(child)
    assert execute_due_runs(run).result == "Done."
    tool_messages = model_server.requests[1].messages[-2:]
    assert [json.loads(message["text"])["result"] for message in tool_messages] == [2, 4]


def test_continue_reuses_journaled_children_and_restarts_canceled_ones(
    make_agent, run_agent, execute_due_runs, actor
):
    make_agent("def main(run): return 'fast'", name="Fast")
    make_agent("def main(run): return run.sleep(60) or 'slow'", name="Slow")
    run = run_agent(CALL_EACH, ["Fast", "Slow"], tools=TOOLS)

    fork = execute_due_runs(fork_run(cancel_run(run, actor=actor), actor=actor).run)

    assert sorted(run.children.values_list("status", flat=True)) == ["canceled", "succeeded"]
    fire_next_timer(fork.children.get())
    assert execute_due_runs(fork).result == ["fast", "slow"]
    assert list_discrepancies() == []


def test_call_waits_for_redis_instead_of_failing(
    make_agent, submit_job, worker, execute_due_runs, monkeypatch
):
    def raise_redis_error(*arguments):
        raise RedisError

    make_agent("def main(run): return 'done'", name="Helper")
    run = submit_job(make_agent(CALL_EACH, tools=TOOLS), ["Helper"])
    with monkeypatch.context() as patch:
        patch.setattr(Semaphores, "read_capacity", raise_redis_error)
        worker.execute_due_runs()
    assert (Run.objects.get().status, Decision.objects.count()) == ("waiting", 1)

    fire_next_timer(run)

    assert execute_due_runs(run).result == ["done"]


def test_sibling_waits_for_a_reservation_and_the_parent_pays_for_both(
    connect_model, model_server, make_agent, submit_job, execute_in_background, execute_due_runs
):
    connect_model()
    gate = threading.Event()
    model_server.respond = lambda _: build_text_turn(" word" * 600, gate=gate)
    make_agent(ASK_MODEL, name="Talker")
    code = """
        def main(run):
            run.map(run.call_agent, ["Talker"] * 2)
            run.model("Talk.")
    """
    run = submit_job(make_agent(code, tools=TOOLS, max_tokens=1600))

    with execute_in_background():
        wait_for(lambda: model_server.requests)
        with execute_in_background():
            wait_for(lambda: run.children.filter(status="running").count() == 2)
            gate.set()
    run = execute_due_runs(run)

    assert [child.status for child in run.children.all()] == ["succeeded"] * 2
    assert (run.status, run.cause) == ("halted", "max_tokens")
    assert "its ceiling of 1,600 tokens, which includes its child runs" in run.reason
    assert sum(each.tokens for each in Run.objects.all()) == model_server.tokens_served <= 1600


@pytest.mark.parametrize(
    "turn",
    [
        build_text_turn(" word" * 5000),
        build_text_turn("Hello.", input_tokens=50_000),
        build_text_turn(" word" * 50, input_tokens=50_000, drop_after=10),
    ],
    ids=["long reply", "input overshoot", "input overshoot in a broken stream"],
)
def test_child_and_its_fork_cannot_pass_the_ceiling_of_the_parent(
    turn, connect_model, model_server, make_agent, run_agent, execute_due_runs, actor
):
    connect_model("anthropic")
    model_server.respond = lambda _: turn
    make_agent(ASK_MODEL, name="Talker")

    run = run_agent(CALL_EACH, ["Talker"], name="Lead", tools=TOOLS, max_tokens=1000)
    fork = execute_due_runs(fork_run(run.children.get(), actor=actor).run)

    assert "ended with the status halted" in run.result[0]
    assert (fork.status, fork.cause, fork.parent) == ("halted", "max_tokens", None)
    assert f"ceiling of 1,000 tokens of its ancestor, run {run.id} of “Lead”" in fork.reason
    assert 900 < sum(each.tokens for each in Run.objects.all()) <= 1000
    assert list_discrepancies() == []


def test_documented_example_returns_results_and_errors(make_agent, run_agent):
    make_agent("def main(run): return 1 / run.input['language']", name="Translator")
    code = read_example("docs/workflows.md", "def translate(language")

    run = run_agent(code, {"text": "Hello", "languages": [2, 0]}, tools=TOOLS)

    assert run.result == [0.5, "No translation: the child run's status is failed."]


def test_call_that_a_resume_makes_in_a_later_turn_starts_no_second_child(
    make_agent, run_agent, execute_due_runs
):
    make_agent("def main(run): run.sleep(86400)", name="Slow")
    code = """
        import threading
        def main(run):
            has_slept = threading.Event()
            def branch(index):
                if index:
                    run.sleep(3600)
                    return has_slept.set()
                if run.input == "delayed":
                    has_slept.wait()
                run.call_agent("Slow")
            run.map(branch, range(2))
    """
    run = run_agent(code, tools=TOOLS)

    fire_next_timer(update_fields(run, input="delayed"))
    run = execute_due_runs(run)

    assert (run.attempt_count, run.waiting_for, run.children.count()) == (2, "child", 1)
