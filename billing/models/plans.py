from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from django.core.exceptions import ValidationError
from django.core.validators import MinValueValidator
from django.db import models

from accounts.models import Organization
from billing.models.rates import LanguageModel
from common.models import Record

MAX_DETAILS_LENGTH = 1000
POSITIVE_VALIDATORS = [MinValueValidator(1)]
NON_NEGATIVE_VALIDATORS = [MinValueValidator(Decimal(0))]


def get_lowest_limit(*limits: int | None) -> int | None:
    """Return the minimum of `limits`, where None means unlimited."""
    return min((limit for limit in limits if limit is not None), default=None)


class Prices(models.Model):
    """The plan fields that determine invoice amounts."""

    monthly_price = models.DecimalField(
        max_digits=12, decimal_places=2, default=Decimal(0), validators=NON_NEGATIVE_VALIDATORS
    )
    included_tokens = models.PositiveBigIntegerField(
        null=True, blank=True, help_text="The monthly allowance. Leave empty for no limit."
    )
    overage_rate = models.DecimalField(
        max_digits=14,
        decimal_places=6,
        null=True,
        blank=True,
        validators=NON_NEGATIVE_VALIDATORS,
        help_text="Per 1,000 tokens above the allowance. Leave empty to disallow overage.",
    )
    max_overage_tokens = models.PositiveBigIntegerField(null=True, blank=True)
    sandbox_hour_price = models.DecimalField(
        max_digits=14,
        decimal_places=6,
        null=True,
        blank=True,
        validators=NON_NEGATIVE_VALIDATORS,
        help_text="Leave empty to include sandbox time in the monthly price.",
    )
    max_sandbox_hours = models.PositiveIntegerField(null=True, blank=True, help_text="Per month.")

    class Meta:
        abstract = True

    @property
    def prices(self) -> dict[str, Decimal | int | None]:
        return {field.name: getattr(self, field.name) for field in Prices._meta.fields}

    @property
    def monthly_token_quota(self) -> int | None:
        """The plan's maximum tokens per month, including overage, or None if unlimited."""
        overage = 0 if self.overage_rate is None else self.max_overage_tokens
        if self.included_tokens is None or overage is None:
            return None
        return self.included_tokens + overage


class Plan(Record, Prices):
    name = models.CharField(max_length=200, unique=True)
    max_concurrent_runs = models.PositiveIntegerField(default=20, validators=POSITIVE_VALIDATORS)
    max_runs_per_hour = models.PositiveIntegerField(default=1000, validators=POSITIVE_VALIDATORS)
    max_tokens = models.PositiveBigIntegerField(
        default=2_000_000, validators=POSITIVE_VALIDATORS, help_text="Per run."
    )
    max_tool_calls = models.PositiveIntegerField(default=1000, help_text="Per run.")
    max_iterations = models.PositiveIntegerField(
        default=500, validators=POSITIVE_VALIDATORS, help_text="Model calls per run."
    )
    allowed_models = models.ManyToManyField(
        LanguageModel, blank=True, related_name="plans", help_text="Leave empty to allow all."
    )

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        """Reject overage settings that would have no effect."""
        errors = {}
        if self.included_tokens is None:
            for name in ("overage_rate", "max_overage_tokens"):
                if (value := getattr(self, name)) is not None:
                    errors[name] = (
                        f"{value:,} has no effect while Included tokens is empty (unlimited). "
                        "Set Included tokens, 0 to bill every token, or clear this field."
                    )
        elif self.overage_rate is None and self.max_overage_tokens is not None:
            errors["max_overage_tokens"] = (
                f"{self.max_overage_tokens:,} has no effect without an overage rate. "
                "Set Overage rate, 0 for free overage, or clear this field."
            )
        if errors:
            raise ValidationError(errors)

    def list_allowed_models(self) -> models.QuerySet[LanguageModel]:
        allowed_models = self.allowed_models.all()
        return LanguageModel.objects.filter(
            ~models.Exists(allowed_models) | models.Q(id__in=allowed_models)
        )

    def is_model_allowed(self, model: LanguageModel) -> bool:
        links = Plan.allowed_models.through.objects.filter(plan=self.id)
        allowed_ids = links.values_list("languagemodel", flat=True)
        return not allowed_ids or model.id in allowed_ids


class RunCeilings(models.Model):
    """Per-run ceilings that can only lower the inherited limits.

    A null field inherits its limit.
    """

    max_tokens = models.PositiveBigIntegerField(
        null=True, blank=True, validators=POSITIVE_VALIDATORS
    )
    max_tool_calls = models.PositiveIntegerField(null=True, blank=True)
    max_iterations = models.PositiveIntegerField(
        null=True, blank=True, validators=POSITIVE_VALIDATORS
    )

    class Meta:
        abstract = True


RUN_CEILINGS = ("max_tokens", "max_tool_calls", "max_iterations")
CEILINGS = ("monthly_token_quota", *RUN_CEILINGS)


@dataclass(frozen=True)
class SpendPause:
    by_staff: bool
    paused_at: datetime
    reason: str


class Account(RunCeilings):
    """An organization's plan, the ceilings that its owners set, and its spend pauses."""

    organization = models.OneToOneField(
        Organization, models.CASCADE, primary_key=True, related_name="account"
    )
    plan = models.ForeignKey(Plan, models.PROTECT, related_name="accounts")
    monthly_token_quota = models.PositiveBigIntegerField(null=True, blank=True)

    # The owners' pause and staff's pause are independent. Either one blocks runs.
    paused_at = models.DateTimeField(null=True, blank=True)
    pause_reason = models.CharField(max_length=500, blank=True)
    staff_paused_at = models.DateTimeField(null=True, blank=True)
    staff_pause_reason = models.CharField(max_length=500, blank=True)

    billing_details = models.TextField(
        max_length=MAX_DETAILS_LENGTH,
        blank=True,
        help_text="Printed on invoices, such as an address and a tax ID.",
    )

    def __str__(self) -> str:
        return f"{self.organization} on {self.plan}"

    @property
    def pauses(self) -> list[SpendPause]:
        """The active pauses, staff's first."""
        pauses = []
        if self.staff_paused_at:
            pauses.append(SpendPause(True, self.staff_paused_at, self.staff_pause_reason))
        if self.paused_at:
            pauses.append(SpendPause(False, self.paused_at, self.pause_reason))
        return pauses

    @property
    def primary_pause(self) -> SpendPause | None:
        """The staff pause, else the owner pause, else None.

        For outputs with a single pause field.
        """
        return next(iter(self.pauses), None)

    @property
    def is_paused(self) -> bool:
        return bool(self.pauses)

    @property
    def paused_by_staff(self) -> bool:
        return self.staff_paused_at is not None

    @property
    def quota(self) -> int | None:
        """The effective monthly token quota, or None if unlimited."""
        return get_lowest_limit(self.monthly_token_quota, self.plan.monthly_token_quota)

    def get_ceiling(self, name: str, agent: RunCeilings | None = None) -> int:
        """Return the minimum of the ceiling `name` over the plan, this account and `agent`."""
        limits = (getattr(source, name) for source in (self.plan, self, agent) if source)
        return int(min(limit for limit in limits if limit is not None))
