"""Renames the tables that move to other apps, whose initial migrations adopt them."""

from django.db import migrations

APP_LABELS = {
    "BoundSecret": "connections",
    "EgressHost": "connections",
    "HttpEndpoint": "connections",
    "McpTool": "connections",
    "McpServer": "connections",
    "Delivery": "notifications",
    "Receiver": "notifications",
}


class Migration(migrations.Migration):
    dependencies = [("agents", "0006_charges_without_steps")]

    operations = [
        migrations.SeparateDatabaseAndState(
            database_operations=[migrations.AlterModelTable(name, f"{app_label}_{name.lower()}")],
            state_operations=[migrations.DeleteModel(name)],
        )
        for name, app_label in APP_LABELS.items()
    ]
