from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import connection, transaction

from agents.controls.reconciliation import list_discrepancies, list_past_overcharges
from billing.models import Charge, Invoice, UsageRecord


class Command(BaseCommand):
    help = "Check that journals, charges, usage records, totals and invoices agree (read-only)."
    requires_system_checks = []

    @transaction.atomic
    def handle(self, *args: Any, **options: Any) -> None:
        with connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        for overcharge in list_past_overcharges():
            self.stdout.write(overcharge)
        if discrepancies := list_discrepancies():
            self.stdout.write("\n".join(discrepancies))
            raise CommandError(f"The records disagree. Discrepancies: {len(discrepancies):,}.")
        counts = (
            f"{model._meta.verbose_name_plural}: {model.objects.count():,}"
            for model in (Charge, UsageRecord, Invoice)
        )
        self.stdout.write(f"The records agree ({', '.join(counts)}).")
