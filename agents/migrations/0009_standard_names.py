"""Renames models, fields, constraints and indexes, and updates help texts and labels.

Constraints and indexes are replaced only in the migration state, so none is rebuilt.
"""

import uuid
from decimal import Decimal

import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
import django.db.models.functions.comparison
import django.db.models.functions.datetime
from django.conf import settings
from django.db import migrations, models

import agents.event_filters
import common.db.jsontext


class Migration(migrations.Migration):
    dependencies = [
        ("agents", "0008_run_sandbox_image"),
    ]

    operations = [
        migrations.RenameModel(
            old_name="ScheduleTrouble",
            new_name="ScheduleAlert",
        ),
        migrations.RenameModel(
            old_name="LeastGate",
            new_name="MinimumGate",
        ),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RemoveConstraint(
                    model_name="agentversion",
                    name="versions_are_numbered_once",
                ),
                migrations.RemoveConstraint(
                    model_name="run",
                    name="only_final_runs_are_finished",
                ),
                migrations.RemoveConstraint(
                    model_name="run",
                    name="only_running_runs_have_a_credential",
                ),
                migrations.RemoveConstraint(
                    model_name="run",
                    name="only_going_runs_hold_slots",
                ),
                migrations.RemoveConstraint(
                    model_name="run",
                    name="one_skipped_row_per_limit_and_hour",
                ),
                migrations.RemoveIndex(
                    model_name="run",
                    name="run_with_files",
                ),
                migrations.RemoveConstraint(
                    model_name="decision",
                    name="slots_fire_once",
                ),
                migrations.RemoveConstraint(
                    model_name="decision",
                    name="events_are_decided_once",
                ),
                migrations.RemoveConstraint(
                    model_name="decision",
                    name="skips_run_once",
                ),
                migrations.RemoveConstraint(
                    model_name="attempt",
                    name="attempts_are_numbered_once",
                ),
                migrations.RemoveConstraint(
                    model_name="attempt",
                    name="one_open_attempt_per_run",
                ),
                migrations.RemoveIndex(
                    model_name="schedule",
                    name="schedule_due",
                ),
                migrations.RemoveIndex(
                    model_name="schedule",
                    name="schedule_by_organization",
                ),
                migrations.RemoveConstraint(
                    model_name="step",
                    name="one_step_per_position",
                ),
                migrations.RemoveConstraint(
                    model_name="interrupt",
                    name="one_open_question_per_run",
                ),
                migrations.RemoveConstraint(
                    model_name="interrupt",
                    name="silence_is_never_consent",
                ),
                migrations.RemoveIndex(
                    model_name="interrupt",
                    name="interrupt_to_mail",
                ),
                migrations.RemoveConstraint(
                    model_name="webhook",
                    name="webhooks_have_a_secret",
                ),
                migrations.RemoveConstraint(
                    model_name="killswitch",
                    name="an_agents_switch_names_its_organization",
                ),
                migrations.RemoveConstraint(
                    model_name="killswitch",
                    name="one_switch_for_staff_and_one_for_others",
                ),
                migrations.RemoveConstraint(
                    model_name="schedulealert",
                    name="creators_are_told_once",
                ),
                migrations.RemoveConstraint(
                    model_name="minimumgate",
                    name="one_least_gate",
                ),
            ],
        ),
        migrations.RenameField(
            model_name="decision",
            old_name="slot",
            new_name="fire_time",
        ),
        migrations.RenameField(
            model_name="interrupt",
            old_name="mail_at",
            new_name="email_due_at",
        ),
        migrations.RenameField(
            model_name="process",
            old_name="seen_at",
            new_name="last_heartbeat_at",
        ),
        migrations.RenameField(
            model_name="process",
            old_name="threads",
            new_name="thread_count",
        ),
        migrations.RenameField(
            model_name="process",
            old_name="busy",
            new_name="busy_thread_count",
        ),
        migrations.RenameField(
            model_name="process",
            old_name="trouble",
            new_name="last_error",
        ),
        migrations.RenameField(
            model_name="attempt",
            old_name="awake_at",
            new_name="sandbox_started_at",
        ),
        migrations.RenameField(
            model_name="attempt",
            old_name="seen_at",
            new_name="last_heartbeat_at",
        ),
        migrations.RenameField(
            model_name="run",
            old_name="has_slot",
            new_name="has_permit",
        ),
        migrations.RenameField(
            model_name="run",
            old_name="credential",
            new_name="fencing_token_hash",
        ),
        migrations.RenameField(
            model_name="run",
            old_name="awake",
            new_name="active_duration",
        ),
        migrations.RenameField(
            model_name="run",
            old_name="is_fileless",
            new_name="has_no_files",
        ),
        migrations.RenameField(
            model_name="schedule",
            old_name="line",
            new_name="cron_expression",
        ),
        migrations.RenameField(
            model_name="schedule",
            old_name="next_slot",
            new_name="next_fire_time",
        ),
        migrations.RenameField(
            model_name="schedule",
            old_name="last_slot",
            new_name="last_fire_time",
        ),
        migrations.RenameField(
            model_name="schedule",
            old_name="last_missed_slot",
            new_name="last_missed_fire_time",
        ),
        migrations.RenameField(
            model_name="subscription",
            old_name="moved_at",
            new_name="cursor_updated_at",
        ),
        migrations.RenameField(
            model_name="webhook",
            old_name="refused_at",
            new_name="rejected_at",
        ),
        migrations.RenameField(
            model_name="webhook",
            old_name="refusal",
            new_name="rejection_reason",
        ),
        migrations.RenameField(
            model_name="schedulealert",
            old_name="mail_at",
            new_name="email_due_at",
        ),
        migrations.SeparateDatabaseAndState(
            database_operations=[
                migrations.RunSQL(
                    sql=[
                        "ALTER TABLE agents_agentversion RENAME CONSTRAINT versions_are_numbered_once TO agent_version_number_unique",
                        "ALTER TABLE agents_run RENAME CONSTRAINT only_final_runs_are_finished TO run_finished_at_status_check",
                        "ALTER TABLE agents_run RENAME CONSTRAINT only_running_runs_have_a_credential TO run_fencing_token_status_check",
                        "ALTER TABLE agents_run RENAME CONSTRAINT only_going_runs_hold_slots TO run_permit_status_check",
                        "ALTER INDEX one_skipped_row_per_limit_and_hour RENAME TO run_skipped_cause_hour_unique",
                        "ALTER INDEX slots_fire_once RENAME TO decision_fire_time_unique",
                        "ALTER INDEX events_are_decided_once RENAME TO decision_event_unique",
                        "ALTER INDEX skips_run_once RENAME TO decision_retry_of_unique",
                        "ALTER TABLE agents_attempt RENAME CONSTRAINT attempts_are_numbered_once TO attempt_number_unique",
                        "ALTER INDEX one_open_attempt_per_run RENAME TO attempt_open_run_unique",
                        "ALTER TABLE agents_step RENAME CONSTRAINT one_step_per_position TO step_position_unique",
                        "ALTER INDEX one_open_question_per_run RENAME TO interrupt_open_run_unique",
                        "ALTER TABLE agents_interrupt RENAME CONSTRAINT silence_is_never_consent TO interrupt_approved_state_check",
                        "ALTER INDEX interrupt_to_mail RENAME TO interrupt_email_due",
                        "ALTER TABLE agents_webhook RENAME CONSTRAINT webhooks_have_a_secret TO webhook_secret_check",
                        "ALTER TABLE agents_killswitch RENAME CONSTRAINT an_agents_switch_names_its_organization TO kill_switch_organization_check",
                        "ALTER INDEX one_switch_for_staff_and_one_for_others RENAME TO kill_switch_scope_by_staff_unique",
                        "ALTER TABLE agents_schedulealert RENAME CONSTRAINT creators_are_told_once TO schedule_alert_unique",
                        "ALTER TABLE agents_minimumgate RENAME CONSTRAINT one_least_gate TO minimum_gate_tool_unique",
                    ],
                    reverse_sql=[
                        "ALTER TABLE agents_agentversion RENAME CONSTRAINT agent_version_number_unique TO versions_are_numbered_once",
                        "ALTER TABLE agents_run RENAME CONSTRAINT run_finished_at_status_check TO only_final_runs_are_finished",
                        "ALTER TABLE agents_run RENAME CONSTRAINT run_fencing_token_status_check TO only_running_runs_have_a_credential",
                        "ALTER TABLE agents_run RENAME CONSTRAINT run_permit_status_check TO only_going_runs_hold_slots",
                        "ALTER INDEX run_skipped_cause_hour_unique RENAME TO one_skipped_row_per_limit_and_hour",
                        "ALTER INDEX decision_fire_time_unique RENAME TO slots_fire_once",
                        "ALTER INDEX decision_event_unique RENAME TO events_are_decided_once",
                        "ALTER INDEX decision_retry_of_unique RENAME TO skips_run_once",
                        "ALTER TABLE agents_attempt RENAME CONSTRAINT attempt_number_unique TO attempts_are_numbered_once",
                        "ALTER INDEX attempt_open_run_unique RENAME TO one_open_attempt_per_run",
                        "ALTER TABLE agents_step RENAME CONSTRAINT step_position_unique TO one_step_per_position",
                        "ALTER INDEX interrupt_open_run_unique RENAME TO one_open_question_per_run",
                        "ALTER TABLE agents_interrupt RENAME CONSTRAINT interrupt_approved_state_check TO silence_is_never_consent",
                        "ALTER INDEX interrupt_email_due RENAME TO interrupt_to_mail",
                        "ALTER TABLE agents_webhook RENAME CONSTRAINT webhook_secret_check TO webhooks_have_a_secret",
                        "ALTER TABLE agents_killswitch RENAME CONSTRAINT kill_switch_organization_check TO an_agents_switch_names_its_organization",
                        "ALTER INDEX kill_switch_scope_by_staff_unique RENAME TO one_switch_for_staff_and_one_for_others",
                        "ALTER TABLE agents_schedulealert RENAME CONSTRAINT schedule_alert_unique TO creators_are_told_once",
                        "ALTER TABLE agents_minimumgate RENAME CONSTRAINT minimum_gate_tool_unique TO one_least_gate",
                    ],
                ),
            ],
            state_operations=[
                migrations.AddConstraint(
                    model_name="agentversion",
                    constraint=models.UniqueConstraint(
                        fields=("agent", "number"), name="agent_version_number_unique"
                    ),
                ),
                migrations.AddConstraint(
                    model_name="run",
                    constraint=models.CheckConstraint(
                        condition=models.Q(
                            models.Q(
                                ("finished_at", None),
                                ("status__in", ("queued", "running", "waiting")),
                            ),
                            models.Q(
                                models.Q(
                                    ("status__in", ("queued", "running", "waiting")), _negated=True
                                ),
                                ("finished_at__isnull", False),
                            ),
                            _connector="OR",
                        ),
                        name="run_finished_at_status_check",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="run",
                    constraint=models.CheckConstraint(
                        condition=models.Q(
                            ("fencing_token_hash", ""), ("status", "running"), _connector="OR"
                        ),
                        name="run_fencing_token_status_check",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="run",
                    constraint=models.CheckConstraint(
                        condition=models.Q(
                            ("has_permit", False),
                            ("status__in", ("queued", "running")),
                            _connector="OR",
                        ),
                        name="run_permit_status_check",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="run",
                    constraint=models.UniqueConstraint(
                        condition=models.Q(("status", "skipped")),
                        fields=("agent", "cause", "skipped_hour"),
                        name="run_skipped_cause_hour_unique",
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
                            ("has_no_files", False),
                        ),
                        fields=["finished_at"],
                        name="run_with_files",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="decision",
                    constraint=models.UniqueConstraint(
                        condition=models.Q(("fire_time__isnull", False)),
                        fields=("agent", "fire_time"),
                        name="decision_fire_time_unique",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="decision",
                    constraint=models.UniqueConstraint(
                        condition=models.Q(("event_id__isnull", False)),
                        fields=("agent", "event_id"),
                        name="decision_event_unique",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="decision",
                    constraint=models.UniqueConstraint(
                        condition=models.Q(("retry_of__isnull", False)),
                        fields=("retry_of",),
                        name="decision_retry_of_unique",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="attempt",
                    constraint=models.UniqueConstraint(
                        fields=("run", "number"), name="attempt_number_unique"
                    ),
                ),
                migrations.AddConstraint(
                    model_name="attempt",
                    constraint=models.UniqueConstraint(
                        condition=models.Q(("ended_at", None)),
                        fields=("run",),
                        name="attempt_open_run_unique",
                    ),
                ),
                migrations.AddIndex(
                    model_name="schedule",
                    index=models.Index(fields=["next_fire_time"], name="schedule_due"),
                ),
                migrations.AddIndex(
                    model_name="schedule",
                    index=models.Index(
                        fields=["organization", "next_fire_time"], name="schedule_by_organization"
                    ),
                ),
                migrations.AddConstraint(
                    model_name="step",
                    constraint=models.UniqueConstraint(
                        fields=("run", "position"), name="step_position_unique"
                    ),
                ),
                migrations.AddConstraint(
                    model_name="interrupt",
                    constraint=models.UniqueConstraint(
                        condition=models.Q(("state__in", ("pending", "escalated"))),
                        fields=("run",),
                        name="interrupt_open_run_unique",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="interrupt",
                    constraint=models.CheckConstraint(
                        condition=models.Q(
                            ("approved", None), ("state", "answered"), _connector="OR"
                        ),
                        name="interrupt_approved_state_check",
                    ),
                ),
                migrations.AddIndex(
                    model_name="interrupt",
                    index=models.Index(
                        condition=models.Q(("email_due_at__isnull", False)),
                        fields=["email_due_at"],
                        name="interrupt_email_due",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="webhook",
                    constraint=models.CheckConstraint(
                        condition=models.Q(("encrypted_secret", ""), _negated=True),
                        name="webhook_secret_check",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="killswitch",
                    constraint=models.CheckConstraint(
                        condition=models.Q(
                            ("agent", None), ("organization__isnull", False), _connector="OR"
                        ),
                        name="kill_switch_organization_check",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="killswitch",
                    constraint=models.UniqueConstraint(
                        django.db.models.functions.comparison.Coalesce(
                            "agent",
                            "organization",
                            models.Value(uuid.UUID("00000000-0000-0000-0000-000000000000")),
                            output_field=models.UUIDField(),
                        ),
                        models.F("by_staff"),
                        name="kill_switch_scope_by_staff_unique",
                    ),
                ),
                migrations.AddConstraint(
                    model_name="schedulealert",
                    constraint=models.UniqueConstraint(
                        fields=("agent", "is_skipped"), name="schedule_alert_unique"
                    ),
                ),
                migrations.AddConstraint(
                    model_name="minimumgate",
                    constraint=models.UniqueConstraint(
                        fields=("project", "tool"), name="minimum_gate_tool_unique"
                    ),
                ),
            ],
        ),
        migrations.RenameIndex(
            model_name="run",
            new_name="run_active",
            old_name="run_going",
        ),
        migrations.RenameIndex(
            model_name="run",
            new_name="run_nonterminal",
            old_name="run_live",
        ),
        migrations.AlterField(
            model_name="agent",
            name="created_by",
            field=models.ForeignKey(
                help_text="Runs are attributed to this user.",
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AlterField(
            model_name="agent",
            name="unapproved_hosts",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.CharField(max_length=300),
                blank=True,
                default=list,
                help_text="Hosts added by an editor. Their bound secrets are withheld until approval.",
            ),
        ),
        migrations.AlterField(
            model_name="agentversion",
            name="attention_seconds",
            field=models.PositiveIntegerField(
                default=86400,
                help_text="Unanswered requests expire.",
                validators=[
                    django.core.validators.MinValueValidator(1),
                    django.core.validators.MaxValueValidator(31536000),
                ],
                verbose_name="approval timeout (seconds)",
            ),
        ),
        migrations.AlterField(
            model_name="agentversion",
            name="coalesce_seconds",
            field=models.PositiveIntegerField(
                default=0,
                help_text="Delay before a run starts, to coalesce triggers with the same subject.",
                validators=[
                    django.core.validators.MinValueValidator(0),
                    django.core.validators.MaxValueValidator(86400),
                ],
                verbose_name="coalescing window (seconds)",
            ),
        ),
        migrations.AlterField(
            model_name="agentversion",
            name="deadline_seconds",
            field=models.PositiveIntegerField(
                default=2592000,
                help_text="Includes time spent queued or waiting.",
                validators=[
                    django.core.validators.MinValueValidator(1),
                    django.core.validators.MaxValueValidator(31536000),
                ],
                verbose_name="total timeout (seconds)",
            ),
        ),
        migrations.AlterField(
            model_name="agentversion",
            name="escalate_seconds",
            field=models.PositiveIntegerField(
                blank=True,
                help_text="Delay before owners are notified. Defaults to half the approval timeout.",
                null=True,
                validators=[
                    django.core.validators.MinValueValidator(1),
                    django.core.validators.MaxValueValidator(31536000),
                ],
                verbose_name="escalation delay (seconds)",
            ),
        ),
        migrations.AlterField(
            model_name="agentversion",
            name="hosts",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.CharField(max_length=300),
                blank=True,
                default=list,
                help_text="Hosts that the sandbox can connect to. The project must also allow them.",
                size=200,
            ),
        ),
        migrations.AlterField(
            model_name="agentversion",
            name="schedule",
            field=models.CharField(
                blank=True, help_text="A five-field cron expression.", max_length=200
            ),
        ),
        migrations.AlterField(
            model_name="agentversion",
            name="time_limit_seconds",
            field=models.PositiveIntegerField(
                default=900,
                help_text="Excludes time spent queued or waiting.",
                validators=[
                    django.core.validators.MinValueValidator(1),
                    django.core.validators.MaxValueValidator(86400),
                ],
                verbose_name="execution timeout (seconds)",
            ),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="activity",
            field=common.db.jsontext.JSONTextField(
                blank=True,
                help_text="The current step's kind, name, request and output.",
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="last_heartbeat_at",
            field=models.DateTimeField(
                db_default=django.db.models.functions.datetime.Now(),
                help_text="Database server time.",
            ),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="outcome",
            field=models.CharField(
                blank=True,
                choices=[
                    ("ended", "Run finished"),
                    ("asked", "Suspended for input"),
                    ("handed_over", "Worker shut down"),
                    ("crashed", "Sandbox or worker crashed"),
                    ("lost", "Worker heartbeat lost"),
                ],
                max_length=16,
            ),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="sandbox_started_at",
            field=models.DateTimeField(
                blank=True, help_text="When sandbox metering started.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="started_call",
            field=common.db.jsontext.JSONTextField(
                blank=True,
                editable=False,
                help_text="The step to record if the in-flight external call is interrupted.",
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="decision",
            name="cause",
            field=models.CharField(
                blank=True, help_text="Machine-readable reason code.", max_length=32
            ),
        ),
        migrations.AlterField(
            model_name="decision",
            name="fire_time",
            field=models.DateTimeField(blank=True, help_text="The scheduled fire time.", null=True),
        ),
        migrations.AlterField(
            model_name="decision",
            name="retry_after",
            field=models.PositiveIntegerField(
                blank=True,
                help_text="For a skipped trigger, seconds until a retry may succeed.",
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="decision",
            name="retry_of",
            field=models.ForeignKey(
                blank=True,
                db_index=False,
                help_text="The skipped trigger that this decision retries.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="retries",
                to="agents.decision",
            ),
        ),
        migrations.AlterField(
            model_name="decision",
            name="run",
            field=models.ForeignKey(
                blank=True,
                db_index=False,
                help_text="The run that the trigger fired or coalesced into, or its skipped run.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="decisions",
                to="agents.run",
            ),
        ),
        migrations.AlterField(
            model_name="decision",
            name="sender",
            field=models.CharField(help_text="The user or source of the trigger.", max_length=500),
        ),
        migrations.AlterField(
            model_name="interrupt",
            name="call",
            field=models.PositiveIntegerField(
                help_text="Index of the call that the response applies to."
            ),
        ),
        migrations.AlterField(
            model_name="interrupt",
            name="email_due_at",
            field=models.DateTimeField(
                blank=True, help_text="When the next email is due.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="interrupt",
            name="note",
            field=models.TextField(
                blank=True, help_text="The responder's note, or the reason for expiry."
            ),
        ),
        migrations.AlterField(
            model_name="interrupt",
            name="preview",
            field=common.db.jsontext.JSONTextField(
                blank=True, help_text="Preview of the tool call's effect.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="interrupt",
            name="question",
            field=models.TextField(blank=True, help_text="Text written by the agent."),
        ),
        migrations.AlterField(
            model_name="minimumgate",
            name="project",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="minimum_gates",
                to="accounts.project",
            ),
        ),
        migrations.AlterField(
            model_name="process",
            name="last_error",
            field=models.TextField(blank=True, help_text="Why the process is unavailable."),
        ),
        migrations.AlterField(
            model_name="process",
            name="last_heartbeat_at",
            field=models.DateTimeField(
                db_default=django.db.models.functions.datetime.Now(),
                help_text="Database server time.",
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="cause",
            field=models.CharField(
                blank=True, help_text="Machine-readable reason code.", max_length=32
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="checkpoint",
            field=models.BinaryField(help_text="File changes after the last step.", null=True),
        ),
        migrations.AlterField(
            model_name="run",
            name="crash_count",
            field=models.PositiveIntegerField(default=0, help_text="Crashes since the last step."),
        ),
        migrations.AlterField(
            model_name="run",
            name="depth",
            field=models.PositiveSmallIntegerField(
                default=0, help_text="Number of upstream agents."
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="diverged_at",
            field=models.PositiveIntegerField(
                blank=True, help_text="The position of the first nondeterministic step.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="journal_removed_at",
            field=models.DateTimeField(
                blank=True,
                help_text="Files, input, result, log and interrupts are removed too.",
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="log",
            field=models.TextField(blank=True, help_text="The program's output."),
        ),
        migrations.AlterField(
            model_name="run",
            name="origin",
            field=models.ForeignKey(
                blank=True,
                db_index=False,
                help_text="The run that supplies the triggers of a fork or a replay.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="agents.run",
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="trigger_bytes",
            field=models.PositiveIntegerField(default=0, help_text="Size of coalesced triggers."),
        ),
        migrations.AlterField(
            model_name="sandboxprofile",
            name="disk_mb",
            field=models.PositiveIntegerField(
                default=512,
                help_text="Per writable directory.",
                validators=[django.core.validators.MinValueValidator(1)],
                verbose_name="disk (MB)",
            ),
        ),
        migrations.AlterField(
            model_name="sandboxprofile",
            name="hour_rate",
            field=models.DecimalField(
                decimal_places=6,
                default=Decimal("0"),
                help_text="Cost per hour of execution, in the installation's currency.",
                max_digits=14,
                validators=[django.core.validators.MinValueValidator(Decimal("0"))],
            ),
        ),
        migrations.AlterField(
            model_name="sandboxprofile",
            name="image",
            field=models.CharField(
                blank=True,
                help_text="Must exist on every worker's Docker engine. Leave empty for the default image.",
                max_length=300,
                validators=[
                    django.core.validators.RegexValidator(
                        "\\A[a-zA-Z0-9][\\w.:/@-]*\\Z", "Enter a valid Docker image name."
                    )
                ],
            ),
        ),
        migrations.AlterField(
            model_name="sandboxprofile",
            name="memory_mb",
            field=models.PositiveIntegerField(
                default=2048,
                help_text="Includes files in writable directories.",
                validators=[django.core.validators.MinValueValidator(32)],
                verbose_name="memory (MB)",
            ),
        ),
        migrations.AlterField(
            model_name="sandboxprofile",
            name="offered",
            field=models.BooleanField(
                default=True,
                help_text="If disabled, only agents that already use this profile can select it.",
            ),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="last_fire_time",
            field=models.DateTimeField(
                blank=True, help_text="The latest fire time with a decision.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="schedule",
            name="next_fire_time",
            field=models.DateTimeField(
                blank=True,
                help_text="Empty if the agent is disabled or has no schedule.",
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="schedulealert",
            name="run_id",
            field=models.UUIDField(help_text="The first failed or skipped run."),
        ),
        migrations.AlterField(
            model_name="step",
            name="call",
            field=models.PositiveIntegerField(
                blank=True, help_text="Zero-based index of the program's call.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="step",
            name="checkpoint",
            field=models.BinaryField(help_text="File changes since the previous step.", null=True),
        ),
        migrations.AlterField(
            model_name="step",
            name="digest",
            field=models.CharField(blank=True, help_text="Hash of the request.", max_length=64),
        ),
        migrations.AlterField(
            model_name="step",
            name="exchange",
            field=common.db.jsontext.JSONTextField(
                blank=True,
                help_text="The raw model response and the request parameters.",
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="step",
            name="position",
            field=models.PositiveIntegerField(help_text="Zero-based index in the journal."),
        ),
        migrations.AlterField(
            model_name="step",
            name="result",
            field=common.db.jsontext.JSONTextField(
                blank=True, help_text="Empty while an interrupt is open.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="subscription",
            name="cursor",
            field=models.PositiveBigIntegerField(
                help_text="The number of the last processed event."
            ),
        ),
        migrations.AlterField(
            model_name="webhook",
            name="event_type",
            field=models.CharField(
                help_text="The event type. GitHub, Stripe and Slack append a subtype: github.issues.",
                max_length=100,
                validators=[agents.event_filters.validate_custom_type],
            ),
        ),
        migrations.AlterField(
            model_name="webhook",
            name="header",
            field=models.CharField(
                default="X-Webhook-Secret",
                help_text="The header name, for secret header authentication.",
                max_length=100,
                validators=[
                    django.core.validators.RegexValidator(
                        "\\A[A-Za-z0-9-]+\\Z", "Use letters, digits and hyphens."
                    )
                ],
            ),
        ),
        migrations.AlterField(
            model_name="webhook",
            name="scheme",
            field=models.CharField(
                choices=[
                    ("standard", "Standard Webhooks (Svix)"),
                    ("github", "GitHub signature"),
                    ("stripe", "Stripe signature"),
                    ("slack", "Slack signature"),
                    ("header", "Secret header"),
                ],
                default="standard",
                help_text="How requests are authenticated.",
                max_length=16,
                verbose_name="authentication",
            ),
        ),
        migrations.AlterField(
            model_name="webhook",
            name="subject_field",
            field=models.CharField(
                blank=True,
                help_text="The payload field used as the coalescing subject, such as issue.id.",
                max_length=200,
            ),
        ),
        migrations.AlterField(
            model_name="webhook",
            name="type_field",
            field=models.CharField(
                blank=True,
                help_text="A payload field whose value is appended to the event type.",
                max_length=200,
            ),
        ),
    ]
