"""Adopts tables that the `agents` app created, so it changes only the migration state."""

import uuid

import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import common.db.jsontext
import connections.models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0001_initial"),
        ("agents", "0007_move_connections_and_notifications"),
    ]

    state_operations = [
        migrations.CreateModel(
            name="McpServer",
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
                    "name",
                    models.CharField(
                        max_length=30,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[a-z][a-z0-9_]*\\Z",
                                "Use lowercase letters, digits and _, and begin with a letter.",
                            )
                        ],
                    ),
                ),
                ("url", models.CharField(max_length=2000, verbose_name="URL")),
                ("secret_header_names", models.JSONField(blank=True, default=list, editable=False)),
                ("encrypted_headers", models.TextField(blank=True, editable=False)),
                (
                    "timeout_seconds",
                    models.PositiveIntegerField(
                        default=60,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(300),
                        ],
                    ),
                ),
                ("checked_at", models.DateTimeField(blank=True, editable=False, null=True)),
                (
                    "trouble",
                    models.TextField(
                        blank=True, editable=False, help_text="Why the last check failed."
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "verbose_name": "MCP server",
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="McpTool",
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
                ("name", models.CharField(help_text="As access lists know it.", max_length=64)),
                (
                    "accepted",
                    common.db.jsontext.JSONTextField(
                        help_text="The definition that agents are given."
                    ),
                ),
                (
                    "offered",
                    common.db.jsontext.JSONTextField(
                        blank=True, help_text="What the server last listed.", null=True
                    ),
                ),
                (
                    "server",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tools",
                        to="connections.mcpserver",
                    ),
                ),
            ],
            options={
                "verbose_name": "MCP tool",
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="BoundSecret",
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
                    "name",
                    models.CharField(
                        max_length=30,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[a-z][a-z0-9_]*\\Z",
                                "Use lowercase letters, digits and _, and begin with a letter.",
                            )
                        ],
                    ),
                ),
                ("url", models.CharField(max_length=2000, verbose_name="URL")),
                ("secret_header_names", models.JSONField(blank=True, default=list, editable=False)),
                ("encrypted_headers", models.TextField(blank=True, editable=False)),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "verbose_name": "secret",
                "abstract": False,
                "constraints": [
                    models.UniqueConstraint(
                        fields=("project", "name"), name="one_boundsecret_per_name"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="EgressHost",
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
                ("host", models.CharField(max_length=300)),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("project", "host"), name="one_egress_host")
                ],
            },
        ),
        migrations.CreateModel(
            name="HttpEndpoint",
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
                    "name",
                    models.CharField(
                        max_length=30,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[a-z][a-z0-9_]*\\Z",
                                "Use lowercase letters, digits and _, and begin with a letter.",
                            )
                        ],
                    ),
                ),
                ("url", models.CharField(max_length=2000, verbose_name="URL")),
                ("secret_header_names", models.JSONField(blank=True, default=list, editable=False)),
                ("encrypted_headers", models.TextField(blank=True, editable=False)),
                (
                    "description",
                    models.CharField(
                        blank=True, help_text="Tells the model what the call does.", max_length=2000
                    ),
                ),
                (
                    "method",
                    models.CharField(
                        choices=[
                            ("GET", "GET"),
                            ("POST", "POST"),
                            ("PUT", "PUT"),
                            ("PATCH", "PATCH"),
                            ("DELETE", "DELETE"),
                        ],
                        default="POST",
                        max_length=8,
                    ),
                ),
                (
                    "parameters",
                    common.db.jsontext.JSONTextField(
                        blank=True, default=connections.models.build_empty_parameter_schema
                    ),
                ),
                ("headers", models.JSONField(blank=True, default=dict)),
                (
                    "timeout_seconds",
                    models.PositiveIntegerField(
                        default=30,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(300),
                        ],
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "verbose_name": "HTTP endpoint",
                "abstract": False,
                "constraints": [
                    models.UniqueConstraint(
                        fields=("project", "name"), name="one_httpendpoint_per_name"
                    )
                ],
            },
        ),
        migrations.AddConstraint(
            model_name="mcpserver",
            constraint=models.UniqueConstraint(
                fields=("project", "name"), name="one_mcpserver_per_name"
            ),
        ),
        migrations.AddConstraint(
            model_name="mcptool",
            constraint=models.UniqueConstraint(
                fields=("server", "name"), name="one_mcp_tool_per_name"
            ),
        ),
    ]

    operations = [migrations.SeparateDatabaseAndState(state_operations=state_operations)]
