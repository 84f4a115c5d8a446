import uuid

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Receipt",
            fields=[
                (
                    "digest",
                    models.CharField(
                        help_text="Of the user and key.",
                        max_length=64,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("request_digest", models.CharField(max_length=64)),
                ("sealed_answer", models.TextField()),
                (
                    "created_at",
                    models.DateTimeField(db_index=True, default=django.utils.timezone.now),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Blob",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("organization_id", models.UUIDField()),
                ("digest", models.CharField(max_length=64)),
                (
                    "free_at",
                    models.DateTimeField(
                        help_text="When to free it, unless it has a holder.", null=True
                    ),
                ),
                (
                    "is_doomed",
                    models.BooleanField(
                        default=False, help_text="If so, nothing can hold it again."
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("free_at", None), _negated=True),
                        fields=["free_at"],
                        name="blob_due",
                    )
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("is_doomed", False)),
                        fields=("organization_id", "digest"),
                        name="contents_are_stored_once",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="BlobUse",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("holder_id", models.UUIDField()),
                (
                    "check_at",
                    models.DateTimeField(
                        help_text="When to see whether the holder came to name it. Empty once it has.",
                        null=True,
                    ),
                ),
                (
                    "blob",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="uses",
                        to="common.blob",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("check_at", None), _negated=True),
                        fields=["check_at"],
                        name="blob_use_due",
                    )
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("holder_id", "blob"), name="one_use_per_holder")
                ],
            },
        ),
    ]
