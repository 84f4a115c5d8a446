"""Monthly quota enforcement with real workers under contention, failures and crashes."""

import threading

from django.core.management import call_command

from agents.models import Attempt, Run
from agents.runs.attempts import wake_idle_workers
from agents.runs.finalization import cancel_run
from billing.accounts import set_ceilings
from billing.models import TokenReservation, UsageRecord
from tests.support.model_server import build_error_turn, build_text_turn
from tests.support.waiting import wait_for

MODEL_CALL_PROGRAM = "def main(run): return run.model('Go on.')"


def wait_for_runs_to_finish():
    wait_for(lambda: not Run.objects.filter(finished_at=None).exists(), 120, interval=0.1)


def test_twenty_runs_on_two_workers_share_quota_of_three_calls(
    start_process,
    sandbox_image,
    organization,
    actor,
    connect_model,
    model_server,
    make_agent,
    submit_job,
):
    quota, response_gate = 3900, threading.Event()
    connect_model(max_output_tokens=1000)
    set_ceilings(organization, {"monthly_token_quota": quota}, actor=actor)
    model_server.respond = lambda _: build_text_turn(" word" * 1000, gate=response_gate)
    for _ in range(2):
        start_process("worker", CORRAL_WORKER_THREADS=12, CORRAL_POOL_SIZE=0)

    agent = make_agent(MODEL_CALL_PROGRAM)
    for _ in range(20):
        submit_job(agent)
    active_attempts = Attempt.objects.exclude(sandbox_started_at=None)
    wait_for(lambda: wake_idle_workers() or active_attempts.count() == 20, 120, interval=0.5)
    model_server.wait_until(lambda: model_server.stalled_count == 3)
    assert Attempt.objects.values("worker_id").distinct().count() == 2
    assert not Run.objects.exclude(status="running").exists(), "Runs must wait for reserved tokens."
    response_gate.set()
    wait_for_runs_to_finish()

    assert quota * 0.9 < model_server.tokens_served <= quota
    assert Run.objects.filter(status="succeeded").count() == 3
    assert Run.objects.filter(status="halted", cause="monthly_token_quota").count() == 17
    assert submit_job(agent).status == "skipped"
    call_command("reconcile")


def test_every_call_outcome_releases_reservation_and_next_run_starts(
    start_worker,
    services,
    api,
    organization,
    actor,
    connect_model,
    model_server,
    make_agent,
    submit_job,
):
    quota, blocking_response = 50_000, build_text_turn(" word" * 20, stall_after=10)
    connect_model()
    set_ceilings(organization, {"monthly_token_quota": quota}, actor=actor)
    worker = start_worker()

    def start_blocked_run(*next_responses, **definition):
        model_server.wait_until(lambda: model_server.stalled_count == 0)
        model_server.enqueue_turns(blocking_response, *next_responses)
        run = submit_job(make_agent(MODEL_CALL_PROGRAM, **definition))
        model_server.wait_until(lambda: model_server.stalled_count == 1)
        return run

    model_server.respond = lambda _: build_error_turn(500, retry_after=0)
    submit_job(make_agent(MODEL_CALL_PROGRAM))
    wait_for_runs_to_finish()

    start_blocked_run(time_limit_seconds=3)
    wait_for_runs_to_finish()

    cancel_run(start_blocked_run(), actor=actor)

    start_blocked_run(build_text_turn("Recovered."))
    worker.kill()
    services.restart_redis()
    start_worker()
    wait_for_runs_to_finish()

    model_server.enqueue_turns(build_text_turn("Next."))
    submit_job(make_agent(MODEL_CALL_PROGRAM))
    wait_for_runs_to_finish()

    statuses = list(Run.objects.order_by("created_at").values_list("status", flat=True))
    assert statuses == ["failed", "timed_out", "canceled", "succeeded", "succeeded"]
    assert not TokenReservation.objects.exists()
    billed_tokens = sum(usage_record.tokens for usage_record in UsageRecord.objects.all())
    spend = api.get(f"organizations/{organization.id}/spend/").json()
    assert (spend["used_tokens"], spend["remaining_tokens"]) == (
        billed_tokens,
        quota - billed_tokens,
    )
    call_command("reconcile")
