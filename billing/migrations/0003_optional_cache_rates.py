from decimal import Decimal
from typing import Any

import django.core.validators
from django.db import migrations, models

CACHE_RATE_NAMES = ("cached_rate", "cache_write_rate")


def clear_copied_rates(apps: Any, schema_editor: Any) -> None:
    """A cache rate equal to `input_rate` becomes null. No effective rate changes."""
    rows = apps.get_model("billing", "LanguageModel").objects
    for name in CACHE_RATE_NAMES:
        rows.filter(**{name: models.F("input_rate")}).update(**{name: None})


def copy_input_rate(apps: Any, schema_editor: Any) -> None:
    rows = apps.get_model("billing", "LanguageModel").objects
    for name in CACHE_RATE_NAMES:
        rows.filter(**{name: None}).update(**{name: models.F("input_rate")})


class Migration(migrations.Migration):
    dependencies = [("billing", "0002_independent_pauses")]

    operations = [
        migrations.AlterField(
            model_name="languagemodel",
            name="cache_write_rate",
            field=models.DecimalField(
                blank=True,
                decimal_places=6,
                help_text="Per million input tokens written to the provider's cache. While empty, it follows the input rate.",
                max_digits=14,
                null=True,
                validators=[django.core.validators.MinValueValidator(Decimal("0"))],
            ),
        ),
        migrations.AlterField(
            model_name="languagemodel",
            name="cached_rate",
            field=models.DecimalField(
                blank=True,
                decimal_places=6,
                help_text="Per million input tokens read from the provider's cache. While empty, it follows the input rate.",
                max_digits=14,
                null=True,
                validators=[django.core.validators.MinValueValidator(Decimal("0"))],
            ),
        ),
        migrations.RunPython(clear_copied_rates, copy_input_rate),
    ]
