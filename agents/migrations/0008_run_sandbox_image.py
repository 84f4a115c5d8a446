import re

from django.conf import settings
from django.db import migrations, models


def get_previous_default_image() -> str:
    # `corral up` sets SANDBOX_IMAGE to the current built-in tag unless the operator has set it.
    is_built_in = re.fullmatch(r"(corral-sandbox:\d+)?", settings.SANDBOX_IMAGE)
    return "corral-sandbox:1" if is_built_in else settings.SANDBOX_IMAGE


# A fork or a replay has an origin, and uses a journal that was recorded on the previous image.
SET_OTHER_IMAGES = (
    """
    UPDATE agents_run run SET sandbox_image = profile.image
    FROM agents_agentversion version
    JOIN agents_sandboxprofile profile ON profile.id = version.sandbox_profile_id
    WHERE version.id = run.version_id AND profile.image != ''
        AND (run.attempt_count > 0 OR run.origin_id IS NOT NULL)
    """,
    "UPDATE agents_run SET sandbox_image = '' WHERE attempt_count = 0 AND origin_id IS NULL",
)


class Migration(migrations.Migration):
    dependencies = [("agents", "0007_move_connections_and_notifications")]

    operations = [
        # Postgres applies a new column's default to the existing rows without rewriting them.
        migrations.AddField(
            model_name="run",
            name="sandbox_image",
            field=models.CharField(max_length=300, default=get_previous_default_image),
            preserve_default=False,
        ),
        migrations.AlterField(
            model_name="run",
            name="sandbox_image",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="The image of the run's first sandbox. Resumes, forks and replays use it too.",
                max_length=300,
            ),
        ),
        migrations.RunSQL(SET_OTHER_IMAGES, migrations.RunSQL.noop),
    ]
