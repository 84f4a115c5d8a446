"""Renames models, fields, constraints and indexes, and updates help texts and labels.

Constraints and indexes are replaced only in the migration state, so none is rebuilt.
"""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("common", "0002_mail_deliveries_and_key_fingerprints"),
    ]

    operations = [
        migrations.RenameModel(
            old_name="Receipt",
            new_name="IdempotencyRecord",
        ),
        migrations.RenameModel(
            old_name="BlobUse",
            new_name="BlobReference",
        ),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RemoveConstraint(
                    model_name="blob",
                    name="contents_are_stored_once",
                ),
                migrations.RemoveIndex(
                    model_name="blob",
                    name="blob_due",
                ),
                migrations.RemoveConstraint(
                    model_name="blobreference",
                    name="one_use_per_holder",
                ),
            ],
        ),
        migrations.RenameField(
            model_name="idempotencyrecord",
            old_name="sealed_answer",
            new_name="result_ciphertext",
        ),
        migrations.RenameField(
            model_name="blob",
            old_name="free_at",
            new_name="delete_after",
        ),
        migrations.RenameField(
            model_name="blob",
            old_name="is_doomed",
            new_name="is_pending_deletion",
        ),
        migrations.RenameField(
            model_name="blobreference",
            old_name="holder_id",
            new_name="owner_id",
        ),
        migrations.SeparateDatabaseAndState(
            database_operations=[
                migrations.RunSQL(
                    sql=[
                        "ALTER INDEX contents_are_stored_once RENAME TO blob_digest_unique",
                        "ALTER TABLE common_blobreference RENAME CONSTRAINT one_use_per_holder TO blob_reference_unique",
                    ],
                    reverse_sql=[
                        "ALTER INDEX blob_digest_unique RENAME TO contents_are_stored_once",
                        "ALTER TABLE common_blobreference RENAME CONSTRAINT blob_reference_unique TO one_use_per_holder",
                    ],
                ),
            ],
            state_operations=[
                migrations.AddConstraint(
                    model_name="blob",
                    constraint=models.UniqueConstraint(
                        condition=models.Q(("is_pending_deletion", False)),
                        fields=("organization_id", "digest"),
                        name="blob_digest_unique",
                    ),
                ),
                migrations.AddIndex(
                    model_name="blob",
                    index=models.Index(
                        condition=models.Q(("delete_after", None), _negated=True),
                        fields=["delete_after"],
                        name="blob_due",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="blobreference",
                    constraint=models.UniqueConstraint(
                        fields=("owner_id", "blob"), name="blob_reference_unique"
                    ),
                ),
            ],
        ),
        migrations.RenameIndex(
            model_name="blobreference",
            new_name="blob_reference_due",
            old_name="blob_use_due",
        ),
        migrations.AlterField(
            model_name="blob",
            name="delete_after",
            field=models.DateTimeField(
                help_text="When to delete the blob if it is unreferenced.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="blob",
            name="is_pending_deletion",
            field=models.BooleanField(
                default=False, help_text="If true, new references are rejected."
            ),
        ),
        migrations.AlterField(
            model_name="blobreference",
            name="blob",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="references",
                to="common.blob",
            ),
        ),
        migrations.AlterField(
            model_name="blobreference",
            name="check_at",
            field=models.DateTimeField(
                help_text="When to verify that the owner uses the blob. Empty once confirmed.",
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="idempotencyrecord",
            name="digest",
            field=models.CharField(
                help_text="Hash of the user and key.",
                max_length=64,
                primary_key=True,
                serialize=False,
            ),
        ),
        migrations.AlterField(
            model_name="maildelivery",
            name="digest",
            field=models.CharField(
                help_text="Hash of the mailing and the recipient.",
                max_length=64,
                primary_key=True,
                serialize=False,
            ),
        ),
    ]
