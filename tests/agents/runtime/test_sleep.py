"""`run.sleep`, and the behavior that all waits share."""

from datetime import timedelta

import pytest
from django.utils import timezone

from agents.controls.kill_switches import set_kill_switch
from agents.controls.reconciliation import list_discrepancies
from agents.models import Run, Wait
from agents.runs.files import open_workspace
from agents.runs.finalization import cancel_run
from agents.runs.forks import fork_run
from agents.runs.interrupts import expire_runs
from agents.runs.waits import resolve_due_timers
from tests.support.domain import update_fields
from tests.support.manual import read_example
from tests.support.model_server import build_call_turn, build_text_turn
from tests.support.runs import fire_next_timer, list_containers, read_files
from tests.support.waiting import wait_for

SLEEP_PROGRAM = """
    from datetime import timedelta
    def main(run):
        open("log", "a").write("before ")
        run.sleep(timedelta(days=2))
        open("log", "a").write("after")
        return run.shell("cat log").stdout
"""


def test_sleeping_run_holds_nothing_and_resumes_when_its_timer_fires(
    run_agent, execute_due_runs, execute_replay, api
):
    run = run_agent(SLEEP_PROGRAM)

    wake_at = run.waits.get().wake_at
    assert timedelta(days=2) - (wake_at - timezone.now()) < timedelta(minutes=1)
    assert (run.status, run.has_permit, run.interrupts.count()) == ("waiting", False, 0)
    assert run.reason == f"Sleeping until {wake_at:%Y-%m-%d %H:%M:%S} UTC."
    assert api.get(f"runs/{run.id}/").json()["waiting_for"] == "timer"
    assert read_files(open_workspace(run)) == {"log": b"before "}
    wait_for(lambda: not list_containers())
    resolve_due_timers()
    assert execute_due_runs(run).attempt_count == 1

    fire_next_timer(run)
    run = execute_due_runs(run)

    assert (run.result, run.tool_calls) == ("before after", 1)
    assert api.get(f"runs/{run.id}/").json()["waiting_for"] is None
    assert execute_replay(run).matched
    assert list_discrepancies() == []


def test_short_sleep_keeps_its_container_and_lasts_as_long_as_requested(run_agent):
    code = """
        def main(run):
            start = run.now()
            run.map(run.sleep, [0.3, 0, 0.1])
            return (run.now() - start).total_seconds()
    """
    run = run_agent(code)
    assert run.attempt_count == 1
    assert run.result >= 0.3


def test_run_waits_only_when_all_branches_are_blocked(run_agent, execute_due_runs):
    code = """
        def main(run):
            def branch(hours):
                if hours:
                    run.sleep(hours * 3600)
                return run.shell(f"echo {hours} >> log").exit_code
            run.map(branch, [2, 1, 0])
            return open("log").read().split()
    """
    run = run_agent(code)
    for expected_tool_calls in (1, 2):
        assert (run.status, run.tool_calls) == ("waiting", expected_tool_calls)
        fire_next_timer(run)
        run = execute_due_runs(run)
    assert (run.result, run.attempt_count) == (["0", "1", "2"], 3)


def test_invalid_duration_raises_in_the_program(run_agent):
    code = """
        def main(run):
            errors = []
            for seconds in (-1, "5", True, 10**12):
                try:
                    run.sleep(seconds)
                except run.Error as error:
                    errors.append(str(error))
            return errors
    """
    errors = run_agent(code).result
    assert len(errors) == 4
    assert all("Invalid arguments for sleep" in error and "seconds" in error for error in errors)
    assert "-1" in errors[0]


def test_changed_duration_is_a_divergence(run_agent, execute_due_runs):
    run = run_agent("import random\ndef main(run): run.sleep(3600 + random.random())")
    fire_next_timer(run)
    run = execute_due_runs(run)
    assert run.cause == "diverged"
    assert "run.map" in run.reason


@pytest.mark.parametrize("expected_status", ["canceled", "halted", "expired"])
def test_ending_a_sleeping_run_deletes_its_wait_and_continue_sleeps_again(
    run_agent, execute_due_runs, actor, expected_status
):
    run = run_agent(SLEEP_PROGRAM)
    if expected_status == "canceled":
        cancel_run(run, actor=actor)
    elif expected_status == "halted":
        set_kill_switch(run.agent, reason="A test.", actor=actor).delete()
    else:
        update_fields(run, deadline=timezone.now())
        expire_runs()

    run = Run.objects.get(id=run.id)
    assert (run.status, run.waiting_for, Wait.objects.count()) == (expected_status, "", 0)
    fork = execute_due_runs(fork_run(run, actor=actor).run)
    fire_next_timer(fork)
    assert execute_due_runs(fork).result == "before after"


def test_prompt_agent_sleeps_with_a_tool(connect_model, model_server, run_agent, execute_due_runs):
    connect_model()
    model_server.enqueue_turns(build_call_turn("sleep", seconds=600), build_text_turn("Awake."))
    run = run_agent(prompt="Wait.")
    assert run.waiting_for == "timer"
    fire_next_timer(run)
    assert execute_due_runs(run).result == "Awake."


@pytest.mark.parametrize("max_tokens", [15_999, 16_000])
def test_workflow_tools_are_not_offered_under_a_small_ceiling(
    connect_model, model_server, run_agent, max_tokens
):
    connect_model()
    model_server.enqueue_turns(build_text_turn("Done."))
    assert run_agent(prompt="Go.", max_tokens=max_tokens).result == "Done."
    assert ("sleep" in model_server.requests[0].tool_names) == (max_tokens == 16_000)


def test_documented_example_publishes_after_its_sleep(run_agent, execute_due_runs):
    tools = {"documents_create": "allow", "documents_publish": "allow"}
    run = run_agent(read_example("docs/workflows.md", "Embargoed"), tools=tools)
    assert run.project.documents.get().state == "draft"
    fire_next_timer(run)
    assert execute_due_runs(run).project.documents.get().state == "published"
