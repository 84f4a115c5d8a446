import io
import threading
from decimal import Decimal
from importlib import import_module
from uuid import uuid4

import pytest
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.utils import timezone

from agents.controls.reconciliation import list_discrepancies
from agents.models import Attempt, Run
from agents.runs.attempts import claim_run
from agents.runs.finalization import cancel_run
from agents.runs.forks import fork_run
from billing.charges import get_next_month, truncate_to_month
from billing.interrupted_calls import UsageEstimate
from billing.invoices import close_invoices
from billing.models import Charge, Invoice
from billing.reservations import settle_reservation
from tests.support.billing import disable_triggers, freeze_time, make_reservation, update_plan
from tests.support.domain import update_fields
from tests.support.model_server import build_error_turn, build_text_turn

TWO_CALLS = "def main(run): return [run.model('One?'), run.shell('true').stdout, run.model('Two?')]"

# Maps SQL that corrupts the records to the expected finding. {run} is the ID of a succeeded run.
CORRUPTION_CASES = {
    "UPDATE agents_step SET tokens = tokens + 1 WHERE position = 2": "Run {run}, step 2, tokens",
    "UPDATE agents_step SET credits = 1 WHERE position = 1": "Run {run}, step 1, credits",
    "DELETE FROM agents_step WHERE position = 2": "Run {run}, iterations: 2 in the run, 1 in its",
    "UPDATE billing_charge SET position = 9 WHERE position = 2": "step 9, tokens: 0 in the journal",
    "UPDATE billing_charge SET interrupted = true": "Run {run}, estimated tokens",
    "UPDATE agents_run SET tokens = 0": "Run {run}, tokens: 0 in the run",
    "DELETE FROM billing_charge WHERE position = 0": "Run {run}, step 0, tokens",
    "DELETE FROM billing_charge WHERE model = ''": "Run {run}, sandbox seconds",
    "UPDATE billing_charge SET output_rate = 16": "in its quantities at its rates",
    "UPDATE billing_charge SET cost = 1": "cost: 1.000000000000 in the charge",
    "DELETE FROM billing_usagerecord": "Run {run}, usage records: 0 in the ledger, 1 in",
    "UPDATE agents_run SET status = 'queued', finished_at = NULL": "usage records: 1 in the ledger",
    "UPDATE billing_usagerecord SET cached_tokens = 9": "cached tokens: 9 in its usage record, 0",
    "UPDATE billing_usagerecord SET parts = '[]'": "0 in that record's cost breakdown",
    "UPDATE billing_monthlytotal SET tokens = 7": "tokens: 7 in the monthly total",
    "DELETE FROM billing_dailytotal": "tokens: 0 in the daily total",
    "UPDATE billing_agentmonthlytotal SET credits = 0": "credits: 0.000000 in its monthly total",
    "UPDATE billing_invoice SET tokens = 7": "tokens: 7 in the issued invoice",
    "UPDATE billing_invoice SET total = 1": "INV-000001: its total is 1.00 USD, but its items",
    "UPDATE billing_invoice SET line_items = line_items - 1": "INV-000001: it bills subscription",
    "UPDATE billing_planpricesnapshot SET overage_rate = 2": "its month's prices and usage give",
    "DELETE FROM billing_invoice WHERE number = 1": "INV-000002: the invoice numbered 1 is missing",
    "DELETE FROM billing_invoice WHERE number = 2": "invoices: 0 in the issued invoice, 1 in",
}


def run_reconcile():
    output = io.StringIO()
    call_command("reconcile", stdout=output)
    return output.getvalue()


def test_each_discrepancy_type_is_detected_and_located(
    plan, project, connect_model, model_server, run_agent, settings
):
    settings.TAX_PERCENT = Decimal(20)
    update_plan(plan, monthly_price=Decimal(30), included_tokens=3, overage_rate=Decimal(100))
    connect_model()
    model_server.enqueue_turns(build_text_turn("a"), build_text_turn("b"))
    run = run_agent(TWO_CALLS)
    with freeze_time(str(get_next_month(get_next_month(truncate_to_month(timezone.now()))))):
        close_invoices()
    assert run_reconcile() == "The records agree (charges: 3, usage records: 1, invoices: 2).\n"
    assert [line["kind"] for line in Invoice.objects.get(number=1).line_items][1:] == [
        "overage",
        "tax",
    ]

    for corrupting_sql, expected_finding in CORRUPTION_CASES.items():
        with transaction.atomic():
            with disable_triggers() as cursor:
                cursor.execute(corrupting_sql)
            assert expected_finding.format(run=run.id) in "\n".join(list_discrepancies()), (
                corrupting_sql
            )
            transaction.set_rollback(True)

    make_reservation(project, 5, run_id=run.id)
    output = io.StringIO()
    with pytest.raises(CommandError, match="Discrepancies: 1"):
        call_command("reconcile", stdout=output)
    assert output.getvalue().startswith(f"Run {run.id}, reservations: 1 in the ledger, 0 in")


def test_records_reconcile_after_retries_forks_replays_cancels_and_skips(
    plan,
    connect_model,
    model_server,
    run_agent,
    submit_job,
    execute_due_runs,
    execute_in_background,
    execute_replay,
    answer_interrupt,
    actor,
):
    connect_model()
    retryable_failure = build_error_turn(500, retry_after=0)
    model_server.enqueue_turns(
        build_text_turn("a b c", drop_after=1),
        build_text_turn("a"),
        retryable_failure,
        build_text_turn("b"),
        build_text_turn("c"),
    )
    run = run_agent(TWO_CALLS)
    fork = execute_due_runs(fork_run(run, 1, actor=actor).run)
    assert (run.status, fork.result[2], execute_replay(run).matched) == ("succeeded", "c", True)

    model_server.enqueue_turns(build_text_turn("a b c", drop_after=1), build_error_turn(400))
    assert run_agent(TWO_CALLS).status == "failed"
    model_server.enqueue_turns(build_text_turn("a"), build_text_turn("b"))
    waiting_run = run_agent(
        "def main(run): run.model('One?'); run.confirm('On?'); run.model('Two?')"
    )
    assert "agree" in run_reconcile()
    answer_interrupt(waiting_run)
    assert execute_due_runs(waiting_run).status == "succeeded"

    model_server.enqueue_turns(build_text_turn("a"), build_text_turn("b c", stall_after=1))
    canceled = submit_job(run.agent)
    with execute_in_background():
        model_server.wait_until(lambda: model_server.stalled_count == 1)
        assert "agree" in run_reconcile()
        cancel_run(canceled, actor=actor)
    update_fields(plan, max_runs_per_hour=1)
    assert submit_job(run.agent).status == "skipped"

    assert "usage records: 5" in run_reconcile()


def test_records_reconcile_while_runs_are_being_charged(
    connect_model, model_server, make_agent, submit_job, execute_in_background
):
    connect_model()
    stop_event = threading.Event()
    model_server.respond = lambda _: build_text_turn("stop" if stop_event.is_set() else "go")
    agent = make_agent("def main(run):\n    while run.model('On?') == 'go': pass")
    for _ in range(3):
        submit_job(agent)

    with execute_in_background(3):
        reports = set()
        try:
            while len(reports) < 8 and Run.objects.filter(finished_at=None).exists():
                reports.add(run_reconcile())
        finally:
            stop_event.set()

    assert len(reports) == 8, "Each report must cover a different number of charges."


def test_reservation_charged_for_lost_call_is_reported(
    transactional_db, agent, project, submit_job
):
    run = submit_job(agent)
    claim_run(uuid4(), "")
    # Release 0.1.0 gave the charge a position, but wrote no step.
    settle_reservation(make_reservation(project, 100, 500, run_id=run.id), UsageEstimate(100, 500))
    Charge.objects.update(position=0)
    Attempt.objects.update(ended_at=timezone.now(), outcome="lost")
    update_fields(
        run,
        status="queued",
        fencing_token_hash="",
        tokens=600,
        credits=Charge.objects.get().credits,
    )

    assert f"Run {run.id}, step 0, tokens: 0 in the journal, 600 in its charges." in (
        list_discrepancies()
    )
    migration = import_module("agents.migrations.0006_charges_without_steps")
    connection.cursor().execute(migration.CLEAR_POSITIONS)
    assert "release 0.1.0 charged 600 tokens for lost calls.\nThe records agree" in run_reconcile()
