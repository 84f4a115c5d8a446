"""A step result that the worker received is committed exactly once after Postgres recovers."""

import threading

import pytest
from django.db import OperationalError, connection

from agents.controls.reconciliation import list_discrepancies
from agents.models import Run
from agents.runtime.journal import Journal
from billing.models import LostCall
from tests.support.model_server import build_text_turn
from tests.support.waiting import wait_for

PROGRAM = """
    def main(run):
        return [run.model("One?"), run.shell("echo 1 >>count; cat count").stdout, run.model("Two?")]
"""


def assert_charged_exactly(model_server):
    run = Run.objects.get()
    assert (run.result, run.attempt_count) == (["One.", "1\n", "Two."], 1)
    assert (run.iterations, run.tool_calls, len(model_server.requests)) == (2, 1, 2)
    assert run.tokens == model_server.tokens_served
    assert (LostCall.objects.count(), list_discrepancies()) == (0, [])


def test_model_response_received_during_postgres_outage_is_committed(
    connect_model, model_server, make_agent, submit_job, execute_in_background, services, caplog
):
    connect_model()
    response_gate = threading.Event()
    model_server.enqueue_turns(build_text_turn("One.", gate=response_gate), build_text_turn("Two."))
    submit_job(make_agent(PROGRAM))

    with execute_in_background():
        wait_for(lambda: model_server.requests)
        connection.close()
        services.postgres.stop()
        response_gate.set()
        wait_for(lambda: "Retrying" in caplog.text)
        services.postgres.start()

    assert_charged_exactly(model_server)


@pytest.mark.parametrize("has_committed", [False, True])
def test_commit_with_unknown_outcome_is_applied_once(
    connect_model, model_server, run_agent, monkeypatch, has_committed
):
    connect_model()
    model_server.enqueue_turns(build_text_turn("One."), build_text_turn("Two."))
    append, failed_positions = Journal.append, set()

    def lose_connection_once(journal, step, *writes):
        if step.position in failed_positions:
            return append(journal, step, *writes)
        failed_positions.add(step.position)
        if has_committed:
            append(journal, step, *writes)
        raise OperationalError

    monkeypatch.setattr(Journal, "append", lose_connection_once)

    run_agent(PROGRAM)

    assert failed_positions == {0, 1, 2}
    assert_charged_exactly(model_server)
