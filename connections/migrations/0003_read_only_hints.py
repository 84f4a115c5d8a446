from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("connections", "0002_standard_names"),
    ]

    operations = [
        migrations.AddField(
            model_name="mcptool",
            name="has_read_only_hint",
            field=models.BooleanField(
                default=False, help_text="If set, a prompt agent's calls of this tool may overlap."
            ),
        ),
    ]
