"""Reports which run data retention has removed, and locks runs against concurrent removal."""

from django.db import connection

from agents.models import Run
from common.errors import ConflictError

REMOVAL_TIMESTAMP_FIELDS = ("journal_removed_at", "files_removed_at", "triggers_removed_at")


class DataRemovedError(ConflictError):
    """The request requires data that retention has removed."""


def pin_run(run: Run) -> None:
    """Lock `run` and its origin against retention, and reload its removal timestamps.

    The lock lasts until the transaction ends. Only retention takes a conflicting lock, so this one
    is exempt from the lock order.
    """
    with connection.cursor() as cursor:
        ids = [run.id, run.origin_id or run.id]
        cursor.execute("SELECT FROM agents_run WHERE id = ANY(%s) FOR KEY SHARE", [ids])
    run.refresh_from_db(fields=REMOVAL_TIMESTAMP_FIELDS)


def describe_removal(run: Run) -> str:
    """Return a message that lists the data removed from `run`, or "" if none was removed."""
    if run.journal_removed_at:
        parts = ["journal", "files", "input", "result", "log", "questions"]
    else:
        parts = ["files"] if run.files_removed_at else []
    if run.triggers_removed_at:
        parts.append("triggers")
    if not parts:
        return ""
    parts_text = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    return f"This run's {parts_text} were removed under the installation's retention settings."


def build_removed_error(run: Run, consequence: str = "") -> DataRemovedError:
    return DataRemovedError(f"{describe_removal(run)} {consequence}".strip())
