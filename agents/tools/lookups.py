"""Lookup and pagination helpers for tools. Callers must restrict querysets to the run's project."""

from uuid import UUID

from django.db.models import Q, QuerySet

from agents.tools.base import ToolError
from common.models import Record
from common.text import truncate_text

PAGE_SIZE = 50
AFTER_SCHEMA = {"type": "string", "description": "The `next` of the previous page."}


def parse_id(text: str) -> UUID | None:
    try:
        return UUID(text.strip())
    except ValueError:
        return None


def get_row[Row: Record](rows: QuerySet[Row], id: str) -> Row:
    if row := rows.filter(id=parse_id(id)).first():
        return row
    model_name = rows.model._meta.verbose_name
    raise ToolError(f"This project has no {model_name} with the id {truncate_text(id, 80)}.")


def get_page[Row: Record](
    rows: QuerySet[Row], after: Record | None
) -> tuple[list[Row], str | None]:
    """Return the newest page of `rows` older than `after`, and the next cursor ID or None."""
    if after:
        older = Q(created_at__lt=after.created_at) | Q(id__lt=after.id)
        rows = rows.filter(older, created_at__lte=after.created_at)
    page_rows = list(rows.order_by("-created_at", "-id")[: PAGE_SIZE + 1])
    next_cursor = str(page_rows[PAGE_SIZE - 1].id) if len(page_rows) > PAGE_SIZE else None
    return page_rows[:PAGE_SIZE], next_cursor
