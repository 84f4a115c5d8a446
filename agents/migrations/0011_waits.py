import uuid

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import common.db.jsontext


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0002_standard_names"),
        ("agents", "0010_call_paths"),
    ]

    operations = [
        migrations.RenameField("attempt", "activity", "activities"),
        migrations.CreateModel(
            name="Wait",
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
                ("call_path", models.CharField(blank=True, max_length=200)),
                (
                    "digest",
                    models.CharField(help_text="Hash of the call's request.", max_length=64),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("person", "Person"),
                            ("child", "Child run"),
                            ("event", "Event"),
                            ("timer", "Timer"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "wake_at",
                    models.DateTimeField(
                        blank=True, help_text="When the wait resolves with no result.", null=True
                    ),
                ),
                ("resolved_at", models.DateTimeField(blank=True, null=True)),
                ("result", common.db.jsontext.JSONTextField(blank=True, null=True)),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="interrupt",
            name="interrupt_open_run_unique",
        ),
        migrations.RemoveField(
            model_name="attempt",
            name="started_call",
        ),
        migrations.AddField(
            model_name="run",
            name="waiting_for",
            field=models.CharField(
                blank=True,
                choices=[
                    ("person", "Person"),
                    ("child", "Child run"),
                    ("event", "Event"),
                    ("timer", "Timer"),
                ],
                db_default="",
                default="",
                max_length=16,
            ),
        ),
        migrations.AddField(
            model_name="step",
            name="call_path",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="Such as `3`, or `3.0.1` in a branch.",
                max_length=200,
            ),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="activities",
            field=common.db.jsontext.JSONTextField(
                blank=True,
                help_text="The kind, name, request and output of unfinished steps.",
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="outcome",
            field=models.CharField(
                blank=True,
                choices=[
                    ("ended", "Run finished"),
                    ("asked", "Suspended"),
                    ("handed_over", "Worker shut down"),
                    ("crashed", "Sandbox or worker crashed"),
                    ("lost", "Worker heartbeat lost"),
                ],
                max_length=16,
            ),
        ),
        migrations.AlterField(
            model_name="step",
            name="call",
            field=models.PositiveIntegerField(
                blank=True, help_text="Zero-based index of the call in `main`.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="step",
            name="kind",
            field=models.CharField(
                choices=[
                    ("model", "Model"),
                    ("tool", "Tool"),
                    ("world", "World"),
                    ("interrupt", "Interrupt"),
                    ("clock", "Clock"),
                    ("random", "Random"),
                    ("cache", "Cache"),
                    ("wait", "Wait"),
                ],
                max_length=16,
            ),
        ),
        migrations.AddConstraint(
            model_name="interrupt",
            constraint=models.UniqueConstraint(
                condition=models.Q(("state__in", ("pending", "escalated"))),
                fields=("run", "call_path"),
                name="interrupt_open_call_unique",
            ),
        ),
        migrations.AddField(
            model_name="wait",
            name="run",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="waits",
                to="agents.run",
            ),
        ),
        migrations.AddIndex(
            model_name="wait",
            index=models.Index(fields=["run", "call_path"], name="wait_by_call"),
        ),
        migrations.AddIndex(
            model_name="wait",
            index=models.Index(
                condition=models.Q(("resolved_at", None)), fields=["wake_at"], name="wait_timer_due"
            ),
        ),
        migrations.RunSQL(
            [
                "SET CONSTRAINTS ALL IMMEDIATE",
                "UPDATE agents_run SET waiting_for = 'person' WHERE status = 'waiting'",
            ],
            migrations.RunSQL.noop,
        ),
    ]
