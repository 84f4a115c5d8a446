"""CSV export of usage records and invoices."""

from collections.abc import Iterator
from decimal import Decimal

from django.db.models import QuerySet

from billing.models import Invoice, UsageRecord
from billing.models.ledger import AMOUNT_NAMES
from billing.money import round_money
from common.db.batches import iterate_rows_newest_first
from common.spreadsheets import write_csv

USAGE_COLUMNS = {
    "ended_at": "created_at",
    "run": "run_id",
    "organization": "organization__name",
    "project": "project__name",
    "agent": "agent_name",
    "agent_id": "agent_id",
    "attributed_to": "attributed_to__email",
    "model": "model",
    **{name: name for name in (*AMOUNT_NAMES, "estimated")},
}
INVOICE_COLUMNS = (
    *("invoice", "month", "issued_at", "organization", "currency", "invoice_total"),
    *("kind", "description", "quantity", "unit", "unit_price", "per", "amount"),
)


def export_usage(records: QuerySet[UsageRecord]) -> Iterator[bytes]:
    return write_csv(
        list(USAGE_COLUMNS), iterate_rows_newest_first(records, *USAGE_COLUMNS.values())
    )


def export_invoices(invoices: QuerySet[Invoice]) -> Iterator[bytes]:
    """Return CSV chunks with one row per invoice item, ordered by invoice number."""
    rows = (
        [
            str(invoice),
            invoice.month,
            invoice.created_at,
            invoice.buyer.partition("\n")[0],
            invoice.currency,
            round_money(invoice.total, invoice.currency),
            item["kind"],
            item["description"],
            Decimal(item["quantity"]),
            item["unit"],
            Decimal(item["unit_price"]),
            item["per"],
            Decimal(item["amount"]),
        ]
        for invoice in invoices.order_by("number")
        for item in invoice.line_items
    )
    return write_csv(INVOICE_COLUMNS, rows)
