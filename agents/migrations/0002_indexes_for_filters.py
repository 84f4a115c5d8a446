import django.db.models.deletion
from django.db import migrations, models

COPY_AGENTS = """
    UPDATE agents_interrupt SET agent_id = run.agent_id FROM agents_run run WHERE run.id = run_id;
    SET CONSTRAINTS ALL IMMEDIATE;
"""


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0001_initial"),
        ("agents", "0001_initial"),
        ("billing", "0001_initial"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="run",
            name="run_by_project_status",
        ),
        migrations.RemoveIndex(
            model_name="run",
            name="run_by_project_trigger",
        ),
        migrations.RemoveIndex(
            model_name="run",
            name="run_by_time",
        ),
        migrations.AddField(
            model_name="interrupt",
            name="agent",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="agents.agent",
            ),
        ),
        migrations.RunSQL(COPY_AGENTS, migrations.RunSQL.noop),
        migrations.AlterField(
            model_name="interrupt",
            name="agent",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="agents.agent",
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="forked_from",
            field=models.ForeignKey(
                blank=True,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="forks",
                to="agents.run",
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="replay_of",
            field=models.ForeignKey(
                blank=True,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="agents.run",
            ),
        ),
        migrations.AddIndex(
            model_name="decision",
            index=models.Index(
                fields=["outcome", "agent", "-created_at"], name="decision_by_agent_outcome"
            ),
        ),
        migrations.AddIndex(
            model_name="interrupt",
            index=models.Index(
                fields=["state", "kind", "agent", "-created_at"], name="interrupt_by_agent_kind"
            ),
        ),
        migrations.AddIndex(
            model_name="interrupt",
            index=models.Index(
                fields=["state", "kind", "project", "-created_at"], name="interrupt_by_project_kind"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                fields=["trigger", "status", "agent", "-created_at"], name="run_by_agent_kind"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                fields=["trigger", "status", "project", "-created_at"], name="run_by_project_kind"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                fields=["status", "organization", "-created_at"], name="run_by_organization_status"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("forked_from", None), _negated=True),
                fields=["forked_from"],
                name="run_forks",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("replay_of", None), _negated=True),
                fields=["replay_of"],
                name="run_replays",
            ),
        ),
    ]
