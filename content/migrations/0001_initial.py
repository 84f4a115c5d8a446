import uuid

import django.contrib.postgres.indexes
import django.contrib.postgres.search
import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import common.db.jsontext


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Stream",
            fields=[
                (
                    "project",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="stream",
                        serialize=False,
                        to="accounts.project",
                    ),
                ),
                (
                    "head",
                    models.PositiveBigIntegerField(
                        default=0, help_text="The number of the last event."
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Document",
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
                ("title", models.CharField(max_length=200)),
                ("body", models.TextField(blank=True)),
                (
                    "revision",
                    models.PositiveIntegerField(default=0, help_text="The number of its latest."),
                ),
                ("updated_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("draft", "Draft"),
                            ("published", "Published"),
                            ("deleted", "Deleted"),
                        ],
                        default="draft",
                        max_length=16,
                    ),
                ),
                ("published_revision", models.PositiveIntegerField(blank=True, null=True)),
                ("published_at", models.DateTimeField(blank=True, null=True)),
                (
                    "terms",
                    models.GeneratedField(
                        db_persist=True,
                        expression=django.contrib.postgres.search.CombinedSearchVector(
                            django.contrib.postgres.search.SearchVector(
                                "title", config="english", weight="A"
                            ),
                            "||",
                            django.contrib.postgres.search.SearchVector(
                                "body", config="english", weight="B"
                            ),
                            django.contrib.postgres.search.SearchConfig("english"),
                        ),
                        output_field=django.contrib.postgres.search.SearchVectorField(),
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="documents",
                        to="accounts.project",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Event",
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
                    "number",
                    models.PositiveBigIntegerField(
                        help_text="From 1, without gaps, in commit order."
                    ),
                ),
                (
                    "source",
                    models.CharField(
                        choices=[
                            ("content", "Content"),
                            ("custom", "Custom"),
                            ("webhook", "Webhook"),
                            ("agent", "Another agent"),
                        ],
                        default="custom",
                        max_length=16,
                    ),
                ),
                ("type", models.CharField(max_length=200)),
                ("subject", models.CharField(blank=True, max_length=200)),
                ("data", common.db.jsontext.JSONTextField(blank=True, null=True)),
                ("sender", models.CharField(help_text="Who or what sent it.", max_length=500)),
                (
                    "agent_id",
                    models.UUIDField(blank=True, help_text="The agent that caused it.", null=True),
                ),
                (
                    "run_id",
                    models.UUIDField(blank=True, help_text="The run that caused it.", null=True),
                ),
                (
                    "depth",
                    models.PositiveSmallIntegerField(
                        default=0, help_text="Agents in the chain before it."
                    ),
                ),
                (
                    "addressee_id",
                    models.UUIDField(
                        blank=True,
                        help_text="The one agent that it is for, if it isn't for all.",
                        null=True,
                    ),
                ),
                (
                    "delivery_key",
                    models.CharField(
                        blank=True,
                        help_text="A later event with the same key is dropped.",
                        max_length=300,
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="events",
                        to="accounts.project",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Fact",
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
                    "key",
                    models.CharField(
                        max_length=200,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A\\w[\\w .:-]*\\Z",
                                "Use letters, digits, spaces and any of _ . : -",
                            )
                        ],
                    ),
                ),
                ("value", common.db.jsontext.JSONTextField(blank=True, null=True)),
                ("size", models.PositiveIntegerField(help_text="Of its key and value, in bytes.")),
                ("author", models.CharField(max_length=500)),
                ("updated_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="facts",
                        to="accounts.project",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="MediaFile",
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
                ("name", models.CharField(max_length=255)),
                ("size", models.PositiveBigIntegerField(help_text="In bytes.")),
                ("sha256", models.CharField(max_length=64)),
                ("author", models.CharField(max_length=500)),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="media",
                        to="accounts.project",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Revision",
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
                ("number", models.PositiveIntegerField()),
                ("title", models.CharField(max_length=200)),
                ("body", models.TextField(blank=True)),
                ("author", models.CharField(max_length=500)),
                (
                    "run_id",
                    models.UUIDField(blank=True, help_text="The run that wrote it.", null=True),
                ),
                (
                    "document",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="revisions",
                        to="content.document",
                    ),
                ),
            ],
        ),
        migrations.AddIndex(
            model_name="document",
            index=models.Index(fields=["project", "-created_at"], name="document_by_project"),
        ),
        migrations.AddIndex(
            model_name="document",
            index=models.Index(fields=["project", "-updated_at"], name="document_by_change"),
        ),
        migrations.AddIndex(
            model_name="document",
            index=models.Index(
                fields=["project", "state", "-created_at"], name="document_by_state"
            ),
        ),
        migrations.AddIndex(
            model_name="document",
            index=models.Index(fields=["-created_at"], name="document_by_time"),
        ),
        migrations.AddIndex(
            model_name="document",
            index=models.Index(fields=["-updated_at"], name="document_by_time_of_change"),
        ),
        migrations.AddIndex(
            model_name="document",
            index=django.contrib.postgres.indexes.GinIndex(
                fields=["terms"], name="document_by_terms"
            ),
        ),
        migrations.AddConstraint(
            model_name="document",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("published_revision__isnull", False), ("state", "published")),
                    models.Q(
                        models.Q(("state", "published"), _negated=True),
                        ("published_revision", None),
                    ),
                    _connector="OR",
                ),
                name="only_published_documents_have_a_live_revision",
            ),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(
                condition=models.Q(("delivery_key", "")),
                fields=["created_at"],
                name="event_by_time",
            ),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(
                condition=models.Q(("delivery_key", ""), _negated=True),
                fields=["created_at"],
                name="keyed_event_by_time",
            ),
        ),
        migrations.AddConstraint(
            model_name="event",
            constraint=models.UniqueConstraint(
                fields=("project", "number"), name="events_are_numbered_once"
            ),
        ),
        migrations.AddConstraint(
            model_name="event",
            constraint=models.UniqueConstraint(
                condition=models.Q(("delivery_key", ""), _negated=True),
                fields=("project", "delivery_key"),
                name="deliveries_count_once",
            ),
        ),
        migrations.AddConstraint(
            model_name="fact",
            constraint=models.UniqueConstraint(fields=("project", "key"), name="one_fact_per_key"),
        ),
        migrations.AddIndex(
            model_name="mediafile",
            index=models.Index(fields=["project", "-created_at"], name="media_by_project"),
        ),
        migrations.AddIndex(
            model_name="mediafile",
            index=models.Index(fields=["-created_at"], name="media_by_time"),
        ),
        migrations.AddConstraint(
            model_name="revision",
            constraint=models.UniqueConstraint(
                fields=("document", "number"), name="revisions_are_numbered_once"
            ),
        ),
    ]
