"""Reconciles runs and their journals with the ledger."""

from django.db.models import Exists, OuterRef, Sum

from agents.models import Attempt, AttemptOutcome
from billing.comparisons import Comparison, Source
from billing.models import Charge
from billing.reconciliation import CHARGE_SUMS, check_ledger

# Excludes the steps that a fork copied, which were charged to another run.
_OWN_STEPS_SQL = """
    SELECT step.* FROM agents_step step JOIN agents_run run ON run.id = step.run_id
    WHERE step.position > coalesce(run.fork_position, -1)
"""
_RUNS_SQL = "SELECT id AS run_id, * FROM agents_run"

COMPARISONS = (
    Comparison(
        "Run {run_id}, step {position}",
        ("run_id", "position"),
        ("tokens", "credits"),
        Source("the journal", f"{_OWN_STEPS_SQL} AND (step.tokens > 0 OR step.credits <> 0)"),
        # Only the in-progress step of a running run may have a charge but no row.
        Source(
            "its charges",
            f"""
            SELECT run_id, position, {CHARGE_SUMS}
            FROM billing_charge c LEFT JOIN agents_step step USING (run_id, position)
            JOIN ({_RUNS_SQL}) run USING (run_id)
            WHERE position IS NOT NULL AND run.journal_removed_at IS NULL
                AND (step.id IS NOT NULL OR run.status <> 'running')
            GROUP BY 1, 2
            """,
        ),
    ),
    Comparison(
        "Run {run_id}",
        ("run_id",),
        ("estimated_tokens",),
        Source(
            "charges for interrupted calls",
            """
            SELECT run_id, sum(input_tokens + output_tokens) AS estimated_tokens
            FROM billing_charge WHERE interrupted GROUP BY 1
            """,
        ),
        Source(
            "the calls interrupted by a cancellation or limit",
            f"""
            SELECT run_id, sum(input_tokens + output_tokens) AS estimated_tokens
            FROM billing_charge c JOIN ({_RUNS_SQL}) run USING (run_id)
            JOIN agents_attempt attempt USING (run_id)
            LEFT JOIN agents_step step USING (run_id, position)
            WHERE c.interrupted AND run.finished_at IS NOT NULL AND run.fault <> 'platform'
                AND attempt.number = run.attempt_count AND attempt.outcome = 'ended'
                AND step.exchange IS NULL AND c.model <> ''
            GROUP BY 1
            """,
        ),
    ),
    Comparison(
        "Run {run_id}",
        ("run_id",),
        ("iterations",),
        Source("the run", f"{_RUNS_SQL} WHERE journal_removed_at IS NULL"),
        Source(
            "its journal",
            f"""
            SELECT run_id, count(*) AS iterations FROM ({_OWN_STEPS_SQL}) step
            WHERE kind = 'model' AND exchange IS NOT NULL GROUP BY 1
            """,
        ),
    ),
    Comparison(
        "Run {run_id}",
        ("organization_id", "run_id"),
        ("tokens", "credits"),
        Source("the run", _RUNS_SQL),
        Source(
            "its charges",
            f"SELECT organization_id, run_id, {CHARGE_SUMS} FROM billing_charge c GROUP BY 1, 2",
        ),
    ),
    Comparison(
        "Run {run_id}",
        ("run_id",),
        ("tokens",),
        Source("the total of its descendants", "SELECT * FROM billing_descendanttotal"),
        Source(
            "the descendants",
            """
            SELECT ancestor.id AS run_id, sum(tokens) AS tokens
            FROM agents_run, unnest(ancestor_ids) ancestor (id) GROUP BY 1
            """,
        ),
    ),
    Comparison(
        "Run {run_id}",
        ("organization_id", "run_id"),
        ("usage_records",),
        Source("the ledger", "SELECT *, 1 AS usage_records FROM billing_usagerecord"),
        Source(
            "the expected count for its status",
            """
            SELECT organization_id, id AS run_id, 1 AS usage_records FROM agents_run
            WHERE finished_at IS NOT NULL AND status <> 'skipped' AND replay_of_id IS NULL
            """,
        ),
    ),
    Comparison(
        "Run {run_id}",
        ("run_id",),
        ("reservations",),
        Source("the ledger", "SELECT run_id, 1 AS reservations FROM billing_tokenreservation"),
        Source(
            "the expected count for its status",
            """
            SELECT run_id, 1 AS reservations FROM billing_tokenreservation
            WHERE run_id IN (SELECT id FROM agents_run WHERE status = 'running')
            """,
        ),
    ),
)


def list_discrepancies() -> list[str]:
    """Return a message per discrepancy. If runs are in progress, call this in one snapshot."""
    discrepancies = [text for comparison in COMPARISONS for text in comparison.iter_differences()]
    return [*discrepancies, *check_ledger()]


def list_past_overcharges() -> list[str]:
    """Return a message per organization that release 0.1.0 charged for lost model calls.

    Those charges have no step. They cannot be corrected, because invoices are immutable.
    """
    failed_attempts = Attempt.objects.filter(
        run=OuterRef("run_id"),
        created_at__lte=OuterRef("spent_at"),
        ended_at__gte=OuterRef("spent_at"),
    ).exclude(outcome=AttemptOutcome.ENDED)
    charges = Charge.objects.filter(Exists(failed_attempts), position=None, estimated=True)
    totals = charges.values_list("organization").annotate(
        token_count=Sum("input_tokens") + Sum("output_tokens")
    )
    return [
        f"Organization {organization_id}: release 0.1.0 charged {tokens:,} tokens for lost calls."
        for organization_id, tokens in totals.order_by("organization")
    ]
