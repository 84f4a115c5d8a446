import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

BACKFILL_SQL = """
    UPDATE agents_run SET admitted_at = created_at,
        queue_state = CASE WHEN finished_at IS NULL AND subject <> '' THEN 'admitted' ELSE '' END
    WHERE finished_at IS NULL OR status <> 'skipped' AND created_at > now() - interval '1 hour'
"""
"""Older finished runs count toward no limit."""


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0002_standard_names"),
        ("agents", "0012_state_store"),
        ("billing", "0006_call_paths"),
    ]

    operations = [
        migrations.CreateModel(
            name="RunQueue",
            fields=[
                (
                    "agent",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="agents.agent",
                    ),
                ),
                ("length", models.PositiveIntegerField(default=0)),
                (
                    "last_granted_at",
                    models.DateTimeField(
                        blank=True,
                        help_text="When a run in this queue last received a permit.",
                        null=True,
                    ),
                ),
                (
                    "subject_limit",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="The per-subject limit that determined the blocked runs.",
                        null=True,
                    ),
                ),
                (
                    "is_stale",
                    models.BooleanField(
                        default=False,
                        help_text="Some runs were added under a limit other than `subject_limit`.",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="agentversion",
            name="max_concurrent_runs",
            field=models.PositiveIntegerField(
                blank=True,
                help_text="Further runs are queued. Waiting runs do not count.",
                null=True,
                validators=[
                    django.core.validators.MinValueValidator(1),
                    django.core.validators.MaxValueValidator(1000000),
                ],
            ),
        ),
        migrations.AddField(
            model_name="agentversion",
            name="max_concurrent_runs_per_subject",
            field=models.PositiveIntegerField(
                blank=True,
                help_text="Further runs with the same subject are queued. Waiting runs count.",
                null=True,
                validators=[
                    django.core.validators.MinValueValidator(1),
                    django.core.validators.MaxValueValidator(1000000),
                ],
            ),
        ),
        migrations.AddField(
            model_name="agentversion",
            name="overflow",
            field=models.CharField(
                choices=[("skip", "Skip the trigger"), ("queue", "Queue the run")],
                default="skip",
                help_text="Applies at the plan's concurrency and hourly limits.",
                max_length=16,
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="admitted_at",
            field=models.DateTimeField(
                blank=True,
                help_text="When the run counted toward the hourly limit: `created_at`, unless it queued.",
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="queue_state",
            field=models.CharField(
                blank=True,
                choices=[
                    ("blocked", "Waits for an earlier run with its subject"),
                    ("ready", "Waits for admission"),
                    ("resuming", "Admitted, and waits for a permit"),
                    ("admitted", "Not in the queue, but counts toward its subject's limit"),
                ],
                db_default="",
                default="",
                max_length=16,
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("subject", ""), _negated=True),
                fields=["subject", "project", "-created_at"],
                name="run_by_subject",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("has_permit", True)),
                fields=["organization", "agent"],
                name="run_with_permit",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                models.Case(
                    models.When(
                        has_permit=False,
                        queue_state__in=("", "admitted"),
                        status="queued",
                        then="due_at",
                    )
                ),
                name="run_pending",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("queue_state__in", ("blocked", "ready", "resuming"))),
                fields=["agent", "queue_state", "due_at"],
                name="run_in_queue",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(
                    models.Q(("subject", ""), _negated=True),
                    models.Q(("queue_state", ""), _negated=True),
                ),
                fields=["agent", "subject", "queue_state", "created_at"],
                name="run_in_subject_queue",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                models.Case(
                    models.When(models.Q(("queue_state", ""), _negated=True), then="finished_at")
                ),
                name="run_ended_in_queue",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("admitted_at", None), _negated=True),
                fields=["organization", "admitted_at"],
                name="run_by_admission",
            ),
        ),
        migrations.AddField(
            model_name="runqueue",
            name="organization",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="accounts.organization",
            ),
        ),
        migrations.AddIndex(
            model_name="runqueue",
            index=models.Index(
                condition=models.Q(("length__gt", 0)),
                fields=["organization"],
                name="run_queue_nonempty",
            ),
        ),
        migrations.RunSQL(BACKFILL_SQL, migrations.RunSQL.noop),
    ]
