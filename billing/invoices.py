"""Invoice creation for ended months, and invoice previews for open months."""

from datetime import date
from uuid import UUID

from django.conf import settings
from django.db import connection, transaction
from django.db.models import Max, Min, OuterRef, Subquery
from django.utils import timezone

from accounts.models import Organization
from audit.actors import SYSTEM, Actor
from audit.trail import record_entry
from billing.charges import get_monthly_total, get_next_month, lock_monthly_total, truncate_to_month
from billing.models import Account, Invoice, MonthlyTotal, PlanPriceSnapshot
from billing.money import round_money
from billing.price_snapshots import record_price_snapshot
from billing.pricing import build_month_items, build_tax_item, sum_item_amounts
from billing.reservations import sum_reserved_tokens
from billing.signals import invoice_issued


def get_invoice_or_preview(organization: Organization, month: date) -> Invoice:
    """Return the issued invoice for `month`, or an unsaved preview if there is none."""
    issued = Invoice.objects.filter(organization=organization, month=month).first()
    return issued or _build_invoice(organization, get_monthly_total(organization.id, month))


def close_invoices(*, actor: Actor = SYSTEM) -> list[Invoice]:
    """Issue an invoice for every ended month, oldest first, and return the new invoices.

    A month with an open reservation is deferred, as are the organization's later months.
    """
    # Record plan changes that bypassed the actions, such as those made in a shell or in SQL.
    for organization_id in Account.objects.values_list("pk", flat=True):
        record_price_snapshot(organization_id)

    issued, deferred_organization_ids = [], set()
    for month, organization_id in sorted(list_open_months()):
        if organization_id in deferred_organization_ids:
            continue
        with transaction.atomic():
            total = lock_monthly_total(organization_id, month)
            if sum_reserved_tokens(organization_id, month):
                deferred_organization_ids.add(organization_id)
            elif not total.closed:
                issued.append(_issue_invoice(total, actor))
    return issued


def list_open_months() -> list[tuple[date, UUID]]:
    """Return `(month, organization_id)` for each ended month that has no invoice."""
    invoiced = Invoice.objects.filter(organization=OuterRef("organization")).order_by("-month")
    histories = PlanPriceSnapshot.objects.values("organization").annotate(
        first_starts_at=Min("starts_at"), invoiced=Subquery(invoiced.values("month")[:1])
    )
    months, current_month = [], truncate_to_month(timezone.now())
    for organization_id, first_starts_at, last_invoiced_month in histories.values_list(
        "organization", "first_starts_at", "invoiced"
    ):
        month = (
            get_next_month(last_invoiced_month)
            if last_invoiced_month
            else truncate_to_month(first_starts_at)
        )
        while month < current_month:
            months.append((month, organization_id))
            month = get_next_month(month)
    return months


def _build_invoice(organization: Organization, total: MonthlyTotal) -> Invoice:
    currency = settings.CURRENCY
    items = build_month_items(total, currency)
    if settings.TAX_PERCENT:
        items.append(build_tax_item(items, settings.TAX_NAME, settings.TAX_PERCENT, currency))
    details = Account.objects.filter(pk=organization.id).values_list("billing_details", flat=True)
    return Invoice(
        organization=organization,
        month=total.month,
        currency=currency,
        seller=settings.SELLER,
        buyer="\n".join([organization.name, *filter(None, details)]),
        tokens=total.tokens,
        line_items=items,
        total=round_money(sum_item_amounts(items), currency),
    )


def _issue_invoice(total: MonthlyTotal, actor: Actor) -> Invoice:
    invoice = _build_invoice(total.organization, total)
    invoice.number = _allocate_invoice_number()
    invoice.save(force_insert=True)
    total.closed = True
    total.save(update_fields=["closed"])
    invoice_issued.send(Invoice, invoice=invoice)
    record_entry(
        invoice.organization_id,
        "invoice.issued",
        actor=actor,
        invoice=invoice.id,
        number=str(invoice),
        month=invoice.month,
        total=invoice.total,
        currency=invoice.currency,
    )
    return invoice


def _allocate_invoice_number() -> int:
    """Return the next invoice number, under an advisory lock.

    A database sequence would leave a gap after every rollback.
    """
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended('invoice number', 0))")
    return int(Invoice.objects.aggregate(last=Max("number", default=0))["last"]) + 1
