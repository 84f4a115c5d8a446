from decimal import Decimal

from django.core.validators import MinValueValidator
from django.db import models

from common.models import Record


def build_rate_field(help_text: str = "") -> models.DecimalField[Decimal, Decimal]:
    return models.DecimalField(
        max_digits=14,
        decimal_places=6,
        default=Decimal(0),
        validators=[MinValueValidator(Decimal(0))],
        help_text=help_text,
    )


def build_cache_rate_field(operation: str) -> models.DecimalField[Decimal | None, Decimal | None]:
    return models.DecimalField(
        max_digits=14,
        decimal_places=6,
        null=True,
        blank=True,
        validators=[MinValueValidator(Decimal(0))],
        help_text=f"Per million input tokens {operation} the provider's cache. "
        "Leave empty to use the input rate.",
    )


class TokenRates(models.Model):
    """Prices per million tokens, in the installation's currency."""

    input_rate = build_rate_field("Per million input tokens.")
    cached_rate = build_rate_field("Per million input tokens read from the provider's cache.")
    cache_write_rate = build_rate_field("Per million input tokens written to the provider's cache.")
    output_rate = build_rate_field("Per million output tokens.")

    class Meta:
        abstract = True

    @property
    def rates(self) -> dict[str, Decimal]:
        """The effective rates. A null cache rate resolves to `input_rate`."""
        return {
            name: self.input_rate if rate is None else rate
            for name, rate in self.stored_rates.items()
        }

    @property
    def stored_rates(self) -> dict[str, Decimal | None]:
        return {name: getattr(self, name) for name in RATE_NAMES}


CACHE_RATE_NAMES = ("cached_rate", "cache_write_rate")
RATE_NAMES = ("input_rate", *CACHE_RATE_NAMES, "output_rate")


class Provider(models.TextChoices):
    ANTHROPIC = "anthropic", "Anthropic"
    OPENAI = "openai", "OpenAI"
    COMPATIBLE = "compatible", "OpenAI-compatible server"


class LanguageModel(Record, TokenRates):
    """A model available to agents. Its URL and credentials are visible only to staff."""

    provider = models.CharField(max_length=16, choices=Provider)
    name = models.CharField(max_length=200, help_text="The provider's name for the model.")
    url = models.CharField(
        "URL", max_length=500, blank=True, help_text="Leave empty for the provider's default URL."
    )
    encrypted_key = models.TextField(blank=True, editable=False)
    is_default = models.BooleanField(
        "default", default=False, help_text="Used by agents that specify no model."
    )
    context_tokens = models.PositiveIntegerField(
        null=True, blank=True, help_text="The context window size, if known."
    )
    cached_rate = build_cache_rate_field("read from")  # type: ignore[assignment]
    cache_write_rate = build_cache_rate_field("written to")  # type: ignore[assignment]
    max_output_tokens = models.PositiveIntegerField(
        default=8192, validators=[MinValueValidator(16)], help_text="Output limit per call."
    )

    class Meta:
        verbose_name = "model"
        ordering = ["provider", "name"]
        constraints = [
            models.UniqueConstraint(fields=["provider", "name"], name="language_model_name_unique"),
            models.UniqueConstraint(
                fields=["is_default"],
                condition=models.Q(is_default=True),
                name="language_model_default_unique",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}"
