"""Renames fields, constraints and indexes, and updates help texts and labels.

Constraints and indexes are replaced only in the migration state, so none is rebuilt.
"""

import django.contrib.postgres.indexes
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("content", "0001_initial"),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RemoveConstraint(
                    model_name="document",
                    name="only_published_documents_have_a_live_revision",
                ),
                migrations.RemoveIndex(
                    model_name="document",
                    name="document_by_terms",
                ),
                migrations.RemoveConstraint(
                    model_name="event",
                    name="events_are_numbered_once",
                ),
                migrations.RemoveConstraint(
                    model_name="event",
                    name="deliveries_count_once",
                ),
                migrations.RemoveConstraint(
                    model_name="fact",
                    name="one_fact_per_key",
                ),
                migrations.RemoveConstraint(
                    model_name="revision",
                    name="revisions_are_numbered_once",
                ),
            ],
        ),
        migrations.RenameField(
            model_name="document",
            old_name="terms",
            new_name="search_vector",
        ),
        migrations.RenameField(
            model_name="event",
            old_name="addressee_id",
            new_name="target_agent_id",
        ),
        migrations.SeparateDatabaseAndState(
            database_operations=[
                migrations.RunSQL(
                    sql=[
                        "ALTER TABLE content_document RENAME CONSTRAINT only_published_documents_have_a_live_revision TO document_published_revision_check",
                        "ALTER INDEX document_by_terms RENAME TO document_by_search_vector",
                        "ALTER TABLE content_event RENAME CONSTRAINT events_are_numbered_once TO event_number_unique",
                        "ALTER INDEX deliveries_count_once RENAME TO event_delivery_key_unique",
                        "ALTER TABLE content_fact RENAME CONSTRAINT one_fact_per_key TO fact_key_unique",
                        "ALTER TABLE content_revision RENAME CONSTRAINT revisions_are_numbered_once TO revision_number_unique",
                    ],
                    reverse_sql=[
                        "ALTER TABLE content_document RENAME CONSTRAINT document_published_revision_check TO only_published_documents_have_a_live_revision",
                        "ALTER INDEX document_by_search_vector RENAME TO document_by_terms",
                        "ALTER TABLE content_event RENAME CONSTRAINT event_number_unique TO events_are_numbered_once",
                        "ALTER INDEX event_delivery_key_unique RENAME TO deliveries_count_once",
                        "ALTER TABLE content_fact RENAME CONSTRAINT fact_key_unique TO one_fact_per_key",
                        "ALTER TABLE content_revision RENAME CONSTRAINT revision_number_unique TO revisions_are_numbered_once",
                    ],
                ),
            ],
            state_operations=[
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
                        name="document_published_revision_check",
                    ),
                ),
                migrations.AddIndex(
                    model_name="document",
                    index=django.contrib.postgres.indexes.GinIndex(
                        fields=["search_vector"], name="document_by_search_vector"
                    ),
                ),
                migrations.AddConstraint(
                    model_name="event",
                    constraint=models.UniqueConstraint(
                        fields=("project", "number"), name="event_number_unique"
                    ),
                ),
                migrations.AddConstraint(
                    model_name="event",
                    constraint=models.UniqueConstraint(
                        condition=models.Q(("delivery_key", ""), _negated=True),
                        fields=("project", "delivery_key"),
                        name="event_delivery_key_unique",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="fact",
                    constraint=models.UniqueConstraint(
                        fields=("project", "key"), name="fact_key_unique"
                    ),
                ),
                migrations.AddConstraint(
                    model_name="revision",
                    constraint=models.UniqueConstraint(
                        fields=("document", "number"), name="revision_number_unique"
                    ),
                ),
            ],
        ),
        migrations.RenameIndex(
            model_name="document",
            new_name="document_by_project_updated",
            old_name="document_by_change",
        ),
        migrations.RenameIndex(
            model_name="document",
            new_name="document_by_updated",
            old_name="document_by_time_of_change",
        ),
        migrations.AlterField(
            model_name="document",
            name="revision",
            field=models.PositiveIntegerField(default=0, help_text="The latest revision number."),
        ),
        migrations.AlterField(
            model_name="event",
            name="agent_id",
            field=models.UUIDField(blank=True, help_text="The originating agent.", null=True),
        ),
        migrations.AlterField(
            model_name="event",
            name="depth",
            field=models.PositiveSmallIntegerField(
                default=0, help_text="Number of upstream agents."
            ),
        ),
        migrations.AlterField(
            model_name="event",
            name="run_id",
            field=models.UUIDField(blank=True, help_text="The originating run.", null=True),
        ),
        migrations.AlterField(
            model_name="event",
            name="sender",
            field=models.CharField(help_text="The user or source of the event.", max_length=500),
        ),
        migrations.AlterField(
            model_name="event",
            name="target_agent_id",
            field=models.UUIDField(
                blank=True, help_text="The only recipient. Empty for all subscribers.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="fact",
            name="size",
            field=models.PositiveIntegerField(help_text="Key and value size, in bytes."),
        ),
        migrations.AlterField(
            model_name="revision",
            name="run_id",
            field=models.UUIDField(blank=True, help_text="The authoring run.", null=True),
        ),
    ]
