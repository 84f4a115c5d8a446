"""Renames models, fields, constraints and indexes, and updates help texts and labels.

Constraints and indexes are replaced only in the migration state, so none is rebuilt.
"""

import django.contrib.postgres.fields
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("notifications", "0001_initial"),
    ]

    operations = [
        migrations.RenameModel(
            old_name="Receiver",
            new_name="NotificationEndpoint",
        ),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RemoveIndex(
                    model_name="delivery",
                    name="delivery_by_receiver",
                ),
                migrations.RemoveIndex(
                    model_name="delivery",
                    name="delivery_due",
                ),
            ],
        ),
        migrations.RenameField(
            model_name="notificationendpoint",
            old_name="free_at",
            new_name="available_at",
        ),
        migrations.RenameField(
            model_name="delivery",
            old_name="receiver",
            new_name="endpoint",
        ),
        migrations.RenameField(
            model_name="delivery",
            old_name="try_count",
            new_name="attempt_count",
        ),
        migrations.RenameField(
            model_name="delivery",
            old_name="tried_at",
            new_name="last_attempted_at",
        ),
        migrations.RenameField(
            model_name="delivery",
            old_name="problem",
            new_name="last_error",
        ),
        migrations.SeparateDatabaseAndState(
            database_operations=[
                migrations.RunSQL(
                    sql=["ALTER INDEX delivery_by_receiver RENAME TO delivery_by_endpoint"],
                    reverse_sql=["ALTER INDEX delivery_by_endpoint RENAME TO delivery_by_receiver"],
                ),
            ],
            state_operations=[
                migrations.AddIndex(
                    model_name="delivery",
                    index=models.Index(
                        fields=["endpoint", "-created_at"], name="delivery_by_endpoint"
                    ),
                ),
                migrations.AddIndex(
                    model_name="delivery",
                    index=models.Index(
                        condition=models.Q(("due_at", None), _negated=True),
                        fields=["endpoint", "due_at"],
                        name="delivery_due",
                    ),
                ),
            ],
        ),
        migrations.AlterField(
            model_name="delivery",
            name="due_at",
            field=models.DateTimeField(
                default=django.utils.timezone.now, help_text="Next attempt time.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="delivery",
            name="last_error",
            field=models.TextField(blank=True, help_text="The error from the last attempt."),
        ),
        migrations.AlterField(
            model_name="notificationendpoint",
            name="available_at",
            field=models.DateTimeField(
                default=django.utils.timezone.now,
                editable=False,
                help_text="When the lease or backoff period ends.",
            ),
        ),
        migrations.AlterField(
            model_name="notificationendpoint",
            name="topics",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.CharField(
                    choices=[
                        ("run.succeeded", "Run succeeded"),
                        ("run.failed", "Run failed"),
                        ("run.timed_out", "Run timed out"),
                        ("run.halted", "Run halted"),
                        ("run.canceled", "Run canceled"),
                        ("run.expired", "Run expired"),
                        ("run.skipped", "Run skipped (at most hourly per limit)"),
                        ("interrupt.asked", "Approval or confirmation requested"),
                        ("interrupt.escalated", "Unanswered request escalated"),
                        ("spend.threshold_reached", "Spend reached 80% or 100% of a monthly limit"),
                        ("invoice.issued", "Invoice issued"),
                    ],
                    max_length=32,
                )
            ),
        ),
    ]
