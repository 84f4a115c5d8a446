from typing import Any

from django.core.management.base import BaseCommand

from billing.invoices import close_invoices, list_open_months
from billing.money import format_money


class Command(BaseCommand):
    help = "Issue the invoice of every month that has ended. Safe to run at any time."
    requires_system_checks = []

    def handle(self, *args: Any, **options: Any) -> None:
        issued = close_invoices()
        for invoice in issued:
            total = format_money(invoice.total, invoice.currency)
            self.stdout.write(f"{invoice}: {invoice.organization}, {invoice.month:%B %Y}, {total}")
        open_months = list_open_months()
        for month, organization_id in open_months:
            self.stdout.write(
                f"{month:%B %Y} of organization {organization_id} is waiting for a model call."
            )
        if not issued and not open_months:
            self.stdout.write("All completed months are already invoiced.")
