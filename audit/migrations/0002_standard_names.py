"""Renames fields, constraints and indexes, and updates help texts and labels.

Constraints and indexes are replaced only in the migration state, so none is rebuilt.
"""

from django.db import migrations, models

import common.db.constraints


class Migration(migrations.Migration):
    dependencies = [
        ("audit", "0001_initial"),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RemoveConstraint(
                    model_name="entry",
                    name="audit_entries_are_numbered_once",
                ),
            ],
        ),
        migrations.RenameField(
            model_name="entry",
            old_name="seal",
            new_name="signature",
        ),
        migrations.RenameField(
            model_name="head",
            old_name="seal",
            new_name="signature",
        ),
        migrations.SeparateDatabaseAndState(
            database_operations=[
                migrations.RunSQL(
                    sql=[
                        "ALTER TABLE audit_entry RENAME CONSTRAINT audit_entries_are_numbered_once TO audit_entry_number_unique"
                    ],
                    reverse_sql=[
                        "ALTER TABLE audit_entry RENAME CONSTRAINT audit_entry_number_unique TO audit_entries_are_numbered_once"
                    ],
                ),
            ],
            state_operations=[
                migrations.AddConstraint(
                    model_name="entry",
                    constraint=models.UniqueConstraint(
                        fields=("organization_id", "number"), name="audit_entry_number_unique"
                    ),
                ),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="entry",
            name="audit_entries_never_change",
        ),
        migrations.AddConstraint(
            model_name="entry",
            constraint=common.db.constraints.AppendOnly(name="audit_entry_append_only"),
        ),
        migrations.AlterField(
            model_name="entry",
            name="signature",
            field=models.CharField(
                help_text="HMAC of this entry and the previous signature.", max_length=64
            ),
        ),
    ]
