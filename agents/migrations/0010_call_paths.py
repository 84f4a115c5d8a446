"""Keys started calls and interrupts by call path, so that a run can have several of each."""

from typing import Any

from django.db import migrations, models

import common.db.jsontext


def move_started_calls(apps: Any, schema_editor: Any) -> None:
    started_calls = apps.get_model("agents", "StartedCall").objects
    open_attempts = apps.get_model("agents", "Attempt").objects.filter(ended_at=None)
    for run_id, step in open_attempts.exclude(started_call=None).values_list("run", "started_call"):
        started_calls.create(run_id=run_id, call_path=str(step["call"]), step=step)
    open_attempts.update(activity=None)  # A list replaces this progress report.


def clear_renewal_paths(apps: Any, schema_editor: Any) -> None:
    interrupts = apps.get_model("agents", "Interrupt").objects
    interrupts.filter(tool="", step__call=None).update(call_path="")


class Migration(migrations.Migration):
    dependencies = [("agents", "0009_standard_names")]

    operations = [
        migrations.CreateModel(
            name="StartedCall",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("call_path", models.CharField(max_length=200)),
                (
                    "step",
                    common.db.jsontext.JSONTextField(
                        help_text="The step to record if the call is interrupted."
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        "agents.run", models.CASCADE, related_name="+", db_index=False
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("run", "call_path"), name="started_call_path_unique"
                    )
                ]
            },
        ),
        migrations.RenameField("interrupt", "call", "call_path"),
        migrations.AlterField(
            "interrupt",
            "call_path",
            models.CharField(
                blank=True,
                help_text="The call that the response applies to. Empty for a fork's renewal of approvals.",
                max_length=200,
            ),
        ),
        migrations.RunPython(move_started_calls, migrations.RunPython.noop),
        migrations.RunPython(clear_renewal_paths, migrations.RunPython.noop),
    ]
