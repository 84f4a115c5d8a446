import pytest

from agents.models import Run
from agents.runs.files import open_workspace
from agents.runs.finalization import cancel_run
from billing.models import TokenReservation, UsageRecord
from tests.support.model_server import PROVIDERS, build_error_turn, build_text_turn
from tests.support.runs import get_activity, list_containers
from tests.support.waiting import wait_for

MODEL_CALL_PROGRAM = "def main(run): return run.model('Talk.')"
BACKGROUND_COMMAND_PROGRAM = """
    def main(run):
        run.write_file("before", "kept")
        run.shell("sleep 600 & echo begun; wait")
        run.write_file("after", "never")
"""


@pytest.mark.parametrize("provider", PROVIDERS)
def test_cancel_during_stream_closes_connection_and_charges_estimate(
    provider, connect_model, model_server, make_agent, submit_job, execute_in_background, actor
):
    connect_model(provider)
    model_server.enqueue_turns(build_text_turn(" one" * 1000, stall_after=200))
    run = submit_job(make_agent(MODEL_CALL_PROGRAM))

    with execute_in_background():
        wait_for(lambda: TokenReservation.objects.filter(streamed_tokens=200).exists())
        run = cancel_run(run, actor=actor)
        usage_record = UsageRecord.objects.get()

    model_server.wait_until(lambda: model_server.disconnects == 1)
    assert (usage_record.output_tokens, usage_record.estimated) == (200, True)
    assert (
        Run.objects.get().credits == UsageRecord.objects.get().credits == usage_record.credits > 0
    )
    assert not TokenReservation.objects.exists()


def test_cancel_interrupts_retry_after_delay(
    connect_model, model_server, make_agent, submit_job, execute_in_background, actor
):
    connect_model()
    model_server.enqueue_turns(build_error_turn(429, retry_after=600), build_text_turn("Too late."))
    run = submit_job(make_agent(MODEL_CALL_PROGRAM))

    with execute_in_background():
        wait_for(lambda: model_server.requests and not TokenReservation.objects.exists())
        cancel_run(run, actor=actor)

    assert (len(model_server.requests), UsageRecord.objects.get().tokens) == (1, 0)


def test_cancel_terminates_command_and_background_child(
    make_agent, submit_job, execute_in_background, actor
):
    run = submit_job(make_agent(BACKGROUND_COMMAND_PROGRAM))

    with execute_in_background():
        wait_for(lambda: get_activity(run).get("output") == "begun\n")
        run = cancel_run(run, actor=actor)

    assert (run.status, run.fencing_token_hash) == ("canceled", "")
    assert [step.name for step in run.steps.all()] == ["write_file", "shell"]
    assert b"".join(open_workspace(run).read("before")) == b"kept"
    wait_for(lambda: not list_containers())


def test_heartbeat_detects_cancel_when_redis_is_down(
    make_agent, submit_job, execute_in_background, actor, services
):
    run = submit_job(make_agent(BACKGROUND_COMMAND_PROGRAM))

    with execute_in_background():
        wait_for(run.steps.exists)
        services.redis.kill()
        cancel_run(run, actor=actor)

    wait_for(lambda: not list_containers())
    assert Run.objects.get().status == "canceled"
