"""Notifications about spend thresholds and invoices."""

from functools import partial
from typing import Any

from django.conf import settings

from billing.models import Invoice, SpendNotice
from billing.money import format_money, round_money
from notifications.actions.outbox import Notification, enqueue_notifications
from notifications.models import Topic


def enqueue_threshold_notification(notice: SpendNotice, **_: Any) -> None:
    notification = Notification(
        Topic.SPEND_THRESHOLD, None, partial(_build_threshold_payload, notice)
    )
    enqueue_notifications(notice.organization_id, [notification])


def enqueue_invoice_notification(invoice: Invoice, **_: Any) -> None:
    notification = Notification(
        Topic.INVOICE_ISSUED, None, partial(_build_invoice_payload, invoice)
    )
    enqueue_notifications(invoice.organization_id, [notification])


def _build_threshold_payload(notice: SpendNotice) -> dict[str, Any]:
    return {
        "month": f"{notice.month:%Y-%m}",
        "limit": notice.limit,
        "size": notice.limit_value,
        "percent": notice.percent,
        "summary": f"{notice.organization}: {notice}",
        "url": f"{settings.PUBLIC_URL}/spend/{notice.organization_id}/",
    }


def _build_invoice_payload(invoice: Invoice) -> dict[str, Any]:
    total = format_money(invoice.total, invoice.currency)
    return {
        "invoice": str(invoice.id),
        "number": str(invoice),
        "month": f"{invoice.month:%Y-%m}",
        "total": str(round_money(invoice.total, invoice.currency)),
        "currency": invoice.currency,
        "summary": f"{invoice.organization}: {invoice}, for {invoice.month:%B %Y}, is {total}.",
        "url": f"{settings.PUBLIC_URL}/invoices/{invoice.organization_id}/{invoice.id}/",
    }
