"""Adopts tables that the `agents` app created, so it changes only the migration state."""

import uuid

import django.contrib.postgres.fields
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import common.db.jsontext


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0001_initial"),
        ("agents", "0007_move_connections_and_notifications"),
    ]

    state_operations = [
        migrations.CreateModel(
            name="Receiver",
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
                ("name", models.CharField(max_length=200)),
                (
                    "format",
                    models.CharField(
                        choices=[("webhook", "Signed webhook"), ("slack", "Slack message")],
                        default="webhook",
                        max_length=16,
                    ),
                ),
                (
                    "topics",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(
                            choices=[
                                ("run.succeeded", "A run succeeded"),
                                ("run.failed", "A run failed"),
                                ("run.timed_out", "A run timed out"),
                                ("run.halted", "A run was halted"),
                                ("run.canceled", "A run was canceled"),
                                ("run.expired", "A run expired"),
                                (
                                    "run.skipped",
                                    "An agent was skipped (once an hour for each limit)",
                                ),
                                ("interrupt.asked", "An agent asked a question"),
                                ("interrupt.escalated", "A question is still unanswered"),
                                (
                                    "spend.threshold_reached",
                                    "Spend reached 80% or 100% of a monthly limit",
                                ),
                                ("invoice.issued", "An invoice was issued"),
                            ],
                            max_length=32,
                        )
                    ),
                ),
                ("enabled", models.BooleanField(default=True)),
                ("host", models.CharField(editable=False, max_length=255)),
                (
                    "encrypted_url",
                    models.TextField(editable=False, help_text="A Slack URL is a credential."),
                ),
                ("encrypted_secret", models.TextField(editable=False)),
                (
                    "free_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now,
                        editable=False,
                        help_text="Until then a sender has it, or it rests.",
                    ),
                ),
                (
                    "organization",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="accounts.organization",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Delivery",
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
                ("topic", models.CharField(max_length=32)),
                ("data", common.db.jsontext.JSONTextField()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("delivered", "Delivered"),
                            ("failed", "Failed"),
                        ],
                        default="pending",
                        max_length=16,
                    ),
                ),
                (
                    "due_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, help_text="Its next try.", null=True
                    ),
                ),
                ("try_count", models.PositiveSmallIntegerField(default=0)),
                ("tried_at", models.DateTimeField(blank=True, null=True)),
                ("status_code", models.PositiveSmallIntegerField(blank=True, null=True)),
                ("problem", models.TextField(blank=True, help_text="Why its last try failed.")),
                (
                    "receiver",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="deliveries",
                        to="notifications.receiver",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "deliveries",
                "indexes": [
                    models.Index(fields=["receiver", "-created_at"], name="delivery_by_receiver"),
                    models.Index(fields=["created_at"], name="delivery_by_time"),
                    models.Index(
                        condition=models.Q(("due_at", None), _negated=True),
                        fields=["receiver", "due_at"],
                        name="delivery_due",
                    ),
                ],
            },
        ),
    ]

    operations = [migrations.SeparateDatabaseAndState(state_operations=state_operations)]
