"""Keyset pagination, whose cost per page is independent of the page's offset."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import ProhibitNullCharactersValidator
from django.db.models import Model, Q, QuerySet
from django.http import HttpRequest

from common.db.index_prefixes import FieldValues, apply_filters, get_ordering, select_top_rows
from common.db.row_sizes import list_fitting_ids

PAGE_SIZE = 50


@dataclass(frozen=True)
class Page[Row: Model]:
    rows: list[Row]
    next_url: str
    first_url: str
    """Empty on the first page."""


def paginate[Row: Model](
    request: HttpRequest,
    rows: QuerySet[Row],
    order: str = "-created_at",
    *,
    filters: FieldValues = frozendict(),
    size: int = PAGE_SIZE,
    parameter: str = "cursor",
    large_fields: Sequence[str] = (),
) -> Page[Row]:
    """Return the page of `rows` at the request's cursor, ordered by the non-null field `order`.

    For a large table, pass equality conditions as `filters`, so that they select an index prefix.
    With `large_fields`, the page is also limited in bytes: see `list_fitting_ids`.
    """
    key = order.removeprefix("-")
    comparison = "gt" if key == order else "lt"
    cursor = request.GET.get(parameter, "")
    if cursor:
        value, pk = _parse_cursor(cursor, rows.model, key)
        after_cursor = Q((f"{key}__{comparison}", value)) | Q((f"pk__{comparison}", pk))
        rows = rows.filter(Q((f"{key}__{comparison}e", value)), after_cursor)
    candidates = select_top_rows(rows, order, size + 1, filters)
    if large_fields:
        ids, has_more = list_fitting_ids(candidates, large_fields, size)
        fitting_rows = apply_filters(rows, filters).filter(pk__in=ids)
        page_rows = list(fitting_rows.order_by(*get_ordering(order)))
        if has_more and not page_rows:  # The rows were deleted between the two queries.
            return paginate(
                request,
                rows,
                order,
                filters=filters,
                size=size,
                parameter=parameter,
                large_fields=large_fields,
            )
    else:
        page_rows, has_more = list(candidates)[:size], len(candidates) > size

    def build_url(after: Row | None) -> str:
        query = request.GET.copy()
        query.setlist(parameter, [f"{getattr(after, key)}~{after.pk}"] if after else [])
        return f"?{query.urlencode()}"

    return Page(
        rows=page_rows,
        next_url=build_url(page_rows[-1]) if has_more else "",
        first_url=build_url(None) if cursor else "",
    )


def _parse_cursor(cursor: str, model: type[Model], key: str) -> tuple[Any, Any]:
    value, _, pk = cursor.rpartition("~")
    field: Any = model._meta.get_field(key)
    try:
        ProhibitNullCharactersValidator()(cursor)
        parsed = field.to_python(value)
        if isinstance(parsed, datetime):
            parsed = parsed.astimezone(UTC)  # Postgres accepts fewer UTC offsets than Python.
        return parsed, model._meta.pk.to_python(pk)
    except ValidationError, OverflowError, ValueError:
        raise ValidationError("The cursor in this URL is invalid. Remove it.") from None
