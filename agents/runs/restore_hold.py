"""The kill switch set by `corral restore`, so a restored copy does not duplicate side effects.

Unlike other kill switches it halts no run, and it also suspends events, notifications and email. It
is the only installation-wide switch with `by_staff=False`.
"""

from uuid import uuid4

from django.db import connection, transaction

from agents.models import KillSwitch

RESTORE_HOLD_REASON = (
    "This installation was restored from a backup. Runs, events, notifications and email are on "
    "hold until staff lift this switch or run `corral release`. Stop the original installation "
    "first."
)
PERMIT_COLUMNS = {"has_permit", "has_slot"}
"""The column of `Run.has_permit`, and its name in release 0.1.0."""


@transaction.atomic
def set_restore_hold() -> None:
    """Insert the restore hold and revoke all concurrency permits.

    The restored database has not been migrated yet, so this must work with every release's schema.
    """
    with connection.cursor() as cursor:
        cursor.execute(
            """
            INSERT INTO agents_killswitch (id, created_at, reason, by_staff, set_by)
            VALUES (%s, now(), %s, false, 'corral restore') ON CONFLICT DO NOTHING
            """,
            [uuid4(), RESTORE_HOLD_REASON],
        )
        # Workers claim only runs with a concurrency permit, and none is granted until release.
        cursor.execute("SELECT * FROM agents_run LIMIT 0")
        [column] = PERMIT_COLUMNS & {column.name for column in cursor.description}
        cursor.execute(f"UPDATE agents_run SET {column} = false WHERE {column}")


def get_restore_hold() -> KillSwitch | None:
    return KillSwitch.objects.filter(organization=None, by_staff=False).first()
