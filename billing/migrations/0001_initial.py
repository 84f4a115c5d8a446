import uuid
from decimal import Decimal

import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import common.db.constraints


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Hold",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "input_rate",
                    models.DecimalField(
                        decimal_places=6,
                        default=Decimal("0"),
                        help_text="Per million input tokens.",
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "cached_rate",
                    models.DecimalField(
                        decimal_places=6,
                        default=Decimal("0"),
                        help_text="Per million input tokens read from the provider's cache.",
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "cache_write_rate",
                    models.DecimalField(
                        decimal_places=6,
                        default=Decimal("0"),
                        help_text="Per million input tokens written to the provider's cache.",
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "output_rate",
                    models.DecimalField(
                        decimal_places=6,
                        default=Decimal("0"),
                        help_text="Per million output tokens.",
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                ("run_id", models.UUIDField(unique=True)),
                (
                    "position",
                    models.PositiveIntegerField(blank=True, help_text="Of its step.", null=True),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("model", models.CharField(max_length=220)),
                ("input_tokens", models.PositiveBigIntegerField()),
                ("output_tokens", models.PositiveBigIntegerField()),
                (
                    "run_room",
                    models.PositiveBigIntegerField(
                        help_text="What was left under the run's ceiling."
                    ),
                ),
                ("likely_input_tokens", models.PositiveBigIntegerField()),
                (
                    "streamed_tokens",
                    models.PositiveBigIntegerField(default=0, help_text="About how many, so far."),
                ),
                (
                    "organization",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="accounts.organization",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="LanguageModel",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, editable=False),
                ),
                (
                    "input_rate",
                    models.DecimalField(
                        decimal_places=6,
                        default=Decimal("0"),
                        help_text="Per million input tokens.",
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "cached_rate",
                    models.DecimalField(
                        decimal_places=6,
                        default=Decimal("0"),
                        help_text="Per million input tokens read from the provider's cache.",
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "cache_write_rate",
                    models.DecimalField(
                        decimal_places=6,
                        default=Decimal("0"),
                        help_text="Per million input tokens written to the provider's cache.",
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "output_rate",
                    models.DecimalField(
                        decimal_places=6,
                        default=Decimal("0"),
                        help_text="Per million output tokens.",
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "provider",
                    models.CharField(
                        choices=[
                            ("anthropic", "Anthropic"),
                            ("openai", "OpenAI"),
                            ("compatible", "OpenAI-compatible server"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        help_text="The provider's name for the model.", max_length=200
                    ),
                ),
                (
                    "url",
                    models.CharField(
                        blank=True,
                        help_text="Leave empty for the provider's own address.",
                        max_length=500,
                        verbose_name="URL",
                    ),
                ),
                ("encrypted_key", models.TextField(blank=True, editable=False)),
                (
                    "is_default",
                    models.BooleanField(
                        default=False,
                        help_text="Used by agents that name no model.",
                        verbose_name="default",
                    ),
                ),
                (
                    "context_tokens",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="The most that a conversation can hold, if known.",
                        null=True,
                    ),
                ),
                (
                    "max_output_tokens",
                    models.PositiveIntegerField(
                        default=8192,
                        help_text="The longest reply to ask for.",
                        validators=[django.core.validators.MinValueValidator(16)],
                    ),
                ),
            ],
            options={
                "verbose_name": "model",
                "ordering": ["provider", "name"],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("provider", "name"), name="models_are_named_once"
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("is_default", True)),
                        fields=("is_default",),
                        name="one_default_model",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Plan",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, editable=False),
                ),
                (
                    "monthly_price",
                    models.DecimalField(
                        decimal_places=2,
                        default=Decimal("0"),
                        max_digits=12,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "included_tokens",
                    models.PositiveBigIntegerField(
                        blank=True,
                        help_text="The monthly allowance. Leave empty for no limit.",
                        null=True,
                    ),
                ),
                (
                    "overage_rate",
                    models.DecimalField(
                        blank=True,
                        decimal_places=6,
                        help_text="Per 1,000 tokens past the allowance. Leave empty to stop at the allowance.",
                        max_digits=14,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                ("max_overage_tokens", models.PositiveBigIntegerField(blank=True, null=True)),
                (
                    "sandbox_hour_price",
                    models.DecimalField(
                        blank=True,
                        decimal_places=6,
                        help_text="Leave empty to include sandbox time in the monthly price.",
                        max_digits=14,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "max_sandbox_hours",
                    models.PositiveIntegerField(blank=True, help_text="Per month.", null=True),
                ),
                ("name", models.CharField(max_length=200, unique=True)),
                (
                    "max_concurrent_runs",
                    models.PositiveIntegerField(
                        default=20, validators=[django.core.validators.MinValueValidator(1)]
                    ),
                ),
                (
                    "max_runs_per_hour",
                    models.PositiveIntegerField(
                        default=1000, validators=[django.core.validators.MinValueValidator(1)]
                    ),
                ),
                (
                    "max_tokens",
                    models.PositiveBigIntegerField(
                        default=2000000,
                        help_text="Per run.",
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                ("max_tool_calls", models.PositiveIntegerField(default=1000, help_text="Per run.")),
                (
                    "max_iterations",
                    models.PositiveIntegerField(
                        default=500,
                        help_text="Model calls per run.",
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                (
                    "allowed_models",
                    models.ManyToManyField(
                        blank=True,
                        help_text="Choose none to allow all.",
                        related_name="plans",
                        to="billing.languagemodel",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Account",
            fields=[
                (
                    "max_tokens",
                    models.PositiveBigIntegerField(
                        blank=True,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                ("max_tool_calls", models.PositiveIntegerField(blank=True, null=True)),
                (
                    "max_iterations",
                    models.PositiveIntegerField(
                        blank=True,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                (
                    "organization",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="account",
                        serialize=False,
                        to="accounts.organization",
                    ),
                ),
                ("monthly_token_quota", models.PositiveBigIntegerField(blank=True, null=True)),
                ("paused_at", models.DateTimeField(blank=True, null=True)),
                ("pause_reason", models.CharField(blank=True, max_length=500)),
                ("paused_by_staff", models.BooleanField(default=False)),
                (
                    "billing_details",
                    models.TextField(
                        blank=True,
                        help_text="Printed on invoices: an address, a tax ID.",
                        max_length=1000,
                    ),
                ),
                (
                    "plan",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="accounts",
                        to="billing.plan",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Charge",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "input_rate",
                    models.DecimalField(
                        decimal_places=6,
                        default=Decimal("0"),
                        help_text="Per million input tokens.",
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "cached_rate",
                    models.DecimalField(
                        decimal_places=6,
                        default=Decimal("0"),
                        help_text="Per million input tokens read from the provider's cache.",
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "cache_write_rate",
                    models.DecimalField(
                        decimal_places=6,
                        default=Decimal("0"),
                        help_text="Per million input tokens written to the provider's cache.",
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "output_rate",
                    models.DecimalField(
                        decimal_places=6,
                        default=Decimal("0"),
                        help_text="Per million output tokens.",
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "input_tokens",
                    models.PositiveBigIntegerField(default=0, help_text="Cached ones included."),
                ),
                ("cached_tokens", models.PositiveBigIntegerField(default=0)),
                ("cache_write_tokens", models.PositiveBigIntegerField(default=0)),
                ("output_tokens", models.PositiveBigIntegerField(default=0)),
                (
                    "excess_tokens",
                    models.PositiveBigIntegerField(
                        default=0,
                        help_text="Served past the cap that Corral asked for. Never billed.",
                    ),
                ),
                (
                    "sandbox_seconds",
                    models.DecimalField(decimal_places=3, default=Decimal("0"), max_digits=15),
                ),
                (
                    "credits",
                    models.DecimalField(decimal_places=6, default=Decimal("0"), max_digits=20),
                ),
                ("estimated", models.BooleanField(default=False)),
                ("run_id", models.UUIDField(db_index=True)),
                (
                    "position",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="Of its step, which a call cut short never becomes.",
                        null=True,
                    ),
                ),
                ("spent_at", models.DateTimeField()),
                (
                    "model",
                    models.CharField(
                        blank=True, help_text="Empty for sandbox time.", max_length=220
                    ),
                ),
                (
                    "sandbox_rate",
                    models.DecimalField(
                        decimal_places=6,
                        default=Decimal("0"),
                        help_text="Per hour.",
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "credit_value",
                    models.DecimalField(
                        decimal_places=6,
                        default=Decimal("0"),
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "cost",
                    models.DecimalField(
                        decimal_places=12,
                        default=Decimal("0"),
                        help_text="The credits in currency, at the value that each had when it was spent.",
                        max_digits=32,
                    ),
                ),
                (
                    "organization",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="accounts.organization",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["organization", "spent_at"], name="charge_by_time")
                ],
            },
        ),
        migrations.CreateModel(
            name="DailyTotal",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("tokens", models.PositiveBigIntegerField(default=0)),
                (
                    "sandbox_seconds",
                    models.DecimalField(decimal_places=3, default=Decimal("0"), max_digits=15),
                ),
                (
                    "credits",
                    models.DecimalField(decimal_places=6, default=Decimal("0"), max_digits=20),
                ),
                (
                    "cost",
                    models.DecimalField(
                        decimal_places=12,
                        default=Decimal("0"),
                        help_text="The credits in currency, at the value that each had when it was spent.",
                        max_digits=32,
                    ),
                ),
                ("day", models.DateField(help_text="In UTC.")),
                (
                    "organization",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="accounts.organization",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("organization", "day"), name="one_total_a_day")
                ],
            },
        ),
        migrations.CreateModel(
            name="Invoice",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, editable=False),
                ),
                ("month", models.DateField(help_text="Its first day, in UTC.")),
                (
                    "number",
                    models.PositiveBigIntegerField(help_text="From 1, with no gap.", unique=True),
                ),
                ("currency", models.CharField(max_length=3)),
                ("seller", models.TextField()),
                ("buyer", models.TextField()),
                ("tokens", models.PositiveBigIntegerField(help_text="All that the month used.")),
                ("lines", models.JSONField()),
                (
                    "total",
                    models.DecimalField(decimal_places=3, default=Decimal("0"), max_digits=36),
                ),
                (
                    "organization",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="accounts.organization",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("organization", "month"), name="one_invoice_a_month"
                    ),
                    common.db.constraints.AppendOnly(name="invoices_never_change"),
                ],
            },
        ),
        migrations.CreateModel(
            name="MonthlyTotal",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("tokens", models.PositiveBigIntegerField(default=0)),
                (
                    "sandbox_seconds",
                    models.DecimalField(decimal_places=3, default=Decimal("0"), max_digits=15),
                ),
                (
                    "credits",
                    models.DecimalField(decimal_places=6, default=Decimal("0"), max_digits=20),
                ),
                (
                    "cost",
                    models.DecimalField(
                        decimal_places=12,
                        default=Decimal("0"),
                        help_text="The credits in currency, at the value that each had when it was spent.",
                        max_digits=32,
                    ),
                ),
                ("month", models.DateField(help_text="Its first day, in UTC.")),
                (
                    "closed",
                    models.BooleanField(
                        db_default=False, default=False, help_text="It has its invoice."
                    ),
                ),
                (
                    "organization",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="accounts.organization",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("organization", "month"), name="one_total_a_month"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Share",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("tokens", models.PositiveBigIntegerField(default=0)),
                (
                    "sandbox_seconds",
                    models.DecimalField(decimal_places=3, default=Decimal("0"), max_digits=15),
                ),
                (
                    "credits",
                    models.DecimalField(decimal_places=6, default=Decimal("0"), max_digits=20),
                ),
                (
                    "cost",
                    models.DecimalField(
                        decimal_places=12,
                        default=Decimal("0"),
                        help_text="The credits in currency, at the value that each had when it was spent.",
                        max_digits=32,
                    ),
                ),
                ("month", models.DateField()),
                ("agent_id", models.UUIDField()),
                ("agent_name", models.CharField(help_text="As of its latest run.", max_length=200)),
                ("model", models.CharField(blank=True, max_length=220)),
                (
                    "attributed_to",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "organization",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="accounts.organization",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=(
                            "organization",
                            "month",
                            "project",
                            "agent_id",
                            "attributed_to",
                            "model",
                        ),
                        name="one_share_a_month",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="SpendNotice",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, editable=False),
                ),
                ("month", models.DateField()),
                (
                    "limit",
                    models.CharField(
                        choices=[
                            ("monthly_token_quota", "monthly quota of {:,} tokens"),
                            ("included_tokens", "plan's allowance of {:,} tokens"),
                            ("max_sandbox_hours", "plan's {:,} sandbox hours"),
                        ],
                        max_length=32,
                    ),
                ),
                (
                    "size",
                    models.PositiveBigIntegerField(help_text="The limit, in tokens or hours."),
                ),
                ("percent", models.PositiveSmallIntegerField()),
                (
                    "mail_at",
                    models.DateTimeField(
                        blank=True, help_text="Empty once it has been sent.", null=True
                    ),
                ),
                (
                    "organization",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="accounts.organization",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("mail_at", None), _negated=True),
                        fields=["mail_at"],
                        name="notice_to_mail",
                    )
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("organization", "month", "limit", "size", "percent"),
                        name="owners_are_told_once",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Terms",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "monthly_price",
                    models.DecimalField(
                        decimal_places=2,
                        default=Decimal("0"),
                        max_digits=12,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "included_tokens",
                    models.PositiveBigIntegerField(
                        blank=True,
                        help_text="The monthly allowance. Leave empty for no limit.",
                        null=True,
                    ),
                ),
                (
                    "overage_rate",
                    models.DecimalField(
                        blank=True,
                        decimal_places=6,
                        help_text="Per 1,000 tokens past the allowance. Leave empty to stop at the allowance.",
                        max_digits=14,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                ("max_overage_tokens", models.PositiveBigIntegerField(blank=True, null=True)),
                (
                    "sandbox_hour_price",
                    models.DecimalField(
                        blank=True,
                        decimal_places=6,
                        help_text="Leave empty to include sandbox time in the monthly price.",
                        max_digits=14,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "max_sandbox_hours",
                    models.PositiveIntegerField(blank=True, help_text="Per month.", null=True),
                ),
                ("starts_at", models.DateTimeField()),
                ("name", models.CharField(help_text="The plan's.", max_length=200)),
                (
                    "organization",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="accounts.organization",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "terms",
                "indexes": [
                    models.Index(fields=["organization", "starts_at"], name="terms_by_time")
                ],
                "constraints": [common.db.constraints.AppendOnly(name="terms_never_change")],
            },
        ),
        migrations.CreateModel(
            name="UsageLine",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, editable=False),
                ),
                (
                    "input_tokens",
                    models.PositiveBigIntegerField(default=0, help_text="Cached ones included."),
                ),
                ("cached_tokens", models.PositiveBigIntegerField(default=0)),
                ("cache_write_tokens", models.PositiveBigIntegerField(default=0)),
                ("output_tokens", models.PositiveBigIntegerField(default=0)),
                (
                    "excess_tokens",
                    models.PositiveBigIntegerField(
                        default=0,
                        help_text="Served past the cap that Corral asked for. Never billed.",
                    ),
                ),
                (
                    "sandbox_seconds",
                    models.DecimalField(decimal_places=3, default=Decimal("0"), max_digits=15),
                ),
                (
                    "credits",
                    models.DecimalField(decimal_places=6, default=Decimal("0"), max_digits=20),
                ),
                ("estimated", models.BooleanField(default=False)),
                ("run_id", models.UUIDField(unique=True)),
                ("agent_id", models.UUIDField()),
                ("agent_name", models.CharField(max_length=200)),
                ("model", models.CharField(blank=True, max_length=220)),
                (
                    "parts",
                    models.JSONField(
                        help_text="The arithmetic: each quantity, with its rate and credits."
                    ),
                ),
                (
                    "attributed_to",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "organization",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="accounts.organization",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["-created_at"], name="usage_by_time"),
                    models.Index(
                        fields=["organization", "-created_at"], name="usage_by_organization"
                    ),
                    models.Index(fields=["project", "-created_at"], name="usage_by_project"),
                    models.Index(fields=["agent_id", "-created_at"], name="usage_by_agent"),
                    models.Index(fields=["attributed_to", "-created_at"], name="usage_by_person"),
                    models.Index(
                        fields=["organization", "model", "-created_at"], name="usage_by_model"
                    ),
                    models.Index(
                        condition=models.Q(("estimated", True)),
                        fields=["organization", "-created_at"],
                        name="usage_estimated",
                    ),
                ],
                "constraints": [common.db.constraints.AppendOnly(name="usage_lines_never_change")],
            },
        ),
    ]
