"""Running totals of charges, so that ceiling checks and pages need not aggregate `Charge` rows."""

from decimal import Decimal

from django.db import models

from accounts.models import Organization, Project, User
from billing.models.ledger import build_cost_field, build_credits_field, build_seconds_field
from common.models import Record


class Total(models.Model):
    organization = models.ForeignKey(Organization, models.PROTECT, related_name="+", db_index=False)
    tokens = models.PositiveBigIntegerField(default=0)
    sandbox_seconds = build_seconds_field()
    credits = build_credits_field()
    cost = build_cost_field()

    class Meta:
        abstract = True


TOTAL_NAMES = ("tokens", "sandbox_seconds", "credits", "cost")


class MonthlyTotal(Total):
    """The sum of a month's charges. Reservations, charges and invoicing serialize on its lock."""

    month = models.DateField(help_text="The first day of the month, in UTC.")
    closed = models.BooleanField(
        db_default=False, default=False, help_text="Whether it is invoiced."
    )
    replay_seconds = models.DecimalField(
        max_digits=15,
        decimal_places=3,
        default=Decimal(0),
        db_default=Decimal(0),
        help_text="Sandbox time of replays, which is free.",
    )

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["organization", "month"], name="monthly_total_unique")
        ]

    def __str__(self) -> str:
        return f"{self.month:%B %Y}"

    @property
    def limited_sandbox_seconds(self) -> Decimal:
        """The time that counts toward the plan's `max_sandbox_hours`."""
        return self.sandbox_seconds + self.replay_seconds


class DailyTotal(Total):
    day = models.DateField(help_text="In UTC.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["organization", "day"], name="daily_total_unique")
        ]

    def __str__(self) -> str:
        return self.day.isoformat()


class AgentMonthlyTotal(Total):
    """The monthly usage of one agent's finished runs, per model and attributed user."""

    month = models.DateField()
    project = models.ForeignKey(Project, models.PROTECT, related_name="+", db_index=False)
    agent_id = models.UUIDField()
    agent_name = models.CharField(max_length=200, help_text="The name at the latest run.")
    attributed_to = models.ForeignKey(User, models.PROTECT, related_name="+", db_index=False)
    model = models.CharField(max_length=220, blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["organization", "month", "project", "agent_id", "attributed_to", "model"],
                name="agent_monthly_total_unique",
            )
        ]

    def __str__(self) -> str:
        return f"{self.agent_name} in {self.month:%B %Y}"


class DescendantTotal(models.Model):
    """The tokens charged to the descendants of a run. The root's row is the lock of its tree.

    This is not a column of the run, because a charge may lock only the run that it belongs to.
    """

    run_id = models.UUIDField(unique=True)
    tokens = models.PositiveBigIntegerField(default=0)

    def __str__(self) -> str:
        return f"Descendants of run {self.run_id}"


class MonthlyLimit(models.TextChoices):
    QUOTA = "monthly_token_quota", "monthly quota of {:,} tokens"
    ALLOWANCE = "included_tokens", "plan's allowance of {:,} tokens"
    SANDBOX_HOURS = "max_sandbox_hours", "plan's {:,} sandbox hours"


class SpendNotice(Record):
    """A notice that monthly usage reached 80% or 100% of `limit`. Unique per `limit_value`."""

    organization = models.ForeignKey(Organization, models.PROTECT, related_name="+", db_index=False)
    month = models.DateField()
    limit = models.CharField(max_length=32, choices=MonthlyLimit)
    limit_value = models.PositiveBigIntegerField(help_text="The limit, in tokens or hours.")
    percent = models.PositiveSmallIntegerField()
    email_due_at = models.DateTimeField(
        null=True, blank=True, help_text="Empty after the email is sent."
    )

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["organization", "month", "limit", "limit_value", "percent"],
                name="spend_notice_unique",
            )
        ]
        indexes = [
            models.Index(
                fields=["email_due_at"],
                condition=~models.Q(email_due_at=None),
                name="spend_notice_email_due",
            )
        ]

    def __str__(self) -> str:
        return f"Usage in {self.month:%B %Y} reached {self.percent}% of {self.limit_description}."

    @property
    def limit_description(self) -> str:
        return f"the {MonthlyLimit(self.limit).label.format(self.limit_value)}"
