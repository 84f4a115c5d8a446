from typing import Any

from django.db import migrations, models


def split_pauses(apps: Any, schema_editor: Any) -> None:
    """Move each staff pause to its own fields, and restore any owner pause that it overwrote."""
    entries = apps.get_model("audit", "Entry").objects.order_by("number")
    for account in apps.get_model("billing", "Account").objects.filter(paused_by_staff=True):
        trail = entries.filter(organization_id=account.pk)
        resumed = trail.filter(action="spend.resumed").last()
        pauses = trail.filter(action="spend.paused", number__gt=resumed.number if resumed else 0)
        account.staff_paused_at = account.paused_at
        account.staff_pause_reason = account.pause_reason
        if owner_entry := pauses.exclude(actor_kind="staff").last():
            account.pause_reason = owner_entry.reason
            if staff_entry := pauses.filter(actor_kind="staff").first():
                account.staff_paused_at = staff_entry.created_at
        else:
            account.paused_at, account.pause_reason = None, ""
        account.save()


def merge_pauses(apps: Any, schema_editor: Any) -> None:
    apps.get_model("billing", "Account").objects.exclude(staff_paused_at=None).update(
        paused_by_staff=True,
        paused_at=models.F("staff_paused_at"),
        pause_reason=models.F("staff_pause_reason"),
    )


class Migration(migrations.Migration):
    dependencies = [("billing", "0001_initial"), ("audit", "0001_initial")]

    operations = [
        migrations.AddField(
            model_name="account",
            name="staff_pause_reason",
            field=models.CharField(blank=True, max_length=500),
        ),
        migrations.AddField(
            model_name="account",
            name="staff_paused_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
        migrations.RunPython(split_pauses, merge_pauses),
        migrations.RemoveField(model_name="account", name="paused_by_staff"),
    ]
