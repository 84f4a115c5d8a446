from decimal import Decimal

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.utils import timezone

from accounts.models import Organization, Project, User
from billing.models.rates import TokenRates, build_rate_field
from common.db.constraints import AppendOnly
from common.models import Record


def build_credits_field() -> models.DecimalField[Decimal, Decimal]:
    return models.DecimalField(max_digits=20, decimal_places=6, default=Decimal(0))


def build_cost_field() -> models.DecimalField[Decimal, Decimal]:
    help_text = "The credits in currency, at the credit value when they were spent."
    return models.DecimalField(
        max_digits=32, decimal_places=12, default=Decimal(0), help_text=help_text
    )


def build_seconds_field() -> models.DecimalField[Decimal, Decimal]:
    return models.DecimalField(max_digits=15, decimal_places=3, default=Decimal(0))


class Amounts(models.Model):
    """Token counts, sandbox time and their cost in credits."""

    input_tokens = models.PositiveBigIntegerField(default=0, help_text="Includes cached tokens.")
    cached_tokens = models.PositiveBigIntegerField(default=0)
    cache_write_tokens = models.PositiveBigIntegerField(default=0)
    output_tokens = models.PositiveBigIntegerField(default=0)
    excess_tokens = models.PositiveBigIntegerField(
        default=0, help_text="Tokens above the requested limit. Never billed."
    )
    sandbox_seconds = build_seconds_field()
    credits = build_credits_field()
    estimated = models.BooleanField(default=False)

    class Meta:
        abstract = True

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


AMOUNT_NAMES = (
    "input_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "output_tokens",
    "excess_tokens",
    "sandbox_seconds",
    "credits",
)


class TokenReservation(TokenRates):
    """A token reservation: an in-flight model call's maximum usage, counted against ceilings."""

    organization = models.ForeignKey(Organization, models.PROTECT, related_name="+")
    run_id = models.UUIDField()
    call_path = models.CharField(
        max_length=200,
        blank=True,
        default="",
        db_default="",
        help_text="Identifies the call within its run.",
    )
    ancestor_ids = ArrayField(
        models.UUIDField(),
        blank=True,
        default=list,
        db_default=[],
        help_text="The other runs whose ceilings count these tokens, root first.",
    )
    created_at = models.DateTimeField(default=timezone.now)
    model = models.CharField(max_length=220)
    input_tokens = models.PositiveBigIntegerField()
    output_tokens = models.PositiveBigIntegerField()
    remaining_run_tokens = models.PositiveBigIntegerField(
        help_text="Tokens left under the run's ceiling."
    )
    estimated_input_tokens = models.PositiveBigIntegerField()
    streamed_tokens = models.PositiveBigIntegerField(
        default=0, help_text="Estimated output so far."
    )

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["run_id", "call_path"], name="reservation_call_unique")
        ]

    def __str__(self) -> str:
        return f"{self.tokens:,} tokens for run {self.run_id}"

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Charge(Amounts, TokenRates):
    """The cost of one model call or one attempt's sandbox time, with a snapshot of the rates."""

    organization = models.ForeignKey(Organization, models.PROTECT, related_name="+", db_index=False)
    run_id = models.UUIDField(db_index=True)
    call_path = models.CharField(
        max_length=200,
        blank=True,
        default="",
        db_default="",
        help_text="Identifies the call within its run.",
    )
    position = models.PositiveIntegerField(
        null=True, blank=True, help_text="Position of its step, once that is journaled."
    )
    interrupted = models.BooleanField(
        default=False, db_default=False, help_text="Whether the run ended during the call."
    )
    spent_at = models.DateTimeField()
    model = models.CharField(max_length=220, blank=True, help_text="Empty for sandbox time.")
    sandbox_rate = build_rate_field("Per hour.")
    credit_value = build_rate_field()
    cost = build_cost_field()

    class Meta:
        indexes = [models.Index(fields=["organization", "spent_at"], name="charge_by_time")]

    def __str__(self) -> str:
        return f"{self.credits} credits for run {self.run_id}"


class LostCall(Record):
    """The platform's cost for a model call whose reply no run received. It is never billed."""

    class Cause(models.TextChoices):
        WORKER_FAILURE = "worker_failure", "Worker failure"
        WORKER_SHUTDOWN = "worker_shutdown", "Worker shutdown"
        BROKEN_STREAM = "broken_stream", "Provider stream interrupted"

    organization = models.ForeignKey(Organization, models.PROTECT, related_name="+", db_index=False)
    run_id = models.UUIDField(db_index=True)
    call_path = models.CharField(
        max_length=200,
        blank=True,
        default="",
        db_default="",
        help_text="Identifies the call within its run.",
    )
    model = models.CharField(max_length=220)
    cause = models.CharField(max_length=16, choices=Cause)
    input_tokens = models.PositiveBigIntegerField(help_text="Estimated.")
    output_tokens = models.PositiveBigIntegerField(help_text="Estimated from streamed output.")
    cost = models.DecimalField(max_digits=32, decimal_places=12, help_text="In currency.")

    class Meta:
        indexes = [
            models.Index(fields=["organization", "-created_at"], name="lost_call_by_organization"),
            models.Index(fields=["-created_at"], name="lost_call_by_time"),
        ]

    def __str__(self) -> str:
        return f"{self.tokens:,} tokens lost by run {self.run_id}"

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class UsageRecord(Record, Amounts):
    """The usage record of one run: the sum of its charges, inserted once when the run ends."""

    organization = models.ForeignKey(Organization, models.PROTECT, related_name="+", db_index=False)
    project = models.ForeignKey(Project, models.PROTECT, related_name="+", db_index=False)
    run_id = models.UUIDField(unique=True)
    agent_id = models.UUIDField()
    agent_name = models.CharField(max_length=200)
    attributed_to = models.ForeignKey(User, models.PROTECT, related_name="+", db_index=False)
    model = models.CharField(max_length=220, blank=True)
    parts = models.JSONField(help_text="Cost breakdown: each quantity, rate and credit amount.")

    class Meta:
        constraints = [AppendOnly(name="usage_record_append_only")]
        indexes = [
            models.Index(fields=["agent_id", "-created_at"], name="usage_by_agent"),
            models.Index(fields=["project", "-created_at"], name="usage_by_project"),
            models.Index(fields=["attributed_to", "-created_at"], name="usage_by_user"),
            models.Index(fields=["organization", "-created_at"], name="usage_by_organization"),
            models.Index(fields=["-created_at"], name="usage_by_time"),
            models.Index(fields=["organization", "model", "-created_at"], name="usage_by_model"),
            models.Index(
                fields=["organization", "-created_at"],
                condition=models.Q(estimated=True),
                name="usage_estimated",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.credits} credits for run {self.run_id}"
