import json

from agents.controls.kill_switches import set_kill_switch
from agents.controls.reconciliation import list_discrepancies
from agents.runs.forks import fork_run
from agents.runs.state import clear_state
from agents.runtime import state_steps
from tests.support.manual import read_example
from tests.support.model_server import build_multi_call_turn, build_text_turn
from tests.support.state import read_state, seed_state
from tests.support.waiting import wait_for

COUNTER_PROGRAM = """
    def main(run):
        count = run.get_state("count", 0) + 1
        run.set_state("count", count)
        run.delete_state("obsolete")
        run.confirm("Continue?")
        run.set_state("final", [count, run.get_state("count")])
        return count
"""


def test_documented_example_persists_state_across_runs(make_agent, submit_job, execute_due_runs):
    agent = make_agent(read_example("docs/workflows.md", "ticket_count"))

    runs = [execute_due_runs(submit_job(agent, {"customer": "acme"})) for _ in range(2)]

    assert [run.result for run in runs] == [1, 2]
    assert agent.state_entries.get(key="tickets:acme").run_id == runs[1].id


def test_steps_round_trip_values_and_raise_run_error_for_bad_arguments(run_agent, monkeypatch):
    monkeypatch.setattr(state_steps, "KEYS_PER_STEP", 2)
    run = run_agent(r"""
        def main(run):
            values = [None, 1.0, 10**40, "\0\ud800", {"b": 1, "error": 2}, "é" * (2**19 - 1)]
            keys = [f"value:{index}" for index in range(len(values))]
            run.map(lambda pair: run.set_state(*pair), zip(keys, values))
            assert repr([run.get_state(key, "default") for key in keys]) == repr(values)
            run.set_state("other", 1)
            assert run.list_state_keys("value:") == keys
            assert [run.delete_state("value:0"), run.delete_state("value:0")] == [True, False]
            assert run.get_state("value:0", "default") == "default"

            messages = []
            for key, value in [(7, 1), ("", 1), ("a", "x" * 2**20), ("a", {1}), ("a", 1e999)]:
                try:
                    run.set_state(key, value)
                except run.Error as error:
                    messages.append(str(error))
            return messages
    """)

    assert run.status == "succeeded", run.reason
    expected_texts = ["key: 7", "key is empty", "'a' is 1,048,578 bytes", "type set", "float"]
    for message, expected_text in zip(run.result, expected_texts, strict=True):
        assert expected_text in message
    assert (run.tool_calls, "a" in read_state(run.agent)) == (0, False)


def test_resume_and_replay_return_recorded_reads_and_repeat_no_write(
    run_agent, answer_interrupt, execute_due_runs, execute_replay, actor
):
    run = run_agent(COUNTER_PROGRAM)
    seed_state(run.agent, {"count": 50, "obsolete": True})

    answer_interrupt(run)
    run = execute_due_runs(run)

    assert run.result == 1
    assert read_state(run.agent) == {"count": 50, "obsolete": True, "final": [1, 50]}
    clear_state(run.agent, actor=actor)
    assert execute_replay(run).matched
    assert read_state(run.agent) == {}
    assert list_discrepancies() == []


def test_fork_repeats_no_write_and_renews_approval_before_new_write(
    run_agent, answer_interrupt, execute_due_runs, actor
):
    run = run_agent("""
        def main(run):
            run.confirm("Start?")
            run.set_state("count", run.get_state("count", 0) + 1)
            run.set_state("count", run.get_state("count") + 1)
    """)
    answer_interrupt(run)
    run = execute_due_runs(run)
    first_write = run.steps.filter(name="set_state").earliest("position")
    seed_state(run.agent, {"count": 50})

    fork = execute_due_runs(fork_run(run, first_write.position, actor=actor).run)

    assert (fork.status, read_state(run.agent)) == ("waiting", {"count": 50})
    answer_interrupt(fork)
    assert execute_due_runs(fork).status == "succeeded"
    assert read_state(run.agent) == {"count": 51}


def test_kill_switch_leaves_state_equal_to_last_journaled_write(
    make_agent, submit_job, execute_in_background, actor
):
    agent = make_agent("""
        def main(run):
            for count in range(100_000):
                run.set_state("count", count)
    """)
    run = submit_job(agent)

    with execute_in_background():
        wait_for(lambda: read_state(agent))
        set_kill_switch(agent, reason="Test", actor=actor)

    run.refresh_from_db()
    assert run.status == "halted"
    assert read_state(agent) == {"count": run.steps.exclude(call=None).count() - 1}


def test_prompt_agent_uses_state_tools_in_call_order(connect_model, model_server, run_agent):
    connect_model()
    model_server.enqueue_turns(
        build_multi_call_turn(
            ("set_state", {"key": "a", "value": None}),
            ("set_state", {"key": "b"}),
            ("get_state", {"key": "a"}),
            ("list_state_keys", {}),
            ("delete_state", {"key": "a"}),
            ("get_state", {"key": "a"}),
        ),
        build_text_turn("Done."),
    )

    assert run_agent(prompt="Use the state.").status == "succeeded"

    texts = [message["text"] for message in model_server.requests[-1].messages[-6:]]
    assert [json.loads(text.removeprefix("Error: ")) for text in texts] == [
        {"stored": True},
        {"error": "Invalid arguments for set_state: 'value' is a required property"},
        {"found": True, "value": None},
        {"keys": ["a"], "has_more": False},
        {"deleted": True},
        {"found": False},
    ]
