from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0002_standard_names"),
        ("billing", "0005_standard_names"),
    ]

    operations = [
        migrations.RemoveField(
            model_name="lostcall",
            name="position",
        ),
        migrations.RemoveField(
            model_name="tokenreservation",
            name="position",
        ),
        migrations.AddField(
            model_name="charge",
            name="call_path",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="Identifies the call within its run.",
                max_length=200,
            ),
        ),
        migrations.AddField(
            model_name="lostcall",
            name="call_path",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="Identifies the call within its run.",
                max_length=200,
            ),
        ),
        migrations.AddField(
            model_name="tokenreservation",
            name="call_path",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="Identifies the call within its run.",
                max_length=200,
            ),
        ),
        migrations.AlterField(
            model_name="charge",
            name="position",
            field=models.PositiveIntegerField(
                blank=True, help_text="Position of its step, once that is journaled.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="tokenreservation",
            name="run_id",
            field=models.UUIDField(),
        ),
        migrations.AddConstraint(
            model_name="tokenreservation",
            constraint=models.UniqueConstraint(
                fields=("run_id", "call_path"), name="reservation_call_unique"
            ),
        ),
    ]
