"""Monthly limits and spend pauses, tested with real sandboxes and server-side token counts."""

import random
import threading
from datetime import timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from accounts.access import Caller
from agents import tasks
from agents.controls.pauses import pause_spend
from agents.controls.reconciliation import list_discrepancies
from agents.models import Run
from agents.runs.admission import submit_job
from agents.runs.finalization import cancel_run
from billing.accounts import set_ceilings
from billing.models import LanguageModel, MonthlyTotal, SpendNotice, TokenReservation, UsageRecord
from tests.support.billing import record_run_usage
from tests.support.domain import make_project, update_fields
from tests.support.model_server import PROVIDERS, build_error_turn, build_text_turn
from tests.support.pages import read_text
from tests.support.runs import get_activity
from tests.support.waiting import wait_for

MODEL_CALL_PROGRAM = "def main(run): return run.model('Go on.')"
MODEL_CALL_PER_INPUT_PROGRAM = "def main(run):\n    for question in run.input: run.model(question)"


def test_concurrent_runs_never_exceed_quota_or_token_ceiling(
    connect_model, model_server, make_agent, submit_job, execute_in_background, actor
):
    models = [connect_model(provider, max_output_tokens=400) for provider in PROVIDERS]
    rejected_counts = set()

    def handle_request(request):
        token_count = int(request.messages[-1]["text"].split()[0])
        if token_count % 7 == 0 and token_count not in rejected_counts:
            rejected_counts.add(token_count)
            return build_error_turn(503, retry_after=0)
        return build_text_turn(" word" * token_count)

    model_server.respond = handle_request
    for seed in range(20):
        rng, project = random.Random(seed), make_project()
        quota, max_run_tokens = rng.randint(1500, 6000), rng.choice([1200, 5000])
        ceilings = {"monthly_token_quota": quota, "max_tokens": max_run_tokens}
        set_ceilings(project.organization, ceilings, actor=actor)
        agent = make_agent(MODEL_CALL_PER_INPUT_PROGRAM, project=project, model=rng.choice(models))
        for _ in range(10):
            # A letter plus a space is one token, the highest token density on this server.
            prompts = (f"{rng.randint(1, 400)}{' x' * rng.randint(0, 80)}" for _ in range(4))
            submit_job(agent, list(prompts))
        initial_tokens_served = model_server.tokens_served

        with execute_in_background(10):
            pass

        tokens_served, runs = (
            model_server.tokens_served - initial_tokens_served,
            list(agent.runs.all()),
        )
        assert quota - 600 < tokens_served <= quota, seed
        assert tokens_served == sum(run.tokens for run in runs), seed
        assert max(run.tokens for run in runs) <= max_run_tokens, seed
        assert {run.status for run in runs} <= {"succeeded", "halted"}, seed
    assert Run.objects.count() == 200
    assert list_discrepancies() == []


def test_runs_wait_instead_of_halting_when_reservations_fill_quota(
    account, connect_model, model_server, make_agent, submit_job, execute_in_background
):
    connect_model()
    update_fields(account, monthly_token_quota=9000)  # One call reserves 8,192 output tokens.
    model_server.respond = lambda _: build_text_turn("Yes.")
    agent = make_agent(MODEL_CALL_PER_INPUT_PROGRAM)
    for _ in range(5):
        submit_job(agent, ["One?", "Two?"])

    with execute_in_background(5):
        pass

    assert [run.status for run in agent.runs.all()] == ["succeeded"] * 5
    assert {request.max_output_tokens for request in model_server.requests} == {8192}


def test_nearly_exhausted_quota_blocks_admission_until_raised(
    organization, project, actor, connect_model, model_server, run_agent, submit_job
):
    connect_model()
    set_ceilings(organization, {"monthly_token_quota": 5000}, actor=actor)
    record_run_usage(project, 4990)

    run = run_agent(MODEL_CALL_PROGRAM)

    assert (run.status, run.cause, model_server.requests) == ("halted", "monthly_token_quota", [])
    assert sorted(SpendNotice.objects.values_list("percent", flat=True)) == [80, 100]
    assert submit_job(run.agent).reason == "The monthly quota of 5,000 tokens is exhausted."
    set_ceilings(organization, {"monthly_token_quota": 6000}, actor=actor)
    assert submit_job(run.agent).status == "queued"


def test_single_run_exceeding_quota_does_not_block_admission(
    account, connect_model, run_agent, submit_job
):
    connect_model()
    update_fields(account, monthly_token_quota=5000)

    run = run_agent(MODEL_CALL_PER_INPUT_PROGRAM, ["x " * 6000])

    assert (run.cause, submit_job(run.agent).status) == ("monthly_token_quota", "queued")


def test_stream_exceeding_max_output_tokens_is_aborted_and_excess_not_billed(
    account, connect_model, model_server, run_agent
):
    connect_model()
    update_fields(account, monthly_token_quota=300)
    model_server.enqueue_turns(build_text_turn(" word" * 5000, ignore_cap=True, stall_after=4000))

    run = run_agent(MODEL_CALL_PROGRAM)

    model_server.wait_until(lambda: model_server.disconnects == 1)
    usage_record = UsageRecord.objects.get()
    assert (run.status, run.cause) == ("halted", "monthly_token_quota")
    assert usage_record.output_tokens == model_server.requests[0].max_output_tokens
    assert MonthlyTotal.objects.get().tokens == usage_record.tokens <= 300
    assert f"exceeded the cap by {usage_record.excess_tokens:,} tokens" in run.reason
    cost = Decimal(usage_record.input_tokens * 3 + usage_record.output_tokens * 15) / 10_000
    assert run.steps.get().credits == cost


def test_model_removed_from_plan_during_run_is_not_called_again(
    plan, connect_model, model_server, make_agent, submit_job, execute_in_background
):
    response_gate = threading.Event()
    connect_model()
    model_server.enqueue_turns(build_text_turn("One.", gate=response_gate))
    run = submit_job(make_agent(MODEL_CALL_PER_INPUT_PROGRAM), ["One?", "Two?"])

    with execute_in_background():
        model_server.wait_until(lambda: model_server.stalled_count == 1)
        plan.allowed_models.add(LanguageModel.objects.create(provider="openai", name="other"))
        response_gate.set()

    run.refresh_from_db()
    assert (run.cause, len(model_server.requests)) == ("model_not_in_plan", 1)


def test_run_halts_during_command_when_sandbox_hours_are_exhausted(
    plan, project, make_agent, submit_job, execute_in_background, owner_client
):
    update_fields(plan, max_sandbox_hours=1)
    record_run_usage(project, 0, seconds=3599)
    run = submit_job(make_agent("def main(run): run.shell('sleep 100')"))

    with execute_in_background():
        wait_for(
            lambda: tasks.process_tick() or Run.objects.exclude(finished_at=None).exists(), 30, 0.2
        )

    run.refresh_from_db()
    assert (run.status, run.cause) == ("halted", "max_sandbox_hours")
    assert "sandbox hour limit reached" in read_text(owner_client.get(f"/runs/{run.id}/"))
    assert MonthlyTotal.objects.get().sandbox_seconds >= 3600
    assert (
        submit_job(run.agent).reason
        == "The plan's monthly limit of 1 h of sandbox time is exhausted."
    )


def test_pause_aborts_in_flight_call_and_charges_used_tokens(
    organization, actor, connect_model, model_server, make_agent, submit_job, execute_in_background
):
    connect_model()
    model_server.enqueue_turns(build_text_turn(" word" * 100, stall_after=40))
    run = submit_job(make_agent(MODEL_CALL_PROGRAM))

    with execute_in_background():
        wait_for(lambda: len(get_activity(run).get("output", "")) == 200)
        pause_spend(organization, reason="Runaway", actor=actor)
        model_server.wait_until(lambda: model_server.disconnects == 1)

    run.refresh_from_db()
    assert (run.status, run.reason) == ("halted", "Spend is paused: Runaway")
    assert UsageRecord.objects.get().output_tokens >= 40
    assert not TokenReservation.objects.exists()


def test_guest_agent_is_billed_to_project_and_attributed_to_guest(
    organization,
    owner,
    make_member,
    connect_model,
    model_server,
    make_agent,
    execute_due_runs,
    api,
    make_api_client,
):
    guest = make_member("editor")
    guest_organization = make_project(guest).organization
    connect_model()
    model_server.enqueue_turns(build_text_turn("Hi."))
    agent = make_agent(MODEL_CALL_PROGRAM, creator=guest)

    run = execute_due_runs(submit_job(agent, actor=Caller(owner).actor).run)

    (usage_record,) = api.list(f"usage/?run={run.id}")
    assert (usage_record["organization"], usage_record["attributed_to"]) == (
        str(organization.id),
        str(guest.id),
    )
    assert (
        api.get(f"organizations/{organization.id}/spend/").json()["used_tokens"] == run.tokens > 0
    )
    assert (
        make_api_client(guest)
        .get(f"organizations/{guest_organization.id}/spend/")
        .json()["credits"]
        == "0.000000"
    )
    assert make_api_client(guest).list("usage/") == []


def test_queue_time_is_not_billed(agent, submit_job, execute_due_runs, actor):
    run, unstarted = submit_job(agent), submit_job(agent)
    an_hour_ago = timezone.now() - timedelta(hours=1)
    Run.objects.update(created_at=an_hour_ago, due_at=an_hour_ago)
    cancel_run(unstarted, actor=actor)

    run = execute_due_runs(run)

    assert (
        0 < UsageRecord.objects.get(run_id=run.id).sandbox_seconds <= run.duration.total_seconds()
    )
    assert UsageRecord.objects.get(run_id=unstarted.id).credits == 0


@pytest.mark.parametrize("final_statement", ["return 1", "raise ValueError", "run.shell('true')"])
def test_finished_run_has_one_usage_record_with_rates_at_time_of_use(
    final_statement, connect_model, model_server, run_agent
):
    model = connect_model()
    model_server.enqueue_turns(build_text_turn("Hi.", input_tokens=10, output_tokens=2))

    run = run_agent(
        f"def main(run):\n    run.model('Hi?')\n    {final_statement}", max_tool_calls=0
    )
    update_fields(model, input_rate=Decimal(900))

    usage_record = UsageRecord.objects.get(run_id=run.id)
    assert [(part["quantity"], Decimal(part["rate"])) for part in usage_record.parts[:2]] == [
        ("10", 3),
        ("2", 15),
    ]
    assert (
        run.credits
        == usage_record.credits
        == sum(Decimal(part["credits"]) for part in usage_record.parts)
    )
