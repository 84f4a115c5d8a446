from decimal import Decimal

from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models

from billing.models.rates import build_rate_field
from common.models import Record


class SandboxProfile(Record):
    """A sandbox configuration defined by staff. An agent without a profile uses the defaults."""

    name = models.CharField(max_length=100, unique=True)
    description = models.CharField(max_length=300, blank=True)
    image = models.CharField(
        max_length=300,
        blank=True,
        validators=[
            RegexValidator(r"\A[a-zA-Z0-9][\w.:/@-]*\Z", "Enter a valid Docker image name.")
        ],
        help_text="Must exist on every worker's Docker engine. Leave empty for the default image.",
    )
    memory_mb = models.PositiveIntegerField(
        "memory (MB)",
        default=2048,
        validators=[MinValueValidator(32)],
        help_text="Includes files in writable directories.",
    )
    cpus = models.DecimalField(
        "CPUs",
        max_digits=5,
        decimal_places=2,
        default=Decimal(1),
        validators=[MinValueValidator(Decimal("0.01"))],
    )
    disk_mb = models.PositiveIntegerField(
        "disk (MB)",
        default=512,
        validators=[MinValueValidator(1)],
        help_text="Per writable directory.",
    )
    processes = models.PositiveIntegerField(
        default=256, validators=[MinValueValidator(8), MaxValueValidator(100_000)]
    )
    hour_rate = build_rate_field("Cost per hour of execution, in the installation's currency.")
    offered = models.BooleanField(
        default=True,
        help_text="If disabled, only agents that already use this profile can select it.",
    )

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name
