"""A run's log and in-progress step are persisted for every attempt outcome."""

from datetime import timedelta

import pytest

from agents.controls.reconciliation import list_discrepancies
from agents.models import Run, SandboxProfile
from agents.runs.files import open_workspace
from agents.runs.finalization import cancel_run
from agents.runs.forks import fork_run
from billing.models import Charge, LostCall, TokenReservation, UsageRecord
from tests.support.model_server import PROVIDERS, build_text_turn
from tests.support.pages import read_text
from tests.support.runs import get_activity, read_files
from tests.support.waiting import wait_for

LONG_COMMAND_PROGRAM = """
    def main(run):
        print("begin")
        run.shell("echo working; sleep 600")
"""
MODEL_CALL_PROGRAM = "def main(run): print('begin'); return run.model('Talk.')"
INTERRUPTED_COMMAND_STEP = (
    None,
    {"command": "echo working; sleep 600"},
    {"interrupted": True, "output": "working\n"},
)


def list_steps(run):
    return list(run.steps.values_list("call", "request", "result"))


def get_log(run):
    return Run.objects.get(id=run.id).log


def test_cancel_persists_interrupted_command_and_log(
    make_agent, submit_job, execute_in_background, actor, owner_client
):
    run = submit_job(make_agent(LONG_COMMAND_PROGRAM))

    with execute_in_background():
        wait_for(lambda: get_activity(run).get("output") and get_log(run))
        assert "begin" in read_text(owner_client.get(f"/runs/{run.id}/"))
        cancel_run(run, actor=actor)
        assert (list_steps(run), get_log(run)) == ([INTERRUPTED_COMMAND_STEP], "begin\n")

    page = read_text(owner_client.get(f"/runs/{run.id}/"))
    assert all(text in page for text in ("Interrupted", "working", "Logs", "begin"))
    assert list_steps(run) == [INTERRUPTED_COMMAND_STEP]


def test_cancel_persists_unpublished_output_and_log(
    make_agent, submit_job, execute_in_background, worker, actor, monkeypatch
):
    monkeypatch.setattr("agents.runtime.worker.save_logs", lambda snapshots: set())
    monkeypatch.setattr("agents.runtime.worker.update_activities", lambda activities: set())
    run = submit_job(make_agent(LONG_COMMAND_PROGRAM))

    with execute_in_background():
        execution = wait_for(lambda: next(iter(worker._executions.values()), None))
        wait_for(lambda: any(activity.output.length for activity in execution.activities))
        cancel_run(run, actor=actor)

    assert (list_steps(run), get_log(run)) == ([INTERRUPTED_COMMAND_STEP], "begin\n")


def test_step_that_starts_while_cancel_commits_is_not_journaled(
    make_agent, submit_job, execute_in_background, worker, actor, monkeypatch
):
    monkeypatch.setattr("agents.runtime.worker.update_activities", lambda activities: set())
    run = submit_job(make_agent(LONG_COMMAND_PROGRAM))

    with execute_in_background():
        execution = wait_for(lambda: next(iter(worker._executions.values()), None))
        wait_for(lambda: any(activity.output.length for activity in execution.activities))
        execution.activities[0].step.started_at += timedelta(hours=1)
        cancel_run(run, actor=actor)

    assert (list_steps(run), get_log(run)) == ([], "begin\n")


def test_time_limit_persists_interrupted_command_and_log(
    make_agent, submit_job, execute_in_background, worker
):
    run = submit_job(make_agent(LONG_COMMAND_PROGRAM))

    with execute_in_background():
        wait_for(lambda: get_activity(run).get("output"))
        next(iter(worker._executions.values())).deadline = 1

    assert Run.objects.get().status == "timed_out"
    assert (list_steps(run), get_log(run)) == ([INTERRUPTED_COMMAND_STEP], "begin\n")


def test_continue_repeats_interrupted_step(
    make_agent, submit_job, execute_in_background, execute_due_runs, actor
):
    code = "def main(run): return run.shell('echo working; sleep 2; echo done').stdout"
    run = submit_job(make_agent(code))
    with execute_in_background():
        wait_for(lambda: get_activity(run).get("output"))
        run = cancel_run(run, actor=actor)

    assert execute_due_runs(fork_run(run, actor=actor).run).result == "working\ndone\n"


def test_canceled_model_call_is_recorded_as_step_with_tokens(
    connect_model, model_server, make_agent, submit_job, execute_in_background, actor
):
    connect_model()
    model_server.enqueue_turns(build_text_turn(" one" * 1000, stall_after=200))
    run = submit_job(make_agent(MODEL_CALL_PROGRAM))

    with execute_in_background():
        wait_for(lambda: TokenReservation.objects.filter(streamed_tokens=200).exists())
        run = cancel_run(run, actor=actor)

    step = run.steps.get()
    assert step.request == {"messages": [{"role": "user", "content": "Talk."}]}
    assert step.result == {"interrupted": True, "output": " one" * 200}
    assert step.tokens == run.tokens > 200
    assert list_discrepancies() == []


def test_model_call_interrupted_by_shutdown_is_recorded_but_not_billed(
    connect_model,
    model_server,
    make_agent,
    submit_job,
    execute_in_background,
    worker,
    execute_due_runs,
    settings,
):
    connect_model()
    model_server.enqueue_turns(
        build_text_turn(" one" * 1000, stall_after=200), build_text_turn("Done.", input_tokens=9)
    )
    run = submit_job(make_agent(MODEL_CALL_PROGRAM))
    settings.HANDOVER_SECONDS = 0

    with execute_in_background():
        wait_for(lambda: TokenReservation.objects.filter(streamed_tokens=200).exists())
        worker.start_draining()
    worker._draining.clear()
    worker._drain_deadline = None
    run = execute_due_runs(run)

    interrupted, _, repeated = run.steps.all()
    assert (interrupted.result["interrupted"], interrupted.tokens) == (True, 0)
    assert repeated.tokens == run.tokens == UsageRecord.objects.get().tokens
    assert (run.log, UsageRecord.objects.get().estimated) == ("begin\n", False)
    lost_call = LostCall.objects.get()
    assert (lost_call.cause, lost_call.output_tokens, lost_call.cost > 0) == (
        "worker_shutdown",
        200,
        True,
    )
    assert list_discrepancies() == []


@pytest.mark.parametrize("provider", PROVIDERS)
def test_dropped_stream_is_billed_at_most_for_served_tokens(
    provider, connect_model, model_server, run_agent
):
    connect_model(provider)
    model_server.enqueue_turns(
        build_text_turn(" seventeen" * 100, drop_after=50), build_text_turn("Done.")
    )

    run = run_agent(MODEL_CALL_PROGRAM)

    estimated_charge = Charge.objects.filter(estimated=True).get()
    assert (run.result, estimated_charge.output_tokens > 0) == ("Done.", True)
    assert run.tokens == run.steps.get().tokens <= model_server.tokens_served


@pytest.mark.parametrize(
    ("statement", "options", "status"),
    [
        ("run.confirm('Go on?')", {}, "waiting"),
        (
            "run.tool('documents_create', title='T')",
            {"tools": {"documents_create": "confirm"}},
            "waiting",
        ),
        ("run.shell('true'); run.shell('true')", {"max_tool_calls": 1}, "halted"),
        ("raise ValueError", {}, "failed"),
        ("open('huge', 'w').truncate(2**40); run.now()", {}, "failed"),
    ],
)
def test_log_is_stored_for_waiting_halted_and_failed_runs(run_agent, statement, options, status):
    run = run_agent(f"def main(run): print('begin', end=''); {statement}", **options)

    assert (run.status, run.log) == (status, "begin")


def test_out_of_memory_fails_without_retry_and_preserves_log_and_files(run_agent):
    code = """
        def main(run):
            print("begin")
            open("notes", "w").write("kept")
            return [str(number) for number in range(10**9)]
    """

    run = run_agent(code, sandbox_profile=SandboxProfile.objects.create(name="Small", memory_mb=64))

    assert (run.status, run.fault, run.attempt_count) == ("failed", "agent", 1)
    assert "memory limit of 64 MB" in run.reason
    assert (run.log, read_files(open_workspace(run))) == ("begin\n", {"notes": b"kept"})


def test_resume_does_not_duplicate_or_rewrite_log_lines(
    run_agent, answer_interrupt, execute_due_runs
):
    run = run_agent("""
        import time
        def main(run):
            for number in range(2):
                print(number, time.time_ns())
                run.now()
                run.confirm("Go on?")
            print("end\\0")
    """)
    logs = [run.log]
    for _ in range(2):
        answer_interrupt(run)
        logs.append(execute_due_runs(run).log)

    assert [log.count("\n") for log in logs] == [1, 2, 3]
    assert logs[1].startswith(logs[0])
    assert logs[2] == logs[1] + "end\ufffd\n"


def test_diverged_run_retains_output_of_both_attempts(
    run_agent, answer_interrupt, execute_due_runs
):
    run = run_agent("""
        import time
        def main(run):
            print(now := time.time_ns())
            run.confirm(str(now))
    """)
    first_log = run.log
    answer_interrupt(run)

    run = execute_due_runs(run)

    assert (run.cause, run.log.count("\n")) == ("diverged", 2)
    assert run.log.startswith(first_log)


def test_command_that_kills_program_is_not_repeated_on_resume(run_agent):
    run = run_agent("def main(run): run.shell('echo 1 >>n; kill -9 -1'); return run.read_file('n')")

    assert (run.result, run.attempt_count) == ("1\n", 2)


@pytest.mark.parametrize("command", ["sleep 60", "seq 99999; sleep 60"])
def test_run_page_labels_timed_out_command(run_agent, owner_client, command):
    run = run_agent(f"def main(run): run.shell({command!r}, timeout_seconds=1.5)")

    page = read_text(owner_client.get(f"/runs/{run.id}/"))
    assert "Timed out after 1.5 s" in page
    assert "Exit 137" not in page
