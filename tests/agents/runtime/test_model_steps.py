from decimal import Decimal

import pytest

from agents.runtime.conversation import OMITTED
from billing.models import Charge, LanguageModel, TokenReservation, UsageRecord
from tests.support.model_server import (
    build_call_turn,
    build_error_turn,
    build_overflow_turn,
    build_text_turn,
)

MODEL_CALL_PROGRAM = "def main(run): return run.model('Hello?')"


def test_credits_sum_token_cost_and_sandbox_cost(connect_model, model_server, run_agent):
    connect_model("anthropic")
    token_counts = {"cached_tokens": 300, "cache_write_tokens": 100, "output_tokens": 50}
    model_server.enqueue_turns(build_text_turn("Hi.", input_tokens=1000, **token_counts))

    run = run_agent(MODEL_CALL_PROGRAM)

    usage_record = UsageRecord.objects.get()
    assert (usage_record.input_tokens, usage_record.cached_tokens, usage_record.output_tokens) == (
        1000,
        300,
        50,
    )
    assert run.steps.get().credits == Decimal("0.3015")  # 1800 + 90 + 375 + 750 microdollars
    sandbox_credits = (usage_record.sandbox_seconds / 360).quantize(
        Decimal("0.000001"), "ROUND_HALF_UP"
    )
    assert run.credits == usage_record.credits == Decimal("0.3015") + sandbox_credits


def test_rejected_model_call_is_retried_without_charge(connect_model, model_server, run_agent):
    connect_model()
    model_server.enqueue_turns(
        build_error_turn(429, retry_after=0),
        build_error_turn(503, retry_after=0),
        build_text_turn("Hi."),
    )

    run = run_agent(MODEL_CALL_PROGRAM)

    assert (run.result, len(run.steps.get().result["retries"])) == ("Hi.", 2)
    assert run.tokens == model_server.tokens_served
    assert not UsageRecord.objects.get().estimated


def test_dropped_stream_is_charged_an_estimate_and_retried(connect_model, model_server, run_agent):
    connect_model()
    model_server.enqueue_turns(build_text_turn(" word" * 40, drop_after=20), build_text_turn("Hi."))

    run = run_agent(MODEL_CALL_PROGRAM)

    charges = Charge.objects.exclude(model="").order_by("id")
    assert (run.result, [charge.estimated for charge in charges]) == ("Hi.", [True, False])
    assert run.tokens == run.steps.get().tokens == sum(charge.tokens for charge in charges)


@pytest.mark.parametrize(
    ("response", "expected_request_count", "expected_reason"),
    [
        (build_error_turn(500, retry_after=0), 6, "tried 6 times"),
        (build_error_turn(401), 1, "refused the key"),
        (build_error_turn(429, retry_after=86_400), 1, "delay of 86,400 s"),
    ],
)
def test_persistent_provider_error_fails_run_as_platform_error(
    response, expected_request_count, expected_reason, connect_model, model_server, run_agent
):
    connect_model()
    model_server.respond = lambda _: response

    run = run_agent(MODEL_CALL_PROGRAM)

    assert (run.status, run.fault, run.tokens) == ("failed", "platform", 0)
    assert expected_reason in run.reason
    assert len(model_server.requests) == expected_request_count
    assert not TokenReservation.objects.exists()


def test_model_excluded_from_plan_is_not_called(plan, connect_model, model_server, run_agent):
    connect_model()
    plan.allowed_models.add(LanguageModel.objects.create(provider="openai", name="other"))

    assert "plan does not include compatible:scripted" in run_agent(MODEL_CALL_PROGRAM).reason
    assert not model_server.requests


@pytest.mark.parametrize("window_is_known", [False, True])
def test_context_overflow_omits_oldest_tool_results_and_replay_matches(
    window_is_known,
    connect_model,
    model_server,
    run_agent,
    answer_interrupt,
    execute_due_runs,
    execute_replay,
):
    connect_model(context_tokens=3000 if window_is_known else None)
    model_server.context_tokens = None if window_is_known else 3000
    shell_call = build_call_turn("shell", command="seq 10000 10700")
    model_server.enqueue_turns(
        *[shell_call] * 6, build_call_turn("ask_person", question="More?"), build_text_turn("Done.")
    )

    run = run_agent(prompt="Count.")
    results_before_resume = [
        message["text"]
        for message in model_server.requests[-1].messages
        if message["role"] == "tool"
    ]
    answer_interrupt(run)
    run = execute_due_runs(run)

    results_after_resume = [
        message["text"]
        for message in model_server.requests[-1].messages
        if message["role"] == "tool"
    ]
    assert run.result == "Done."
    assert results_before_resume[0] == OMITTED
    assert "10700" in results_before_resume[-1]
    assert results_after_resume[:-1] == results_before_resume
    assert execute_replay(run).matched


def test_unrecoverable_context_overflow_fails_run_with_reason(
    connect_model, model_server, run_agent
):
    connect_model()
    model_server.respond = lambda _: build_overflow_turn()

    run = run_agent(MODEL_CALL_PROGRAM)

    assert (run.status, run.fault) == ("failed", "agent")
    assert "too long for this model" in run.reason
