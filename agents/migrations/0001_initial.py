import datetime
import uuid
from decimal import Decimal

import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
import django.db.models.functions.comparison
import django.db.models.functions.datetime
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import agents.event_filters
import common.db.jsontext
import connections.models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0001_initial"),
        ("billing", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Consumer",
            fields=[
                (
                    "project",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="consumer",
                        serialize=False,
                        to="accounts.project",
                    ),
                ),
                ("cursor", models.PositiveBigIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Process",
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
                    "kind",
                    models.CharField(
                        choices=[
                            ("worker", "Run worker"),
                            ("control", "Control worker"),
                            ("scheduler", "Scheduler"),
                        ],
                        max_length=16,
                    ),
                ),
                ("host", models.CharField(max_length=255)),
                ("pid", models.PositiveIntegerField()),
                (
                    "seen_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(),
                        help_text="By the database's clock.",
                    ),
                ),
                ("threads", models.PositiveIntegerField(default=0)),
                ("busy", models.PositiveIntegerField(default=0)),
                ("trouble", models.TextField(blank=True, help_text="Why it takes no runs.")),
            ],
            options={
                "verbose_name_plural": "processes",
            },
        ),
        migrations.CreateModel(
            name="Program",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("source", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="SandboxProfile",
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
                ("name", models.CharField(max_length=100, unique=True)),
                ("description", models.CharField(blank=True, max_length=300)),
                (
                    "image",
                    models.CharField(
                        blank=True,
                        help_text="It must be on every worker's engine. Leave empty for the default image.",
                        max_length=300,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[a-zA-Z0-9][\\w.:/@-]*\\Z", "This is not an image's name."
                            )
                        ],
                    ),
                ),
                (
                    "memory_mb",
                    models.PositiveIntegerField(
                        default=2048,
                        help_text="Files count toward this too.",
                        validators=[django.core.validators.MinValueValidator(32)],
                        verbose_name="memory (MB)",
                    ),
                ),
                (
                    "cpus",
                    models.DecimalField(
                        decimal_places=2,
                        default=Decimal("1"),
                        max_digits=5,
                        validators=[django.core.validators.MinValueValidator(Decimal("0.01"))],
                        verbose_name="CPUs",
                    ),
                ),
                (
                    "disk_mb",
                    models.PositiveIntegerField(
                        default=512,
                        help_text="For each writable folder.",
                        validators=[django.core.validators.MinValueValidator(1)],
                        verbose_name="disk (MB)",
                    ),
                ),
                (
                    "processes",
                    models.PositiveIntegerField(
                        default=256,
                        validators=[
                            django.core.validators.MinValueValidator(8),
                            django.core.validators.MaxValueValidator(100000),
                        ],
                    ),
                ),
                (
                    "hour_rate",
                    models.DecimalField(
                        decimal_places=6,
                        default=Decimal("0"),
                        help_text="What an hour awake costs, in the installation's currency.",
                        max_digits=14,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                    ),
                ),
                (
                    "offered",
                    models.BooleanField(
                        default=True,
                        help_text="When off, agents that have it keep it, and no other can choose it.",
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Agent",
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
                ("enabled", models.BooleanField(default=True)),
                ("archived_at", models.DateTimeField(blank=True, null=True)),
                (
                    "created_by",
                    models.ForeignKey(
                        help_text="Runs are attributed to this person.",
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="agents",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="AgentVersion",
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
                    "max_tokens",
                    models.PositiveBigIntegerField(
                        blank=True,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                ("max_tool_calls", models.PositiveIntegerField(blank=True, null=True)),
                (
                    "max_iterations",
                    models.PositiveIntegerField(
                        blank=True,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                ("author", models.CharField(max_length=500)),
                ("name", models.CharField(max_length=200)),
                (
                    "prompt",
                    models.TextField(
                        blank=True,
                        validators=[
                            django.core.validators.MaxLengthValidator(200000),
                            django.core.validators.ProhibitNullCharactersValidator(),
                        ],
                    ),
                ),
                (
                    "code",
                    models.TextField(
                        blank=True,
                        validators=[
                            django.core.validators.MaxLengthValidator(200000),
                            django.core.validators.ProhibitNullCharactersValidator(),
                        ],
                    ),
                ),
                (
                    "tools",
                    models.JSONField(
                        blank=True, default=dict, help_text="Platform tools and their gates."
                    ),
                ),
                (
                    "hosts",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(max_length=300),
                        blank=True,
                        default=list,
                        help_text="The hosts that its commands may reach, among those that the project allows.",
                        size=200,
                    ),
                ),
                (
                    "schedule",
                    models.CharField(
                        blank=True, help_text="A five-field cron line.", max_length=200
                    ),
                ),
                ("timezone", models.CharField(default="UTC", max_length=64)),
                (
                    "events",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(max_length=200),
                        blank=True,
                        default=list,
                        size=None,
                    ),
                ),
                (
                    "coalesce_seconds",
                    models.PositiveIntegerField(
                        default=0,
                        help_text="How long a run waits for more triggers on the same subject.",
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(86400),
                        ],
                    ),
                ),
                (
                    "time_limit_seconds",
                    models.PositiveIntegerField(
                        default=900,
                        help_text="How long a run may be awake.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(86400),
                        ],
                    ),
                ),
                (
                    "deadline_seconds",
                    models.PositiveIntegerField(
                        default=2592000,
                        help_text="How long a run may take in all, queuing and waiting included.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(31536000),
                        ],
                    ),
                ),
                (
                    "attention_seconds",
                    models.PositiveIntegerField(
                        default=86400,
                        help_text="How long a question waits for its answer.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(31536000),
                        ],
                    ),
                ),
                (
                    "escalate_seconds",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="When the owners are told of an unanswered question. Empty is halfway.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(31536000),
                        ],
                    ),
                ),
                (
                    "agent",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="versions",
                        to="agents.agent",
                    ),
                ),
                (
                    "model",
                    models.ForeignKey(
                        blank=True,
                        help_text="Leave empty for the default model.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="billing.languagemodel",
                    ),
                ),
                (
                    "sandbox_profile",
                    models.ForeignKey(
                        blank=True,
                        help_text="Leave empty for the default sandbox.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="agents.sandboxprofile",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="agent",
            name="version",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="agents.agentversion",
            ),
        ),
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
                        to="agents.mcpserver",
                    ),
                ),
            ],
            options={
                "verbose_name": "MCP tool",
                "ordering": ["name"],
            },
        ),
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
                        ),
                        size=None,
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
                        to="agents.receiver",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "deliveries",
            },
        ),
        migrations.CreateModel(
            name="Run",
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
                    "trigger",
                    models.CharField(
                        choices=[
                            ("manual", "Run now"),
                            ("job", "Job"),
                            ("schedule", "Schedule"),
                            ("event", "Event"),
                            ("webhook", "Webhook"),
                            ("agent", "Another agent"),
                            ("fork", "Fork"),
                            ("replay", "Replay"),
                        ],
                        max_length=16,
                    ),
                ),
                ("subject", models.CharField(blank=True, max_length=200)),
                (
                    "depth",
                    models.PositiveSmallIntegerField(
                        default=0, help_text="Agents in the chain before it."
                    ),
                ),
                ("input", common.db.jsontext.JSONTextField(blank=True, null=True)),
                (
                    "trigger_bytes",
                    models.PositiveIntegerField(
                        default=0, help_text="Size of its folded triggers."
                    ),
                ),
                ("fork_position", models.PositiveIntegerField(blank=True, null=True)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("waiting", "Waiting"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("canceled", "Canceled"),
                            ("halted", "Halted"),
                            ("timed_out", "Timed out"),
                            ("expired", "Expired"),
                            ("skipped", "Skipped"),
                        ],
                        default="queued",
                        max_length=16,
                    ),
                ),
                (
                    "cause",
                    models.CharField(
                        blank=True, help_text="The reason, for programs.", max_length=32
                    ),
                ),
                ("reason", models.TextField(blank=True)),
                (
                    "fault",
                    models.CharField(
                        blank=True,
                        choices=[("agent", "Agent"), ("platform", "Platform")],
                        max_length=16,
                    ),
                ),
                ("due_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("deadline", models.DateTimeField(blank=True, null=True)),
                ("started_at", models.DateTimeField(blank=True, null=True)),
                ("finished_at", models.DateTimeField(blank=True, null=True)),
                ("has_slot", models.BooleanField(default=False)),
                ("credential", models.CharField(blank=True, editable=False, max_length=64)),
                ("attempt_count", models.PositiveIntegerField(default=0)),
                ("wait_count", models.PositiveIntegerField(default=0)),
                (
                    "crash_count",
                    models.PositiveIntegerField(default=0, help_text="Since its last new step."),
                ),
                ("result", common.db.jsontext.JSONTextField(blank=True, null=True)),
                ("log", models.TextField(blank=True, help_text="What its program printed.")),
                ("traceback", models.TextField(blank=True)),
                (
                    "checkpoint",
                    models.BinaryField(help_text="File changes after its last step.", null=True),
                ),
                ("tokens", models.PositiveBigIntegerField(default=0)),
                ("tool_calls", models.PositiveIntegerField(default=0)),
                ("iterations", models.PositiveIntegerField(default=0)),
                ("awake", models.DurationField(default=datetime.timedelta)),
                (
                    "credits",
                    models.DecimalField(decimal_places=6, default=Decimal("0"), max_digits=20),
                ),
                ("skipped_count", models.PositiveIntegerField(default=0)),
                ("skipped_hour", models.DateTimeField(blank=True, null=True)),
                (
                    "diverged_at",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="The position at which the program took another path.",
                        null=True,
                    ),
                ),
                (
                    "journal_removed_at",
                    models.DateTimeField(
                        blank=True,
                        help_text="Its files, input, result, log and questions went too.",
                        null=True,
                    ),
                ),
                ("files_removed_at", models.DateTimeField(blank=True, null=True)),
                ("triggers_removed_at", models.DateTimeField(blank=True, null=True)),
                (
                    "is_fileless",
                    models.BooleanField(
                        db_default=False,
                        default=False,
                        help_text="Retention found no files to remove.",
                    ),
                ),
                (
                    "agent",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="runs",
                        to="agents.agent",
                    ),
                ),
                (
                    "forked_from",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="forks",
                        to="agents.run",
                    ),
                ),
                (
                    "model",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="billing.languagemodel",
                    ),
                ),
                (
                    "organization",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="accounts.organization",
                    ),
                ),
                (
                    "origin",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        help_text="The run whose triggers a fork or a replay sees.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="agents.run",
                    ),
                ),
                (
                    "program",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="agents.program",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="runs",
                        to="accounts.project",
                    ),
                ),
                (
                    "replay_of",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="agents.run",
                    ),
                ),
                (
                    "version",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="agents.agentversion",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Decision",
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
                    "trigger",
                    models.CharField(
                        choices=[
                            ("manual", "Run now"),
                            ("job", "Job"),
                            ("schedule", "Schedule"),
                            ("event", "Event"),
                            ("webhook", "Webhook"),
                            ("agent", "Another agent"),
                            ("fork", "Fork"),
                            ("replay", "Replay"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "sender",
                    models.CharField(help_text="Who or what sent the trigger.", max_length=500),
                ),
                ("subject", models.CharField(blank=True, max_length=200)),
                ("input", common.db.jsontext.JSONTextField(blank=True, null=True)),
                ("depth", models.PositiveSmallIntegerField(default=0)),
                ("event_type", models.CharField(blank=True, max_length=200)),
                ("event_id", models.UUIDField(blank=True, null=True)),
                (
                    "slot",
                    models.DateTimeField(blank=True, help_text="The schedule's slot.", null=True),
                ),
                (
                    "outcome",
                    models.CharField(
                        choices=[
                            ("fired", "Fired"),
                            ("suppressed", "Suppressed"),
                            ("coalesced", "Coalesced"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "cause",
                    models.CharField(
                        blank=True, help_text="The reason, for programs.", max_length=32
                    ),
                ),
                ("reason", models.TextField()),
                (
                    "retry_after",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="For a skipped trigger: seconds until there may be room.",
                        null=True,
                    ),
                ),
                (
                    "agent",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="decisions",
                        to="agents.agent",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="accounts.project",
                    ),
                ),
                (
                    "retry_of",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        help_text="The skipped trigger that a person chose to run after all.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="retries",
                        to="agents.decision",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        help_text="The run that it fired or was folded into, or the skipped row that counts it.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="decisions",
                        to="agents.run",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Attempt",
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
                ("worker_id", models.UUIDField()),
                (
                    "awake_at",
                    models.DateTimeField(
                        blank=True, help_text="When it got its sandbox.", null=True
                    ),
                ),
                (
                    "seen_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(),
                        help_text="By the database's clock.",
                    ),
                ),
                (
                    "activity",
                    common.db.jsontext.JSONTextField(
                        blank=True,
                        help_text="The step under way: kind, name, request, output so far.",
                        null=True,
                    ),
                ),
                (
                    "started_call",
                    common.db.jsontext.JSONTextField(
                        blank=True,
                        editable=False,
                        help_text="An outside call with no result yet: the step to record if none ever comes.",
                        null=True,
                    ),
                ),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                (
                    "outcome",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("ended", "The run ended"),
                            ("asked", "It stopped to ask"),
                            ("handed_over", "Its worker shut down"),
                            ("crashed", "Its sandbox or worker broke"),
                            ("lost", "Its worker went silent"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="attempts",
                        to="agents.run",
                    ),
                ),
            ],
            options={
                "ordering": ["number"],
            },
        ),
        migrations.CreateModel(
            name="Schedule",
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
                ("line", models.CharField(blank=True, max_length=200)),
                ("timezone", models.CharField(default="UTC", max_length=64)),
                (
                    "next_slot",
                    models.DateTimeField(
                        blank=True,
                        help_text="Empty while the agent is off or has no schedule.",
                        null=True,
                    ),
                ),
                (
                    "last_slot",
                    models.DateTimeField(blank=True, help_text="The last one decided.", null=True),
                ),
                ("missed_count", models.PositiveBigIntegerField(default=0)),
                ("last_missed_slot", models.DateTimeField(blank=True, null=True)),
                (
                    "agent",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="schedule",
                        to="agents.agent",
                    ),
                ),
                (
                    "organization",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="accounts.organization",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ScheduleTrouble",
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
                ("is_skipped", models.BooleanField()),
                ("run_id", models.UUIDField(help_text="The first such run.")),
                (
                    "mail_at",
                    models.DateTimeField(
                        db_index=True, default=django.utils.timezone.now, null=True
                    ),
                ),
                (
                    "agent",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="agents.agent",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "position",
                    models.PositiveIntegerField(help_text="Its place in the journal, from 0."),
                ),
                (
                    "call",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="Which of the program's calls it answers, from 0.",
                        null=True,
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("model", "Model"),
                            ("tool", "Tool"),
                            ("world", "World"),
                            ("interrupt", "Interrupt"),
                            ("clock", "Clock"),
                            ("random", "Random"),
                            ("cache", "Cache"),
                        ],
                        max_length=16,
                    ),
                ),
                ("name", models.CharField(max_length=200)),
                (
                    "digest",
                    models.CharField(
                        blank=True, help_text="Of what the program asked.", max_length=64
                    ),
                ),
                ("request", common.db.jsontext.JSONTextField()),
                (
                    "result",
                    common.db.jsontext.JSONTextField(
                        blank=True, help_text="Empty while a question is open.", null=True
                    ),
                ),
                (
                    "exchange",
                    common.db.jsontext.JSONTextField(
                        blank=True,
                        help_text="A model's reply verbatim, and how it was asked.",
                        null=True,
                    ),
                ),
                ("checkpoint", models.BinaryField(help_text="The files that changed.", null=True)),
                ("started_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("duration_ms", models.PositiveBigIntegerField(default=0)),
                ("tokens", models.PositiveBigIntegerField(default=0)),
                (
                    "credits",
                    models.DecimalField(decimal_places=6, default=Decimal("0"), max_digits=20),
                ),
                ("reused", models.BooleanField(default=False)),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="steps",
                        to="agents.run",
                    ),
                ),
            ],
            options={
                "ordering": ["position"],
            },
        ),
        migrations.CreateModel(
            name="Interrupt",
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
                    "kind",
                    models.CharField(
                        choices=[("confirmation", "Confirmation"), ("approval", "Approval")],
                        max_length=16,
                    ),
                ),
                ("question", models.TextField(blank=True, help_text="The agent's own words.")),
                ("tool", models.CharField(blank=True, max_length=200)),
                ("arguments", common.db.jsontext.JSONTextField(blank=True, null=True)),
                (
                    "preview",
                    common.db.jsontext.JSONTextField(
                        blank=True, help_text="What the tool says it would do.", null=True
                    ),
                ),
                (
                    "call",
                    models.PositiveIntegerField(
                        help_text="The program's call that an answer covers."
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("escalated", "Escalated"),
                            ("answered", "Answered"),
                            ("expired", "Expired"),
                        ],
                        default="pending",
                        max_length=16,
                    ),
                ),
                ("escalate_at", models.DateTimeField()),
                ("deadline", models.DateTimeField()),
                (
                    "mail_at",
                    models.DateTimeField(
                        blank=True, help_text="When to tell people of it.", null=True
                    ),
                ),
                ("approved", models.BooleanField(blank=True, null=True)),
                (
                    "note",
                    models.TextField(
                        blank=True, help_text="The answer's note, or why there was no answer."
                    ),
                ),
                ("answered_by", models.CharField(blank=True, max_length=500)),
                ("closed_at", models.DateTimeField(blank=True, null=True)),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="accounts.project",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="interrupts",
                        to="agents.run",
                    ),
                ),
                (
                    "step",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="interrupt",
                        to="agents.step",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Subscription",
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
                    "cursor",
                    models.PositiveBigIntegerField(
                        help_text="The number of the last event behind it."
                    ),
                ),
                ("moved_at", models.DateTimeField(blank=True, null=True)),
                (
                    "agent",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="subscription",
                        to="agents.agent",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="subscriptions",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Webhook",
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
                ("enabled", models.BooleanField(default=True)),
                (
                    "scheme",
                    models.CharField(
                        choices=[
                            ("standard", "Standard Webhooks"),
                            ("github", "GitHub's signature"),
                            ("header", "A secret in a header"),
                        ],
                        default="standard",
                        help_text="How the sender proves itself.",
                        max_length=16,
                    ),
                ),
                (
                    "header",
                    models.CharField(
                        default="X-Webhook-Secret",
                        help_text="For a secret in a header: that header's name.",
                        max_length=100,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z0-9-]+\\Z", "Use letters, digits and hyphens."
                            )
                        ],
                    ),
                ),
                ("encrypted_secret", models.TextField(editable=False)),
                (
                    "event_type",
                    models.CharField(
                        help_text="The type of its events. GitHub's own is added to it, as in github.issues.",
                        max_length=100,
                        validators=[agents.event_filters.validate_custom_type],
                    ),
                ),
                (
                    "type_field",
                    models.CharField(
                        blank=True,
                        help_text="A field of the body whose value is added to the type.",
                        max_length=200,
                    ),
                ),
                (
                    "subject_field",
                    models.CharField(
                        blank=True,
                        help_text="The field that says what a delivery is about, such as issue.id, for coalescing.",
                        max_length=200,
                    ),
                ),
                ("accepted_at", models.DateTimeField(blank=True, editable=False, null=True)),
                ("refused_at", models.DateTimeField(blank=True, editable=False, null=True)),
                ("refusal", models.CharField(blank=True, editable=False, max_length=500)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="webhooks",
                        to="accounts.project",
                    ),
                ),
            ],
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
        migrations.CreateModel(
            name="KillSwitch",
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
                ("reason", models.CharField(max_length=500)),
                ("by_staff", models.BooleanField(default=False)),
                ("set_by", models.CharField(max_length=500)),
                (
                    "agent",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="kill_switches",
                        to="agents.agent",
                    ),
                ),
                (
                    "organization",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="kill_switches",
                        to="accounts.organization",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "kill switches",
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            ("agent", None), ("organization__isnull", False), _connector="OR"
                        ),
                        name="an_agents_switch_names_its_organization",
                    ),
                    models.UniqueConstraint(
                        django.db.models.functions.comparison.Coalesce(
                            "agent",
                            "organization",
                            models.Value(uuid.UUID("00000000-0000-0000-0000-000000000000")),
                            output_field=models.UUIDField(),
                        ),
                        models.F("by_staff"),
                        name="one_switch_for_staff_and_one_for_others",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="LeastGate",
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
                ("tool", models.CharField(max_length=200)),
                (
                    "gate",
                    models.CharField(
                        choices=[
                            ("allow", "Allow"),
                            ("confirm", "Confirm"),
                            ("approve", "Approve"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="least_gates",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("project", "tool"), name="one_least_gate")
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
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["receiver", "-created_at"], name="delivery_by_receiver"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["created_at"], name="delivery_by_time"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("due_at", None), _negated=True),
                fields=["receiver", "due_at"],
                name="delivery_due",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["agent", "-created_at"], name="run_by_agent"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["project", "-created_at"], name="run_by_project"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                fields=["project", "status", "-created_at"], name="run_by_project_status"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                fields=["project", "trigger", "-created_at"], name="run_by_project_trigger"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["organization", "-created_at"], name="run_by_organization"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["-created_at"], name="run_by_time"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["status", "-created_at"], name="run_by_status"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("status__in", ("queued", "running"))),
                fields=["status", "organization"],
                name="run_going",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("status__in", ("queued", "running", "waiting"))),
                fields=["deadline"],
                name="run_live",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("origin", None), _negated=True),
                fields=["origin"],
                name="run_by_origin",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(
                    ("finished_at__isnull", False),
                    ("replay_of", None),
                    models.Q(("status", "skipped"), _negated=True),
                    ("journal_removed_at", None),
                ),
                fields=["finished_at"],
                name="run_with_journal",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(
                    ("finished_at__isnull", False),
                    ("replay_of", None),
                    models.Q(("status", "skipped"), _negated=True),
                    ("files_removed_at", None),
                    ("is_fileless", False),
                ),
                fields=["finished_at"],
                name="run_with_files",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(
                        ("finished_at", None), ("status__in", ("queued", "running", "waiting"))
                    ),
                    models.Q(
                        models.Q(("status__in", ("queued", "running", "waiting")), _negated=True),
                        ("finished_at__isnull", False),
                    ),
                    _connector="OR",
                ),
                name="only_final_runs_are_finished",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.CheckConstraint(
                condition=models.Q(("credential", ""), ("status", "running"), _connector="OR"),
                name="only_running_runs_have_a_credential",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("has_slot", False), ("status__in", ("queued", "running")), _connector="OR"
                ),
                name="only_going_runs_hold_slots",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(("status", "skipped")),
                fields=("agent", "cause", "skipped_hour"),
                name="one_skipped_row_per_limit_and_hour",
            ),
        ),
        migrations.AddIndex(
            model_name="decision",
            index=models.Index(fields=["agent", "-created_at"], name="decision_by_agent"),
        ),
        migrations.AddIndex(
            model_name="decision",
            index=models.Index(fields=["project", "-created_at"], name="decision_by_project"),
        ),
        migrations.AddIndex(
            model_name="decision",
            index=models.Index(fields=["run", "created_at"], name="decision_by_run"),
        ),
        migrations.AddIndex(
            model_name="decision",
            index=models.Index(
                fields=["project", "outcome", "-created_at"], name="decision_by_outcome"
            ),
        ),
        migrations.AddIndex(
            model_name="decision",
            index=models.Index(fields=["-created_at"], name="decision_by_time"),
        ),
        migrations.AddIndex(
            model_name="decision",
            index=models.Index(
                condition=models.Q(("subject", ""), _negated=True),
                fields=["subject", "-created_at"],
                name="decision_by_subject",
            ),
        ),
        migrations.AddConstraint(
            model_name="decision",
            constraint=models.UniqueConstraint(
                condition=models.Q(("slot__isnull", False)),
                fields=("agent", "slot"),
                name="slots_fire_once",
            ),
        ),
        migrations.AddConstraint(
            model_name="decision",
            constraint=models.UniqueConstraint(
                condition=models.Q(("event_id__isnull", False)),
                fields=("agent", "event_id"),
                name="events_are_decided_once",
            ),
        ),
        migrations.AddConstraint(
            model_name="decision",
            constraint=models.UniqueConstraint(
                condition=models.Q(("retry_of__isnull", False)),
                fields=("retry_of",),
                name="skips_run_once",
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                fields=("run", "number"), name="attempts_are_numbered_once"
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                condition=models.Q(("ended_at", None)),
                fields=("run",),
                name="one_open_attempt_per_run",
            ),
        ),
        migrations.AddConstraint(
            model_name="agentversion",
            constraint=models.UniqueConstraint(
                fields=("agent", "number"), name="versions_are_numbered_once"
            ),
        ),
        migrations.AddIndex(
            model_name="schedule",
            index=models.Index(fields=["next_slot"], name="schedule_due"),
        ),
        migrations.AddIndex(
            model_name="schedule",
            index=models.Index(
                fields=["organization", "next_slot"], name="schedule_by_organization"
            ),
        ),
        migrations.AddConstraint(
            model_name="scheduletrouble",
            constraint=models.UniqueConstraint(
                fields=("agent", "is_skipped"), name="creators_are_told_once"
            ),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(
                fields=("run", "position"), name="one_step_per_position"
            ),
        ),
        migrations.AddIndex(
            model_name="interrupt",
            index=models.Index(fields=["project", "-created_at"], name="interrupt_by_project"),
        ),
        migrations.AddIndex(
            model_name="interrupt",
            index=models.Index(
                condition=models.Q(("state__in", ("pending", "escalated"))),
                fields=["deadline"],
                name="interrupt_open",
            ),
        ),
        migrations.AddIndex(
            model_name="interrupt",
            index=models.Index(
                condition=models.Q(("state", "pending")),
                fields=["escalate_at"],
                name="interrupt_pending",
            ),
        ),
        migrations.AddIndex(
            model_name="interrupt",
            index=models.Index(
                condition=models.Q(("mail_at__isnull", False)),
                fields=["mail_at"],
                name="interrupt_to_mail",
            ),
        ),
        migrations.AddConstraint(
            model_name="interrupt",
            constraint=models.UniqueConstraint(
                condition=models.Q(("state__in", ("pending", "escalated"))),
                fields=("run",),
                name="one_open_question_per_run",
            ),
        ),
        migrations.AddConstraint(
            model_name="interrupt",
            constraint=models.CheckConstraint(
                condition=models.Q(("approved", None), ("state", "answered"), _connector="OR"),
                name="silence_is_never_consent",
            ),
        ),
        migrations.AddConstraint(
            model_name="webhook",
            constraint=models.CheckConstraint(
                condition=models.Q(("encrypted_secret", ""), _negated=True),
                name="webhooks_have_a_secret",
            ),
        ),
    ]
