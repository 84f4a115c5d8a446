from decimal import Decimal

from django.db import models

from accounts.models import Organization
from billing.models.plans import Prices
from common.db.constraints import AppendOnly
from common.models import Record


class PlanPriceSnapshot(Prices):
    """A snapshot of a plan's prices, effective from `starts_at` until the next snapshot."""

    organization = models.ForeignKey(Organization, models.PROTECT, related_name="+", db_index=False)
    starts_at = models.DateTimeField()
    name = models.CharField(max_length=200, help_text="The plan name.")

    class Meta:
        constraints = [AppendOnly(name="price_snapshot_append_only")]
        indexes = [
            models.Index(fields=["organization", "starts_at"], name="price_snapshot_by_time")
        ]

    def __str__(self) -> str:
        return f"{self.name} from {self.starts_at:%Y-%m-%d %H:%M}"


class Invoice(Record):
    """A monthly invoice, with a copy of every printed value. An unsaved instance is a preview."""

    organization = models.ForeignKey(Organization, models.PROTECT, related_name="+", db_index=False)
    month = models.DateField(help_text="The first day of the month, in UTC.")
    number = models.PositiveBigIntegerField(unique=True, help_text="Sequential, from 1.")
    currency = models.CharField(max_length=3)
    seller = models.TextField()
    buyer = models.TextField()
    tokens = models.PositiveBigIntegerField(help_text="Total tokens used in the month.")
    line_items = models.JSONField()
    total = models.DecimalField(max_digits=36, decimal_places=3, default=Decimal(0))

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["organization", "month"], name="invoice_month_unique"),
            AppendOnly(name="invoice_append_only"),
        ]

    def __str__(self) -> str:
        return f"INV-{self.number:06}" if self.number else "Preview"
