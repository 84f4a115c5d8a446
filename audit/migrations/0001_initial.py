import uuid

import django.utils.timezone
from django.db import migrations, models

import common.db.constraints
import common.db.jsontext


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Head",
            fields=[
                ("organization_id", models.UUIDField(primary_key=True, serialize=False)),
                ("number", models.PositiveBigIntegerField(default=0)),
                ("seal", models.CharField(blank=True, max_length=64)),
            ],
        ),
        migrations.CreateModel(
            name="Entry",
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
                ("organization_id", models.UUIDField()),
                ("number", models.PositiveBigIntegerField()),
                ("action", models.CharField(max_length=64)),
                (
                    "actor_kind",
                    models.CharField(
                        choices=[
                            ("user", "User"),
                            ("token", "Token"),
                            ("staff", "Staff"),
                            ("agent", "Agent"),
                            ("system", "System"),
                        ],
                        max_length=16,
                    ),
                ),
                ("actor_id", models.UUIDField(blank=True, null=True)),
                ("actor_name", models.TextField()),
                ("run_id", models.UUIDField(blank=True, null=True)),
                ("reason", models.TextField(blank=True)),
                ("data", common.db.jsontext.JSONTextField()),
                (
                    "seal",
                    models.CharField(
                        help_text="Keyed hash of this entry and the last seal.", max_length=64
                    ),
                ),
            ],
            options={
                "verbose_name": "audit entry",
                "verbose_name_plural": "audit entries",
                "indexes": [
                    models.Index(fields=["run_id"], name="audit_entry_by_run"),
                    models.Index(
                        fields=["organization_id", "-created_at"], name="audit_entry_by_time"
                    ),
                    models.Index(
                        fields=["organization_id", "action", "-created_at"],
                        name="audit_entry_by_action",
                    ),
                    models.Index(
                        fields=["organization_id", "actor_id", "-created_at"],
                        name="audit_entry_by_actor",
                    ),
                    models.Index(fields=["-created_at"], name="audit_entry_newest"),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("organization_id", "number"), name="audit_entries_are_numbered_once"
                    ),
                    common.db.constraints.AppendOnly(name="audit_entries_never_change"),
                ],
            },
        ),
    ]
