"""Renames fields, constraints and indexes, and updates help texts and labels.

Constraints and indexes are replaced only in the migration state, so none is rebuilt.
"""

from django.db import migrations, models

import common.db.jsontext


class Migration(migrations.Migration):
    dependencies = [
        ("connections", "0001_initial"),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RemoveConstraint(
                    model_name="mcpserver",
                    name="one_mcpserver_per_name",
                ),
                migrations.RemoveConstraint(
                    model_name="mcptool",
                    name="one_mcp_tool_per_name",
                ),
                migrations.RemoveConstraint(
                    model_name="boundsecret",
                    name="one_boundsecret_per_name",
                ),
                migrations.RemoveConstraint(
                    model_name="egresshost",
                    name="one_egress_host",
                ),
                migrations.RemoveConstraint(
                    model_name="httpendpoint",
                    name="one_httpendpoint_per_name",
                ),
            ],
        ),
        migrations.RenameField(
            model_name="mcpserver",
            old_name="trouble",
            new_name="last_error",
        ),
        migrations.SeparateDatabaseAndState(
            database_operations=[
                migrations.RunSQL(
                    sql=[
                        "ALTER TABLE connections_mcpserver RENAME CONSTRAINT one_mcpserver_per_name TO mcpserver_name_unique",
                        "ALTER TABLE connections_mcptool RENAME CONSTRAINT one_mcp_tool_per_name TO mcp_tool_name_unique",
                        "ALTER TABLE connections_boundsecret RENAME CONSTRAINT one_boundsecret_per_name TO boundsecret_name_unique",
                        "ALTER TABLE connections_egresshost RENAME CONSTRAINT one_egress_host TO egress_host_unique",
                        "ALTER TABLE connections_httpendpoint RENAME CONSTRAINT one_httpendpoint_per_name TO httpendpoint_name_unique",
                    ],
                    reverse_sql=[
                        "ALTER TABLE connections_mcpserver RENAME CONSTRAINT mcpserver_name_unique TO one_mcpserver_per_name",
                        "ALTER TABLE connections_mcptool RENAME CONSTRAINT mcp_tool_name_unique TO one_mcp_tool_per_name",
                        "ALTER TABLE connections_boundsecret RENAME CONSTRAINT boundsecret_name_unique TO one_boundsecret_per_name",
                        "ALTER TABLE connections_egresshost RENAME CONSTRAINT egress_host_unique TO one_egress_host",
                        "ALTER TABLE connections_httpendpoint RENAME CONSTRAINT httpendpoint_name_unique TO one_httpendpoint_per_name",
                    ],
                ),
            ],
            state_operations=[
                migrations.AddConstraint(
                    model_name="mcpserver",
                    constraint=models.UniqueConstraint(
                        fields=("project", "name"), name="mcpserver_name_unique"
                    ),
                ),
                migrations.AddConstraint(
                    model_name="mcptool",
                    constraint=models.UniqueConstraint(
                        fields=("server", "name"), name="mcp_tool_name_unique"
                    ),
                ),
                migrations.AddConstraint(
                    model_name="boundsecret",
                    constraint=models.UniqueConstraint(
                        fields=("project", "name"), name="boundsecret_name_unique"
                    ),
                ),
                migrations.AddConstraint(
                    model_name="egresshost",
                    constraint=models.UniqueConstraint(
                        fields=("project", "host"), name="egress_host_unique"
                    ),
                ),
                migrations.AddConstraint(
                    model_name="httpendpoint",
                    constraint=models.UniqueConstraint(
                        fields=("project", "name"), name="httpendpoint_name_unique"
                    ),
                ),
            ],
        ),
        migrations.AlterField(
            model_name="httpendpoint",
            name="description",
            field=models.CharField(
                blank=True,
                help_text="The tool description that is sent to the model.",
                max_length=2000,
            ),
        ),
        migrations.AlterField(
            model_name="mcpserver",
            name="last_error",
            field=models.TextField(
                blank=True, editable=False, help_text="The error from the last check."
            ),
        ),
        migrations.AlterField(
            model_name="mcptool",
            name="accepted",
            field=common.db.jsontext.JSONTextField(help_text="The definition that agents use."),
        ),
        migrations.AlterField(
            model_name="mcptool",
            name="name",
            field=models.CharField(help_text="The name in agents' tool lists.", max_length=64),
        ),
        migrations.AlterField(
            model_name="mcptool",
            name="offered",
            field=common.db.jsontext.JSONTextField(
                blank=True, help_text="The server's latest definition.", null=True
            ),
        ),
    ]
