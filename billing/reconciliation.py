"""Consistency checks across charges, usage records, totals and invoices."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from billing.charges import get_monthly_total
from billing.comparisons import Comparison, Source
from billing.models import Invoice
from billing.models.ledger import AMOUNT_NAMES
from billing.models.totals import TOTAL_NAMES
from billing.money import format_money
from billing.pricing import TAX, build_month_items, build_tax_item, sum_item_amounts

CHARGE_SUMS = """
    sum(c.input_tokens + c.output_tokens) AS tokens,
    sum(c.sandbox_seconds) AS sandbox_seconds, sum(c.credits) AS credits, sum(c.cost) AS cost
"""
"""Aggregates over the charge table alias `c`, with the column names in `TOTAL_NAMES`."""
_DAY_SQL = "(c.spent_at AT TIME ZONE 'UTC')::date"
_MONTH_SQL = "date_trunc('month', c.spent_at AT TIME ZONE 'UTC')::date"
_PERIOD_SUMS_SQL = f"{CHARGE_SUMS} FROM billing_charge c GROUP BY 1, 2"
_MONTH_SUBJECT = "Organization {organization_id} in {month:%B %Y}"

COMPARISONS = (
    Comparison(
        "Run {run_id}, charge {id}",
        ("run_id", "id"),
        ("credits", "cost"),
        Source("the charge", "SELECT * FROM billing_charge"),
        Source(
            "its quantities at its rates",
            """
            SELECT run_id, id, credits * credit_value AS cost, round((
                ((input_tokens - cached_tokens - cache_write_tokens) * input_rate
                    + cached_tokens * cached_rate + cache_write_tokens * cache_write_rate
                    + output_tokens * output_rate) / 1000000
                + sandbox_seconds * sandbox_rate / 3600
            )::numeric(60, 20) / nullif(credit_value, 0), 6) AS credits
            FROM billing_charge
            """,
        ),
        # A charge rounds each component separately, whereas this query rounds their sum.
        tolerance=Decimal("0.000003"),
    ),
    Comparison(
        "Run {run_id}",
        ("organization_id", "run_id"),
        AMOUNT_NAMES,
        Source("its usage record", "SELECT * FROM billing_usagerecord"),
        Source(
            "its charges",
            f"""
            SELECT organization_id, run_id, {", ".join(f"sum({n}) AS {n}" for n in AMOUNT_NAMES)}
            FROM billing_charge WHERE run_id IN (SELECT run_id FROM billing_usagerecord)
            GROUP BY 1, 2
            """,
        ),
    ),
    Comparison(
        "Run {run_id}",
        ("run_id",),
        ("credits",),
        Source("its usage record", "SELECT * FROM billing_usagerecord"),
        Source(
            "that record's cost breakdown",
            """
            SELECT run_id, sum((part ->> 'credits')::numeric) AS credits
            FROM billing_usagerecord, jsonb_array_elements(parts) part GROUP BY 1
            """,
        ),
    ),
    Comparison(
        _MONTH_SUBJECT,
        ("organization_id", "month"),
        TOTAL_NAMES,
        Source("the monthly total", "SELECT * FROM billing_monthlytotal"),
        Source(
            "the charges",
            f"SELECT organization_id, {_MONTH_SQL} AS month, {_PERIOD_SUMS_SQL}",
        ),
    ),
    Comparison(
        "Organization {organization_id} on {day}",
        ("organization_id", "day"),
        TOTAL_NAMES,
        Source("the daily total", "SELECT * FROM billing_dailytotal"),
        Source(
            "the charges",
            f"SELECT organization_id, {_DAY_SQL} AS day, {_PERIOD_SUMS_SQL}",
        ),
    ),
    Comparison(
        "Agent {agent_id} in {month:%B %Y}",
        ("organization_id", "project_id", "agent_id", "attributed_to_id", "model", "month"),
        TOTAL_NAMES,
        Source("its monthly total", "SELECT * FROM billing_agentmonthlytotal"),
        Source(
            "the charges of its finished runs",
            f"""
            SELECT c.organization_id, project_id, agent_id, attributed_to_id, line.model,
                {_MONTH_SQL} AS month, {CHARGE_SUMS}
            FROM billing_charge c JOIN billing_usagerecord line USING (run_id)
            GROUP BY 1, 2, 3, 4, 5, 6
            """,
        ),
    ),
    Comparison(
        _MONTH_SUBJECT,
        ("organization_id", "month"),
        ("invoices", "tokens"),
        Source("the issued invoice", "SELECT *, 1 AS invoices FROM billing_invoice"),
        Source(
            "the closed month", "SELECT *, 1 AS invoices FROM billing_monthlytotal WHERE closed"
        ),
    ),
)


def check_ledger() -> Iterator[str]:
    """Yield a message per inconsistency. While runs are active, call within one snapshot."""
    for comparison in COMPARISONS:
        yield from comparison.iter_differences()
    previous_number = 0
    for invoice in Invoice.objects.order_by("number"):
        if invoice.number != previous_number + 1:
            yield f"{invoice}: the invoice numbered {invoice.number - 1} is missing."
        previous_number = invoice.number
        yield from _check_invoice(invoice)


def _check_invoice(invoice: Invoice) -> Iterator[str]:
    currency, item_sum = invoice.currency, sum_item_amounts(invoice.line_items)
    if invoice.total != item_sum:
        total, formatted_item_sum = (
            format_money(amount, currency) for amount in (invoice.total, item_sum)
        )
        yield f"{invoice}: its total is {total}, but its items sum to {formatted_item_sum}."

    expected_items = build_month_items(
        get_monthly_total(invoice.organization_id, invoice.month), currency
    )
    if tax_item := next((item for item in invoice.line_items if item["kind"] == TAX), None):
        expected_items.append(
            build_tax_item(
                expected_items, tax_item["description"], Decimal(tax_item["unit_price"]), currency
            )
        )
    if _format_item_amounts(invoice.line_items) != _format_item_amounts(expected_items):
        yield (
            f"{invoice}: it bills {_format_item_amounts(invoice.line_items)}, "
            f"but its month's prices and usage give {_format_item_amounts(expected_items)}."
        )


def _format_item_amounts(items: Sequence[dict[str, Any]]) -> str:
    """Format the amounts of `items`, omitting descriptions, which may change between releases."""
    template = "{kind} {amount} ({quantity} at {unit_price} per {per})"
    return ", ".join(template.format(**item) for item in items) or "nothing"
