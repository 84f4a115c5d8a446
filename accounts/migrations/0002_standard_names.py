"""Renames fields, constraints and indexes, and updates help texts and labels.

Constraints and indexes are replaced only in the migration state, so none is rebuilt.
"""

import django.contrib.postgres.fields
import django.db.models.functions.text
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0001_initial"),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RemoveConstraint(
                    model_name="user",
                    name="emails_differ_by_more_than_case",
                ),
                migrations.RemoveConstraint(
                    model_name="organizationmember",
                    name="one_organization_role",
                ),
                migrations.RemoveConstraint(
                    model_name="invitation",
                    name="invited_role_suits_its_place",
                ),
                migrations.RemoveConstraint(
                    model_name="projectmember",
                    name="one_project_role",
                ),
            ],
        ),
        migrations.RenameField(
            model_name="token",
            old_name="made_by",
            new_name="parent_token",
        ),
        migrations.SeparateDatabaseAndState(
            database_operations=[
                migrations.RunSQL(
                    sql=[
                        "ALTER INDEX emails_differ_by_more_than_case RENAME TO user_lower_email_unique",
                        "ALTER TABLE accounts_organizationmember RENAME CONSTRAINT one_organization_role TO organization_member_unique",
                        "ALTER TABLE accounts_invitation RENAME CONSTRAINT invited_role_suits_its_place TO invitation_role_scope_check",
                        "ALTER TABLE accounts_projectmember RENAME CONSTRAINT one_project_role TO project_member_unique",
                    ],
                    reverse_sql=[
                        "ALTER INDEX user_lower_email_unique RENAME TO emails_differ_by_more_than_case",
                        "ALTER TABLE accounts_organizationmember RENAME CONSTRAINT organization_member_unique TO one_organization_role",
                        "ALTER TABLE accounts_invitation RENAME CONSTRAINT invitation_role_scope_check TO invited_role_suits_its_place",
                        "ALTER TABLE accounts_projectmember RENAME CONSTRAINT project_member_unique TO one_project_role",
                    ],
                ),
            ],
            state_operations=[
                migrations.AddConstraint(
                    model_name="user",
                    constraint=models.UniqueConstraint(
                        django.db.models.functions.text.Lower("email"),
                        name="user_lower_email_unique",
                        violation_error_message="A user with this email address already exists.",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="organizationmember",
                    constraint=models.UniqueConstraint(
                        fields=("organization", "user"), name="organization_member_unique"
                    ),
                ),
                migrations.AddConstraint(
                    model_name="invitation",
                    constraint=models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("project", None), ("role__in", ["owner", "member"])),
                            models.Q(
                                ("project__isnull", False),
                                ("role__in", ["viewer", "editor", "approver"]),
                            ),
                            _connector="OR",
                        ),
                        name="invitation_role_scope_check",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="projectmember",
                    constraint=models.UniqueConstraint(
                        fields=("project", "user"), name="project_member_unique"
                    ),
                ),
            ],
        ),
        migrations.AlterField(
            model_name="invitation",
            name="mailed_digest",
            field=models.CharField(
                editable=False,
                help_text="Hash of the emailed link's secret.",
                max_length=64,
                unique=True,
            ),
        ),
        migrations.AlterField(
            model_name="organization",
            name="runtime_enabled",
            field=models.BooleanField(
                default=False, help_text="If disabled, agents are hidden and no runs start."
            ),
        ),
        migrations.AlterField(
            model_name="token",
            name="scopes",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.CharField(
                    choices=[
                        ("agent.read", "View agents, runs and journals"),
                        ("agent.write", "Edit, run and stop agents, and answer confirmations"),
                        ("attention.approve", "Answer approvals and set a project's gates"),
                        ("content.read", "View projects, documents, media and facts"),
                        ("content.write", "Edit documents, media and facts, and send events"),
                        ("billing.manage", "View spend and invoices, and set ceilings"),
                        ("audit.read", "View the audit trail"),
                        ("people.manage", "Manage projects and members"),
                    ],
                    max_length=32,
                )
            ),
        ),
        migrations.AlterField(
            model_name="user",
            name="email_confirmed",
            field=models.BooleanField(
                default=True, help_text="Whether the user has verified this email address."
            ),
        ),
    ]
