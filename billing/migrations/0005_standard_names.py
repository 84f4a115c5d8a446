"""Renames models, fields, constraints and indexes, and updates help texts and labels.

Constraints and indexes are replaced only in the migration state, so none is rebuilt.
"""

from decimal import Decimal

import django.core.validators
from django.db import migrations, models

import common.db.constraints


class Migration(migrations.Migration):
    dependencies = [
        ("billing", "0004_lost_calls"),
    ]

    operations = [
        migrations.RenameModel(
            old_name="Hold",
            new_name="TokenReservation",
        ),
        migrations.RenameModel(
            old_name="Share",
            new_name="AgentMonthlyTotal",
        ),
        migrations.RenameModel(
            old_name="Terms",
            new_name="PlanPriceSnapshot",
        ),
        migrations.RenameModel(
            old_name="UsageLine",
            new_name="UsageRecord",
        ),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RemoveConstraint(
                    model_name="languagemodel",
                    name="models_are_named_once",
                ),
                migrations.RemoveConstraint(
                    model_name="languagemodel",
                    name="one_default_model",
                ),
                migrations.RemoveConstraint(
                    model_name="dailytotal",
                    name="one_total_a_day",
                ),
                migrations.RemoveConstraint(
                    model_name="invoice",
                    name="one_invoice_a_month",
                ),
                migrations.RemoveConstraint(
                    model_name="monthlytotal",
                    name="one_total_a_month",
                ),
                migrations.RemoveConstraint(
                    model_name="spendnotice",
                    name="owners_are_told_once",
                ),
                migrations.RemoveIndex(
                    model_name="spendnotice",
                    name="notice_to_mail",
                ),
                migrations.RemoveConstraint(
                    model_name="agentmonthlytotal",
                    name="one_share_a_month",
                ),
            ],
        ),
        migrations.RenameField(
            model_name="tokenreservation",
            old_name="run_room",
            new_name="remaining_run_tokens",
        ),
        migrations.RenameField(
            model_name="tokenreservation",
            old_name="likely_input_tokens",
            new_name="estimated_input_tokens",
        ),
        migrations.RenameField(
            model_name="invoice",
            old_name="lines",
            new_name="line_items",
        ),
        migrations.RenameField(
            model_name="spendnotice",
            old_name="size",
            new_name="limit_value",
        ),
        migrations.RenameField(
            model_name="spendnotice",
            old_name="mail_at",
            new_name="email_due_at",
        ),
        migrations.SeparateDatabaseAndState(
            database_operations=[
                migrations.RunSQL(
                    sql=[
                        "ALTER TABLE billing_languagemodel RENAME CONSTRAINT models_are_named_once TO language_model_name_unique",
                        "ALTER INDEX one_default_model RENAME TO language_model_default_unique",
                        "ALTER TABLE billing_dailytotal RENAME CONSTRAINT one_total_a_day TO daily_total_unique",
                        "ALTER TABLE billing_invoice RENAME CONSTRAINT one_invoice_a_month TO invoice_month_unique",
                        "ALTER TABLE billing_monthlytotal RENAME CONSTRAINT one_total_a_month TO monthly_total_unique",
                        "ALTER TABLE billing_spendnotice RENAME CONSTRAINT owners_are_told_once TO spend_notice_unique",
                        "ALTER INDEX notice_to_mail RENAME TO spend_notice_email_due",
                        "ALTER TABLE billing_agentmonthlytotal RENAME CONSTRAINT one_share_a_month TO agent_monthly_total_unique",
                    ],
                    reverse_sql=[
                        "ALTER TABLE billing_languagemodel RENAME CONSTRAINT language_model_name_unique TO models_are_named_once",
                        "ALTER INDEX language_model_default_unique RENAME TO one_default_model",
                        "ALTER TABLE billing_dailytotal RENAME CONSTRAINT daily_total_unique TO one_total_a_day",
                        "ALTER TABLE billing_invoice RENAME CONSTRAINT invoice_month_unique TO one_invoice_a_month",
                        "ALTER TABLE billing_monthlytotal RENAME CONSTRAINT monthly_total_unique TO one_total_a_month",
                        "ALTER TABLE billing_spendnotice RENAME CONSTRAINT spend_notice_unique TO owners_are_told_once",
                        "ALTER INDEX spend_notice_email_due RENAME TO notice_to_mail",
                        "ALTER TABLE billing_agentmonthlytotal RENAME CONSTRAINT agent_monthly_total_unique TO one_share_a_month",
                    ],
                ),
            ],
            state_operations=[
                migrations.AddConstraint(
                    model_name="languagemodel",
                    constraint=models.UniqueConstraint(
                        fields=("provider", "name"), name="language_model_name_unique"
                    ),
                ),
                migrations.AddConstraint(
                    model_name="languagemodel",
                    constraint=models.UniqueConstraint(
                        condition=models.Q(("is_default", True)),
                        fields=("is_default",),
                        name="language_model_default_unique",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="dailytotal",
                    constraint=models.UniqueConstraint(
                        fields=("organization", "day"), name="daily_total_unique"
                    ),
                ),
                migrations.AddConstraint(
                    model_name="invoice",
                    constraint=models.UniqueConstraint(
                        fields=("organization", "month"), name="invoice_month_unique"
                    ),
                ),
                migrations.AddConstraint(
                    model_name="monthlytotal",
                    constraint=models.UniqueConstraint(
                        fields=("organization", "month"), name="monthly_total_unique"
                    ),
                ),
                migrations.AddConstraint(
                    model_name="spendnotice",
                    constraint=models.UniqueConstraint(
                        fields=("organization", "month", "limit", "limit_value", "percent"),
                        name="spend_notice_unique",
                    ),
                ),
                migrations.AddIndex(
                    model_name="spendnotice",
                    index=models.Index(
                        condition=models.Q(("email_due_at", None), _negated=True),
                        fields=["email_due_at"],
                        name="spend_notice_email_due",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="agentmonthlytotal",
                    constraint=models.UniqueConstraint(
                        fields=(
                            "organization",
                            "month",
                            "project",
                            "agent_id",
                            "attributed_to",
                            "model",
                        ),
                        name="agent_monthly_total_unique",
                    ),
                ),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="invoice",
            name="invoices_never_change",
        ),
        migrations.AddConstraint(
            model_name="invoice",
            constraint=common.db.constraints.AppendOnly(name="invoice_append_only"),
        ),
        migrations.RemoveConstraint(
            model_name="planpricesnapshot",
            name="terms_never_change",
        ),
        migrations.AddConstraint(
            model_name="planpricesnapshot",
            constraint=common.db.constraints.AppendOnly(name="price_snapshot_append_only"),
        ),
        migrations.RenameIndex(
            model_name="planpricesnapshot",
            new_name="price_snapshot_by_time",
            old_name="terms_by_time",
        ),
        migrations.RemoveConstraint(
            model_name="usagerecord",
            name="usage_lines_never_change",
        ),
        migrations.AddConstraint(
            model_name="usagerecord",
            constraint=common.db.constraints.AppendOnly(name="usage_record_append_only"),
        ),
        migrations.RenameIndex(
            model_name="usagerecord",
            new_name="usage_by_user",
            old_name="usage_by_person",
        ),
        migrations.AlterModelOptions(
            name="planpricesnapshot",
            options={},
        ),
        migrations.AlterField(
            model_name="account",
            name="billing_details",
            field=models.TextField(
                blank=True,
                help_text="Printed on invoices, such as an address and a tax ID.",
                max_length=1000,
            ),
        ),
        migrations.AlterField(
            model_name="agentmonthlytotal",
            name="agent_name",
            field=models.CharField(help_text="The name at the latest run.", max_length=200),
        ),
        migrations.AlterField(
            model_name="agentmonthlytotal",
            name="cost",
            field=models.DecimalField(
                decimal_places=12,
                default=Decimal("0"),
                help_text="The credits in currency, at the credit value when they were spent.",
                max_digits=32,
            ),
        ),
        migrations.AlterField(
            model_name="charge",
            name="cost",
            field=models.DecimalField(
                decimal_places=12,
                default=Decimal("0"),
                help_text="The credits in currency, at the credit value when they were spent.",
                max_digits=32,
            ),
        ),
        migrations.AlterField(
            model_name="charge",
            name="excess_tokens",
            field=models.PositiveBigIntegerField(
                default=0, help_text="Tokens above the requested limit. Never billed."
            ),
        ),
        migrations.AlterField(
            model_name="charge",
            name="input_tokens",
            field=models.PositiveBigIntegerField(default=0, help_text="Includes cached tokens."),
        ),
        migrations.AlterField(
            model_name="charge",
            name="interrupted",
            field=models.BooleanField(
                db_default=False, default=False, help_text="Whether the run ended during the call."
            ),
        ),
        migrations.AlterField(
            model_name="charge",
            name="position",
            field=models.PositiveIntegerField(
                blank=True, help_text="The step's position.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="dailytotal",
            name="cost",
            field=models.DecimalField(
                decimal_places=12,
                default=Decimal("0"),
                help_text="The credits in currency, at the credit value when they were spent.",
                max_digits=32,
            ),
        ),
        migrations.AlterField(
            model_name="invoice",
            name="month",
            field=models.DateField(help_text="The first day of the month, in UTC."),
        ),
        migrations.AlterField(
            model_name="invoice",
            name="number",
            field=models.PositiveBigIntegerField(help_text="Sequential, from 1.", unique=True),
        ),
        migrations.AlterField(
            model_name="invoice",
            name="tokens",
            field=models.PositiveBigIntegerField(help_text="Total tokens used in the month."),
        ),
        migrations.AlterField(
            model_name="languagemodel",
            name="cache_write_rate",
            field=models.DecimalField(
                blank=True,
                decimal_places=6,
                help_text="Per million input tokens written to the provider's cache. Leave empty to use the input rate.",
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
                help_text="Per million input tokens read from the provider's cache. Leave empty to use the input rate.",
                max_digits=14,
                null=True,
                validators=[django.core.validators.MinValueValidator(Decimal("0"))],
            ),
        ),
        migrations.AlterField(
            model_name="languagemodel",
            name="context_tokens",
            field=models.PositiveIntegerField(
                blank=True, help_text="The context window size, if known.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="languagemodel",
            name="is_default",
            field=models.BooleanField(
                default=False,
                help_text="Used by agents that specify no model.",
                verbose_name="default",
            ),
        ),
        migrations.AlterField(
            model_name="languagemodel",
            name="max_output_tokens",
            field=models.PositiveIntegerField(
                default=8192,
                help_text="Output limit per call.",
                validators=[django.core.validators.MinValueValidator(16)],
            ),
        ),
        migrations.AlterField(
            model_name="languagemodel",
            name="url",
            field=models.CharField(
                blank=True,
                help_text="Leave empty for the provider's default URL.",
                max_length=500,
                verbose_name="URL",
            ),
        ),
        migrations.AlterField(
            model_name="lostcall",
            name="cause",
            field=models.CharField(
                choices=[
                    ("worker_failure", "Worker failure"),
                    ("worker_shutdown", "Worker shutdown"),
                    ("broken_stream", "Provider stream interrupted"),
                ],
                max_length=16,
            ),
        ),
        migrations.AlterField(
            model_name="lostcall",
            name="output_tokens",
            field=models.PositiveBigIntegerField(help_text="Estimated from streamed output."),
        ),
        migrations.AlterField(
            model_name="lostcall",
            name="position",
            field=models.PositiveIntegerField(
                blank=True, help_text="The step's position.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="monthlytotal",
            name="closed",
            field=models.BooleanField(
                db_default=False, default=False, help_text="Whether it is invoiced."
            ),
        ),
        migrations.AlterField(
            model_name="monthlytotal",
            name="cost",
            field=models.DecimalField(
                decimal_places=12,
                default=Decimal("0"),
                help_text="The credits in currency, at the credit value when they were spent.",
                max_digits=32,
            ),
        ),
        migrations.AlterField(
            model_name="monthlytotal",
            name="month",
            field=models.DateField(help_text="The first day of the month, in UTC."),
        ),
        migrations.AlterField(
            model_name="plan",
            name="allowed_models",
            field=models.ManyToManyField(
                blank=True,
                help_text="Leave empty to allow all.",
                related_name="plans",
                to="billing.languagemodel",
            ),
        ),
        migrations.AlterField(
            model_name="plan",
            name="overage_rate",
            field=models.DecimalField(
                blank=True,
                decimal_places=6,
                help_text="Per 1,000 tokens above the allowance. Leave empty to disallow overage.",
                max_digits=14,
                null=True,
                validators=[django.core.validators.MinValueValidator(Decimal("0"))],
            ),
        ),
        migrations.AlterField(
            model_name="planpricesnapshot",
            name="name",
            field=models.CharField(help_text="The plan name.", max_length=200),
        ),
        migrations.AlterField(
            model_name="planpricesnapshot",
            name="overage_rate",
            field=models.DecimalField(
                blank=True,
                decimal_places=6,
                help_text="Per 1,000 tokens above the allowance. Leave empty to disallow overage.",
                max_digits=14,
                null=True,
                validators=[django.core.validators.MinValueValidator(Decimal("0"))],
            ),
        ),
        migrations.AlterField(
            model_name="spendnotice",
            name="email_due_at",
            field=models.DateTimeField(
                blank=True, help_text="Empty after the email is sent.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="tokenreservation",
            name="position",
            field=models.PositiveIntegerField(
                blank=True, help_text="The step's position.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="tokenreservation",
            name="remaining_run_tokens",
            field=models.PositiveBigIntegerField(help_text="Tokens left under the run's ceiling."),
        ),
        migrations.AlterField(
            model_name="tokenreservation",
            name="streamed_tokens",
            field=models.PositiveBigIntegerField(default=0, help_text="Estimated output so far."),
        ),
        migrations.AlterField(
            model_name="usagerecord",
            name="excess_tokens",
            field=models.PositiveBigIntegerField(
                default=0, help_text="Tokens above the requested limit. Never billed."
            ),
        ),
        migrations.AlterField(
            model_name="usagerecord",
            name="input_tokens",
            field=models.PositiveBigIntegerField(default=0, help_text="Includes cached tokens."),
        ),
        migrations.AlterField(
            model_name="usagerecord",
            name="parts",
            field=models.JSONField(
                help_text="Cost breakdown: each quantity, rate and credit amount."
            ),
        ),
    ]
