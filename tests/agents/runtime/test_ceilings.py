import pytest

from billing.models import TokenReservation, UsageRecord
from tests.support.domain import update_fields
from tests.support.model_server import build_call_turn, build_text_turn


@pytest.fixture
def looping_model(connect_model, model_server):
    connect_model()
    model_server.respond = lambda _: build_call_turn("shell", command="seq 100")


@pytest.mark.parametrize("ceiling_source", ["agent", "owner", "plan"])
def test_run_halts_at_lowest_tool_call_ceiling(ceiling_source, plan, account, run_agent):
    ceilings = {"agent": 5, "owner": 5, "plan": 5, ceiling_source: 3}
    update_fields(plan, max_tool_calls=ceilings["plan"])
    update_fields(account, max_tool_calls=ceilings["owner"])

    run = run_agent(
        "def main(run):\n    while True: run.step('tool', 'shell', {'command': 'true'})",
        max_tool_calls=ceilings["agent"],
    )

    assert (run.status, run.cause, run.fault) == ("halted", "max_tool_calls", "")
    assert (run.reason, run.tool_calls) == ("The run reached its ceiling of 3 tool calls.", 3)


def test_run_exactly_at_ceilings_succeeds(connect_model, model_server, run_agent):
    connect_model()
    model_server.enqueue_turns(build_call_turn("shell", command="true"), build_text_turn("Done."))

    assert run_agent(prompt="Go.", max_tool_calls=1, max_iterations=2).status == "succeeded"


def test_run_halts_at_iteration_ceiling(looping_model, model_server, run_agent):
    run = run_agent(prompt="Go.", max_iterations=4)

    assert (run.status, run.cause, len(model_server.requests)) == ("halted", "max_iterations", 4)


def test_tokens_never_exceed_run_ceiling(looping_model, model_server, run_agent):
    run = run_agent(prompt="Go.", max_tokens=12_000)

    assert (run.status, run.cause) == ("halted", "max_tokens")
    assert "ceiling of 12,000 tokens" in run.reason
    assert 9000 < run.tokens == model_server.tokens_served <= 12_000
    assert not TokenReservation.objects.exists()


def test_response_truncated_by_token_ceiling_halts_run(connect_model, model_server, run_agent):
    connect_model()
    model_server.enqueue_turns(build_text_turn(" word" * 5000))

    run = run_agent("def main(run): return run.model('Talk.')", max_tokens=1000)

    assert (run.status, run.result) == ("halted", None)
    assert "truncated" in run.reason
    assert run.tokens == model_server.tokens_served <= 1000


def test_ceiling_lowered_during_run_applies_immediately(
    account, run_agent, answer_interrupt, execute_due_runs
):
    run = run_agent(
        """
        def main(run):
            run.shell("true")
            run.confirm("More?")
            run.shell("true")
        """
    )
    update_fields(account, max_tool_calls=1)
    answer_interrupt(run)

    assert execute_due_runs(run).cause == "max_tool_calls"


@pytest.mark.parametrize("blocking_statement", ["run.shell('sleep 600')", "while True: pass"])
def test_run_times_out_when_active_duration_exceeds_limit(blocking_statement, run_agent):
    run = run_agent(f"def main(run):\n    {blocking_statement}", time_limit_seconds=1)

    assert (run.status, run.reason) == (
        "timed_out",
        "The run exceeded its execution timeout of 1 s.",
    )
    assert UsageRecord.objects.get().sandbox_seconds >= 1


def test_time_limit_aborts_model_call_and_charges_estimate(connect_model, model_server, run_agent):
    connect_model()
    model_server.enqueue_turns(build_text_turn(" word" * 100, stall_after=50))

    run = run_agent("def main(run): run.model('Talk.')", time_limit_seconds=2)

    assert (run.status, UsageRecord.objects.get().estimated) == ("timed_out", True)
    model_server.wait_until(lambda: model_server.disconnects == 1)
